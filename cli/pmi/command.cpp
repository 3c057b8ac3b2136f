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

constexpr std::string_view about = R"(
Probe a launcher's PMI service. Run it as the ranks of a job, or alone.

Commands:
  barrier [--count=N] [--abort=RANK]    Time barriers, or abort from one rank.
  exchange [--count=N] [--size=BYTES]   Time an exchange among all ranks.
  get [--ranks=SET] KEY...              Print the launcher's own keys.
  info                                  Print each rank's place in the job.
  methods                               Explain the choice of method.
)";

struct Subcommand {
  Command command;
  void (*probe)(Client&, const Request&);  // Null: it does not join the job.
};

std::vector<Option> common_options(Options& options) {
  return {
      {"--method", "M", "Try these methods: a list, as for UPMI_METHODS.",
       [&](const Given& given) {
         options.methods = given.text();
         setenv("UPMI_METHODS", options.methods.c_str(), 1);  // For an abort without a client.
       }},
      {"--timeout", "T", "Give up if a call takes longer than T (500ms, 30s, 5m).",
       [&](const Given& given) {
         options.timeout = std::chrono::ceil<std::chrono::milliseconds>(given.positive_duration());
       }},
      {"-v, --verbose", "", "Trace the choice of method and all traffic.",
       [](const Given& /*given*/) { setenv("UPMI_DEBUG", "1", 1); }},
  };
}

Subcommand subcommand(std::string_view name, Request& request) {
  const Option count{"--count", "N", "Do it N times (default 1).",
                     [&](const Given& given) { request.count = given.number(1, INT_MAX); }};
  if (name == "barrier") {
    const Option abort{"--abort", "RANK", "That rank aborts instead.", [&](const Given& given) {
                         request.aborting_rank = given.number(0, INT_MAX);
                       }};
    return {{"upmi pmi barrier", "[OPTION...]", "Time barriers.", {count, abort}}, pmi::barrier};
  }
  if (name == "exchange") {
    const Option size{"--size", "BYTES", "What each rank publishes (default 128).",
                      [&](const Given& given) { request.size = given.number(0, UPMI_VALUE_MAX); }};
    return {{"upmi pmi exchange",
             "[OPTION...]",
             "Every rank publishes a value, then reads and checks everyone's.",
             {count, size}},
            pmi::exchange};
  }
  if (name == "get") {
    const Option ranks{"--ranks", "SET", "The ranks that ask: 0-3,7 or all (default 0).",
                       [&](const Given& given) {
                         request.readers = given.ranks();
                         // A list gives the same form of output, however many ranks it happens to
                         // hold.
                         request.names_readers = !request.readers || request.readers->size() > 1 ||
                                                 given.value.find(',') != given.value.npos;
                       }};
    return {{"upmi pmi get",
             "[OPTION...] KEY...",
             "Print the launcher's own keys, such as PMI_process_mapping.",
             {ranks}},
            pmi::get};
  }
  if (name == "info") {
    return {{"upmi pmi info", "[OPTION...]", "Print each rank's place in the job."}, pmi::info};
  }
  if (name == "methods") {
    return {
        {"upmi pmi methods", "[OPTION...]", "Say why each method would or would not be chosen."},
        nullptr};
  }
  constexpr std::string_view names[] = {"barrier", "exchange", "get", "info", "methods"};
  throw UsageError(concat("upmi pmi has no command ", quote(name), suggestion(name, names)));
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

int run(const Subcommand& chosen, const Options& options, const Request& request) {
  if (chosen.probe == nullptr) {
    pmi::list_methods(options);
    return 0;
  }
  Client pmi = join(options);
  return pmi.bootstrap([&] {
    const int highest = highest_rank_named(request);
    if (highest >= pmi.size()) return refuse_together(pmi, highest);
    chosen.probe(pmi, request);
    pmi.finalize();
    return 0;
  });
}

int parse_and_run(Arguments arguments) {
  Options options;
  const Command top{"upmi pmi", "[OPTION...] COMMAND [ARGUMENT...]", about,
                    common_options(options)};
  arguments = top.parse_leading(arguments);
  if (arguments.empty()) {
    throw UsageError("upmi pmi needs a command: barrier, exchange, get, info or methods");
  }

  Request request;
  Subcommand chosen = subcommand(arguments.front(), request);
  std::vector<Option>& table = chosen.command.options;
  table.insert(table.end(), top.options.begin(), top.options.end());
  request.keys = chosen.command.parse(arguments.subspan(1));
  if (chosen.probe == pmi::get) {
    if (request.keys.empty()) throw UsageError("upmi pmi get needs a key");
  } else if (!request.keys.empty()) {
    throw UsageError(concat(chosen.command.name, " takes no argument ", quote(request.keys[0])));
  }

  try {
    return run(chosen, options, request);
  } catch (const Error& error) {
    if (error.status() == UPMI_EINVAL) throw UsageError(error.what());
    throw;
  }
}

}  // namespace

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
