#include "server/mpi/offer.hpp"

#include "libupmi/base/text.hpp"
#include "server/mpi/needs.hpp"
#include "server/mpi/search.hpp"
#include "server/pmix/installation.hpp"
#include "server/process/installation.hpp"

namespace upmi::mpi {
namespace {

std::optional<std::string> obstacle_to_pmix() {
  if (pmix::find_server_program()) return std::nullopt;
  return pmix::why_no_server_program();
}

std::string path_of_drop_in(const Program& program, const std::string& name) {
  if (auto path = process::find_private_file("compat/" + name, "libupmi")) return std::move(*path);
  throw UsageError(concat(quote(program.argv.front()), " needs the drop-in ", name,
                          ", which is missing; install upmi again"));
}

void put_first(Program& program, const char* variable, std::string_view path) {
  const std::string_view others = variable_for(program, variable).value_or("");
  program.environment.push_back(concat(variable, '=', path, others.empty() ? "" : ":", others));
}

// Notes in `program` what its files show, and leads it to any drop-in libraries that it needs.
Needs provide_for(Program& program) {
  Needs needs = needs_of(program);
  program.is_launcher = needs.launcher;
  program.wants_terminal = !needs.plain_output;
  program.links_mpi = needs.mpich || needs.pmix;
  // A program that shows no interface may be a wrapper around a program of Cray's MPICH.
  const bool may_be_wrapper = !needs.pmi && !needs.pmix;
  const auto drop_ins_of_files = [&] {
    return (may_be_wrapper ? needs_behind_wrapper(program) : needs_of(program)).drop_ins;
  };
  if (may_be_wrapper) {
    needs.drop_ins = crays_libraries_for(program);
    needs.drop_ins.merge(drop_ins_of_files());
  }
  if (needs.drop_ins.empty()) return needs;
  const std::string path = path_of_drop_in(program, *needs.drop_ins.begin());
  put_first(program, "LD_LIBRARY_PATH", path.substr(0, path.rfind('/')));
  // DT_RPATH comes before LD_LIBRARY_PATH, so a library that it finds must be preloaded over.
  for (const std::string& name : drop_ins_of_files()) {
    put_first(program, "LD_PRELOAD", path_of_drop_in(program, name));
  }
  return needs;
}

PmiOffer offer_for(std::vector<Program>& programs) {
  bool pmi = false;
  bool pmix = false;
  const Program* of_mpich = nullptr;
  const Program* of_pmix = nullptr;
  for (Program& program : programs) {
    const Needs needs = provide_for(program);
    if (needs.mpich && !needs.pmix) of_mpich = &program;
    if (needs.pmix && !needs.pmi) of_pmix = &program;
    if (of_mpich != nullptr && of_pmix != nullptr) {
      throw UsageError(concat(quote(of_mpich->argv.front()), " speaks PMI and ",
                              quote(of_pmix->argv.front()),
                              " PMIx, so each would wait for the other; build both with one MPI"));
    }
    pmi |= needs.pmi || !needs.pmix;
    if (needs.pmi && !needs.pmix) continue;
    const auto obstacle = obstacle_to_pmix();
    if (obstacle && needs.pmix) {
      throw UsageError(concat(quote(program.argv.front()), " needs PMIx, but ", *obstacle));
    }
    pmix |= !obstacle;
  }
  if (!pmix) return PmiOffer::pmi;
  return pmi ? PmiOffer::both : PmiOffer::pmix;
}

// An MPI library that misses its interface says nothing, and runs each rank as a job of its own.
void check_served(Program& program, PmiOffer offer) {
  const Needs needs = provide_for(program);
  if (offer != PmiOffer::pmi) program.is_launcher = false;  // The user wants it to have PMIx.
  // One that also links libupmi or a libpmi may never call its Open MPI, and so may start. If it
  // does call Open MPI, that must fail as it does behind a wrapper.
  if (offer == PmiOffer::pmi && needs.pmix) program.links_mpi = false;
  const char* lacking = nullptr;
  if (offer == PmiOffer::pmi && needs.pmix && !needs.pmi) lacking = "PMIx, which --pmi=pmi";
  if (offer == PmiOffer::pmix && needs.mpich) lacking = "PMI, which --pmi=pmix";
  if (lacking == nullptr) return;
  throw UsageError(concat(quote(program.argv.front()), " needs ", lacking,
                          " does not offer; leave out --pmi, or use --pmi=none for separate jobs"));
}

}  // namespace

PmiOffer choose_offer(std::vector<Program>& programs, PmiOffer asked) {
  if (asked == PmiOffer::none) {
    for (Program& program : programs) program.wants_terminal = !needs_of(program).plain_output;
    return asked;
  }
  if (asked == PmiOffer::automatic) return offer_for(programs);
  if (const auto obstacle = asked == PmiOffer::pmi ? std::nullopt : obstacle_to_pmix()) {
    throw UsageError(concat("cannot offer PMIx: ", *obstacle));
  }
  for (Program& program : programs) check_served(program, asked);
  return asked;
}

}  // namespace upmi::mpi
