#include "libupmi/client/selection.hpp"

#include <algorithm>
#include <cctype>
#include <string>
#include <vector>

#include "libupmi/base/failure.hpp"
#include "libupmi/base/launch.hpp"
#include "libupmi/base/system.hpp"
#include "plugins/builtin.hpp"
#include "plugins/simple/beside_mpi.hpp"

namespace upmi::client {
namespace {

constexpr std::string_view default_order[] = {"simple", "pmix",     "libpmi2",
                                              "libpmi", "torchrun", "single"};

struct Candidate {
  std::string name;
  std::string path;
  bool requested = false;
  bool excluded = false;
};

bool is_standard(std::string_view name) { return std::ranges::count(default_order, name) > 0; }

Candidate parse_candidate(std::string_view word) {
  const std::string_view name = take_until(word, ':');
  const auto is_plain = [](unsigned char letter) {
    return std::isalnum(letter) != 0 || letter == '_' || letter == '-';
  };
  if (name.empty() || !std::all_of(name.begin(), name.end(), is_plain)) {
    throw Failure(UPMI_EINVAL, quote(name),
                  " is not a method's name; write a list such as simple,libpmi2:/path/libpmi2.so, "
                  "or ^libpmi,pmix to leave some out");
  }
  if (!word.empty() && (name == "simple" || name == "torchrun" || name == "single")) {
    throw Failure(UPMI_EINVAL, "the method ", name, " takes no path");
  }
  return {.name = std::string(name), .path = std::string(word), .requested = true};
}

// The standard methods that the list leaves out are there too, marked as excluded.
std::vector<Candidate> parse_methods(std::string_view list) {
  list = trim(list);
  const bool removes = list.empty() || list.starts_with('^');
  if (list.starts_with('^')) list.remove_prefix(1);
  std::vector<Candidate> named;
  for (const std::string_view word : split(list, ',')) {
    named.push_back(parse_candidate(trim(word)));
    if (removes && !is_standard(named.back().name)) {
      throw Failure(UPMI_EINVAL, "cannot leave out the method ", named.back().name,
                    ": the list is simple, pmix, libpmi2, libpmi, torchrun, single");
    }
  }
  std::vector<Candidate> candidates = removes ? std::vector<Candidate>{} : named;
  for (const std::string_view name : default_order) {
    const bool is_named = std::ranges::count(named, name, &Candidate::name) > 0;
    if (removes || !is_named) {
      candidates.push_back({.name = std::string(name), .excluded = is_named == removes});
    }
  }
  return candidates;
}

// The variable that shows a launcher which this library may reach.
const char* evidence_for(std::string_view method) {
  if (const char* cray = cray_evidence()) return cray;
  if (method == "libpmi2") return first_set({"PMI_FD"});
  if (in_slurm_step()) return "SLURM_STEP_ID";
  return first_set({"FLUX_PMI_LIBRARY_PATH"});
}

std::string justify_torchrun() {
  if (is_torchrun_worker()) return "RANK and LOCAL_RANK show a worker of torchrun";
  // As in a container that was given these variables, and has no launcher above its program.
  const auto launch = advertised_launch();
  if (launch && launch->has_several_ranks() && std::string_view(launch->variable) == "WORLD_SIZE") {
    return "RANK and WORLD_SIZE are set, and no other launcher's variables";
  }
  throw Failure(UPMI_ENOMETHOD, "nothing shows that torchrun started this process");
}

std::string justify_singleton() {
  const auto launch = advertised_launch();
  if (launch && launch->has_several_ranks()) {
    throw Failure(UPMI_ENOMETHOD, launch->variable, " shows a launch of several ranks");
  }
  if (const char* variable = first_set({"PMI_FD", "PMI_PORT", "PMIX_NAMESPACE"})) {
    throw Failure(UPMI_ENOMETHOD, variable, " shows a launcher that waits for this rank");
  }
  if (launch && !launch->size) {
    throw Failure(UPMI_ENOMETHOD, launch->variable, " shows a launch that may have other ranks");
  }
  return "nothing shows a launch of several ranks";
}

// upmi's launcher may offer both, and ranks that choose differently never meet in a barrier.
void refuse_pmix_in_place_of_simple() {
  if (!pmix_server_is_ours() || first_set({"PMI_FD", "PMI_RANK"}) == nullptr) return;
  require_pmix_server();  // Its reason would be the better one.
  throw Failure(UPMI_ENOMETHOD,
                "the other ranks would use simple; upmi start --pmi=pmix moves them all to pmix");
}

// Why the method may be tried. Some libraries abort in their constructors, so this loads none.
std::string justify(const Candidate& candidate, const upmi_plugin& simple, bool simple_failed) {
  if (candidate.excluded) throw Failure(UPMI_ENOMETHOD, "left out by the list of methods");
  // A plugin may be made for torchrun, and single by name runs a process alone anywhere.
  const bool may_serve_workers = candidate.name == "torchrun" || !is_standard(candidate.name) ||
                                 (candidate.name == "single" && candidate.requested);
  if (!may_serve_workers && is_torchrun_worker()) {
    throw Failure(UPMI_ENOMETHOD, "it cannot reach the other workers of torchrun");
  }
  if (candidate.name == "torchrun" && is_lone_worker_in_larger_job()) {
    throw Failure(UPMI_ENOMETHOD,
                  "WORLD_SIZE is 1, so this rank would run without the launcher's other ranks");
  }
  if (candidate.name == "pmix" && simple_failed) refuse_pmix_in_place_of_simple();
  // A drop-in brings a table of its own, and may well be serving that MPI library.
  if (&simple == &plugins::simple_table &&
      (candidate.name == "simple" || candidate.name == "libpmi2")) {
    plugins::simple::require_room_beside_mpi();
  }
  if (candidate.requested) return "requested by name";
  if (candidate.name == "torchrun") return justify_torchrun();
  if (candidate.name == "single") return justify_singleton();
  if (candidate.name == "simple") return concat(require_pmi_server(), " is set");
  if (candidate.name == "pmix") return concat(require_pmix_server(), " is set");
  if (const char* variable = evidence_for(candidate.name)) return concat(variable, " is set");
  throw Failure(UPMI_ENOMETHOD, "nothing shows a launcher that this library serves");
}

std::unique_ptr<Backend> prepare(const Candidate& candidate, const upmi_plugin& simple,
                                 Trace& trace) {
  const upmi_plugin* builtin = nullptr;
  if (candidate.name == "simple") builtin = &simple;
  if (candidate.name == "libpmi2") builtin = &plugins::libpmi2_table;
  if (candidate.name == "libpmi") builtin = &plugins::libpmi_table;
  if (candidate.name == "torchrun") builtin = &plugins::torchrun_table;
  if (candidate.name == "single") builtin = &plugins::single_table;
  return std::make_unique<Backend>(candidate.name, candidate.path, builtin, trace);
}

std::string_view likely_fix(bool list_was_given) {
  if (is_lone_worker_in_larger_job()) {
    return "start the program without torchrun, or give all torchruns one rendezvous";
  }
  if (is_torchrun_worker()) {
    return "this process is a worker of torchrun, so allow the method torchrun and give it "
           "MASTER_ADDR and MASTER_PORT";
  }
  if (in_slurm_step() && first_set({"PMI_FD", "PMIX_NAMESPACE"}) == nullptr) {
    return "try srun --mpi=pmi2";
  }
  if (list_was_given) return "check the list of methods (UPMI_METHODS)";
  if (first_set({"PMI_FD", "PMI_PORT", "PMIX_NAMESPACE"}) != nullptr) {
    return "the lines below say why each method failed, so fix the cause";
  }
  if (environment_variable("UPMI_RANK")) return "run upmi start without --pmi none";
  return "turn on your launcher's PMI or PMIx, or launch with upmi start";
}

}  // namespace

std::unique_ptr<Backend> select_backend(std::string_view methods, const upmi_plugin& simple,
                                        Trace& trace, upmi_deadline deadline) {
  std::string reasons;
  bool simple_failed = false;
  for (const Candidate& candidate : parse_methods(methods)) {
    try {
      trace("trying ", candidate.name, ": ", justify(candidate, simple, simple_failed));
      auto backend = prepare(candidate, simple, trace);
      backend->open(deadline);
      return backend;
    } catch (const Failure& failure) {
      const std::string reason = concat(candidate.name, ": ", failure.what());
      // It may have spoken to the launcher, and the other ranks may be using it.
      if (failure.status != UPMI_ENOMETHOD) throw Failure(failure.status, "init through ", reason);
      trace("passing over ", reason);
      append(reasons, "\n  ", reason);
      simple_failed |= candidate.name == "simple" && !candidate.excluded;
    }
  }
  throw Failure(UPMI_ENOMETHOD, "no method reaches the launcher; ", likely_fix(!methods.empty()),
                ", or set UPMI_METHODS=single to run alone", reasons);
}

void survey_methods(std::string_view methods, Trace& trace, upmi_method_visitor visit,
                    void* context) {
  upmi_prospect next_usable = UPMI_METHOD_CHOSEN;
  bool simple_failed = false;
  for (const Candidate& candidate : parse_methods(methods)) {
    try {
      const std::string reason = justify(candidate, plugins::simple_table, simple_failed);
      prepare(candidate, plugins::simple_table, trace);
      visit(context, candidate.name.c_str(), std::exchange(next_usable, UPMI_METHOD_USABLE),
            reason.c_str());
    } catch (const Failure& failure) {
      visit(context, candidate.name.c_str(), UPMI_METHOD_UNUSABLE, failure.what());
      simple_failed |= candidate.name == "simple" && !candidate.excluded;
    }
  }
}

}  // namespace upmi::client
