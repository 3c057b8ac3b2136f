#include "cli/pmi/command.hpp"

#include <unistd.h>

#include <algorithm>
#include <climits>
#include <cstdlib>

#include "cli/options.hpp"
#include "cli/pmi/probes.hpp"
#include "libupmi/base/launch.hpp"
#include "libupmi/base/system.hpp"
#include "libupmi/base/text.hpp"

namespace upmi::cli {
namespace {

using pmi::Request;

constexpr std::string_view examples = R"(
  upmi start -n 4 upmi pmi info          # each rank's place in the job
  srun --mpi=pmi2 -n 64 upmi pmi barrier # does Slurm's PMI work here?
  mpiexec -n 1 upmi pmi methods          # how libupmi would reach this launcher
)";

constexpr std::string_view about = R"(
Test a launcher without a program of your own: start upmi pmi as the ranks of a
job. It talks to the launcher through libupmi, as an MPI library does at
start-up. upmi pmi COMMAND --help shows a command's own options.
The manual page is upmi-pmi(1).
)";

using Probe = void (*)(Client&, const Request&);

// Null for `methods`, which does not join the job.
Probe probe_of(const Command& command) {
  if (command.word() == "barrier") return pmi::barrier;
  if (command.word() == "exchange") return pmi::exchange;
  if (command.word() == "get") return pmi::get;
  return command.word() == "info" ? pmi::info : nullptr;
}

std::vector<std::string> method_names() {
  std::vector<std::string> names;
  for (const Method& method : methods()) names.push_back(method.name);
  return names;
}

OptionTable shared_options(Options& options) {
  return {
      {"--method", "LIST", "Reach the launcher only by these methods, as with UPMI_METHODS.",
       [&](const Given& given) {
         options.methods = given.text();
         setenv("UPMI_METHODS", options.methods.c_str(), 1);  // For an abort without a client.
       },
       method_names},
      {"--timeout", "TIME", "Give up if a call takes this long: 500ms, 30s, 5m.",
       [&](const Given& given) {
         options.timeout = std::chrono::ceil<std::chrono::milliseconds>(given.positive_duration());
       }},
      {"-v, --verbose", "", "Trace the choice of method and all traffic.",
       [](const Given& /*given*/) { setenv("UPMI_DEBUG", "1", 1); }},
  };
}

Command pmi_command(Options& options, Request& request) {
  const OptionTable shared = shared_options(options);
  const auto subcommand = [&](std::string_view name, std::string_view summary,
                              std::string_view example, const OptionTable& own = {},
                              std::string_view usage = "[OPTION...]") {
    return Command{name, summary, example, usage, summary, join({own, shared})};
  };
  const Option count{"--count", "N", "Do it N times (default: 1).",
                     [&](const Given& given) { request.count = given.number(1, INT_MAX); }};
  const Option abort{"--abort", "RANK", "Have this rank abort the job instead.",
                     [&](const Given& given) { request.aborting_rank = given.number(0, INT_MAX); }};
  const Option size{"--size", "BYTES", "The size of each rank's value (default: 128).",
                    [&](const Given& given) { request.size = given.number(0, UPMI_VALUE_MAX); }};
  const Option ranks{"--ranks", "SET", "The ranks that ask: 0-3,7 or all (default: 0).",
                     [&](const Given& given) {
                       request.readers = given.ranks();
                       // A list gives the same form of output, however many ranks it holds.
                       request.names_readers = !request.readers || request.readers->size() > 1 ||
                                               given.value.find(',') != given.value.npos;
                     },
                     one_of("all")};
  return {.name = "upmi pmi",
          .summary = "Test a launcher, as the ranks of one of its jobs.",
          .examples = examples,
          .usage = "[OPTION...] COMMAND [ARGUMENT...]",
          .about = about,
          .options = shared,
          .subcommands = {
              subcommand("upmi pmi barrier", "Time barriers, or abort from one rank.",
                         "  upmi start -n 4 upmi pmi barrier --count 100", {count, abort}),
              subcommand("upmi pmi exchange",
                         "Time how long all ranks take to read each other's values.",
                         "  upmi start -n 4 upmi pmi exchange --size 1000", {count, size}),
              subcommand("upmi pmi get", "Print the values of the launcher's own keys.",
                         "  upmi start -n 4 upmi pmi get PMI_process_mapping", {ranks},
                         "[OPTION...] KEY..."),
              subcommand("upmi pmi info", "Print each rank's place in the job.",
                         "  upmi start -n 4 upmi pmi info"),
              subcommand("upmi pmi methods", "Say which method would reach the launcher, and why.",
                         "  upmi start upmi pmi methods")}};
}

int highest_rank_named(const Request& request) {
  int highest = request.aborting_rank.value_or(0);
  if (request.readers) highest = std::max(highest, request.readers->ranges().back().second);
  return highest;
}

// Every rank sees the same error; rank 0 says it before any can exit.
int refuse_together(Client& pmi, int rank) {
  if (pmi.rank() == 0) {
    write_all(STDERR_FILENO,
              concat("upmi: there is no rank ", rank, " in a job of ", pmi.size(), '\n'));
  }
  pmi.barrier();
  pmi.finalize();
  return usage_status;
}

// Other ranks may have had better luck, and would wait for this one. Returns if there are none.
void abort_other_ranks(int status, const std::exception& cause) {
  const auto launch = advertised_launch();
  if (!launch || !launch->has_several_ranks()) return;
  write_all(STDERR_FILENO, concat("upmi: ", cause.what(), '\n'));
  abort_job(status, "upmi pmi cannot start");
}

Client join(const Options& options) {
  try {
    return Client(options);
  } catch (const Error& error) {
    if (error.status() != UPMI_EINVAL) abort_other_ranks(EXIT_FAILURE, error);
    throw;
  }
}

int run(Probe probe, const Options& options, const Request& request) {
  if (probe == nullptr) {
    pmi::list_methods(options);
    return 0;
  }
  Client pmi = join(options);
  return pmi.bootstrap([&] {
    const int highest = highest_rank_named(request);
    if (highest >= pmi.size()) return refuse_together(pmi, highest);
    probe(pmi, request);
    pmi.finalize();
    return 0;
  });
}

int parse_and_run(Arguments arguments) {
  Options options;
  Request request;
  const Command top = pmi_command(options, request);
  arguments = top.parse_leading(arguments);
  if (arguments.empty()) {
    throw UsageError("upmi pmi needs a command: barrier, exchange, get, info or methods");
  }
  const Command* chosen = top.find_subcommand(arguments.front());
  if (chosen == nullptr) refuse_subcommand(top, arguments.front());

  const Probe probe = probe_of(*chosen);
  request.keys = chosen->parse(arguments.subspan(1));
  if (probe == pmi::get) {
    if (request.keys.empty()) throw UsageError("upmi pmi get needs a key");
  } else if (!request.keys.empty()) {
    throw UsageError(concat(chosen->name, " takes no argument ", quote(request.keys[0])));
  }

  try {
    return run(probe, options, request);
  } catch (const Error& error) {
    if (error.status() == UPMI_EINVAL) throw UsageError(error.what());
    throw;
  }
}

}  // namespace

Command describe_pmi() {
  Options options;
  Request request;
  return without_actions(pmi_command(options, request));
}

int run_pmi(Arguments arguments) {
  rule_out_mpi();
  try {
    return parse_and_run(arguments);
  } catch (const UsageError& error) {
    abort_other_ranks(usage_status, error);
    throw;
  }
}

}  // namespace upmi::cli
