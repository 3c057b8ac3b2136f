// `upmi broker`: bootstrap through libupmi.

#include <unistd.h>
#include <upmi/upmi.hpp>

#include "server/broker/broker.hpp"
#include "server/broker/codec.hpp"
#include "server/broker/node.hpp"
#include "server/hosts/dry_run.hpp"
#include "server/launch/front.hpp"
#include "server/launch/root.hpp"
#include "server/process/descriptor_limit.hpp"

namespace upmi::broker {
namespace {

// The version comes first, where any release can read it. Brokers that disagree on the fanout
// would wait for each other.
std::string card_prefix(const TreePosition& position) {
  return concat(protocol_version, " fanout ", position.tree.fanout);
}

std::string card_of(Client& pmi, int rank) try {
  return pmi.get(rank, "card");
} catch (const Error& error) {
  if (error.status() != UPMI_ENOTFOUND) throw;
  throw std::runtime_error(concat("rank ", rank, " of the outer launcher is not a broker; ",
                                  "if that launcher took a \":\" for its own, use a script"));
}

std::map<int, Card> exchange_cards(Client& pmi, const TreePosition& position, const Card& own) {
  pmi.put("card", concat(card_prefix(position), '\n', encode(own)));
  if (position.is_root()) pmi.put_raw(std::string(own_verdict_key), "1");
  pmi.barrier();
  std::map<int, Card> cards;
  for (const int number : position.neighbours()) {
    const std::string text = card_of(pmi, number);
    std::string_view rest = text;
    const std::string_view prefix = take_until(rest, '\n');
    const auto card = decode<Card>(rest);
    if (prefix != card_prefix(position) || !card) {
      throw std::runtime_error(concat("broker ", number, " runs upmi ", printable(prefix, 64),
                                      ", but ", describe_broker(position.self, position.host),
                                      " runs ", card_prefix(position),
                                      "; start all brokers alike"));
    }
    cards[number] = *card;
  }
  return cards;
}

Start plan(JobSpec spec, bool dry_run, std::vector<std::string> names, Duration began) {
  if (spec.programs.empty()) {
    const std::string line =
        concat(names.size(), names.size() == 1 ? " broker" : " brokers", " reported in after ",
               format_duration(io::monotonic_now() - began), '\n');
    if (const int error = write_all(STDOUT_FILENO, line)) {
      throw SystemError("write standard output", error);
    }
    return {};
  }
  Placement placement = place_ranks(spec, std::vector<int>(names.size()));
  if (dry_run) {
    print_dry_run(spec, placement, names);
    return {};
  }
  Job job = launch::make_job(std::move(spec), std::move(placement));
  job.host_labels = names;
  launch::add_host_names(job, std::move(names));
  return {std::move(job)};
}

}  // namespace

int run_under_launcher(const TreeOptions& options, JobSpec spec, bool dry_run) {
  const Duration began = io::monotonic_now();
  const bool reads_input = !spec.programs.empty() && !dry_run && spec.stdin_rank;
  if (const auto status = launch::fork_supervisor(reads_input)) return *status;
  process::raise_descriptor_limit();

  std::optional<io::Interruptible> blocking{std::in_place};
  Client pmi;
  bool finalized = false;
  ReportFile report("");
  const auto abort_others = [&](int status, const std::exception& error) {
    report.write_stand_in({}, {CauseKind::not_started, status, error.what(), host_name()});
    if (!finalized) pmi.abort(status, error.what());
  };
  try {
    if (pmi.rank() == 0 && !dry_run) report = ReportFile(spec.report_path);
    // If another broker aborts, the launcher kills this one without a word.
    report.write_stand_in({}, {CauseKind::not_started, 1, "the brokers did not come up"});
    io::Loop loop;
    Node node(loop, {.plan =
                         [&](std::vector<std::string> names) {
                           return plan(std::move(spec), dry_run, std::move(names), began);
                         },
                     .tree_up =
                         [&] {
                           report.clear();
                           finalized = true;
                           pmi.finalize();
                         }});
    const TreePosition position{
        {pmi.size(), options.fanout},
        pmi.rank(),
        host_name(),
        options,
        pmi.locality().node_count == 1 ? Reach::this_host : Reach::probably_elsewhere};
    const std::map<int, Card> cards = exchange_cards(pmi, position, node.listen(position));
    blocking.reset();
    node.connect(cards);
    return node.run(report);
  } catch (const UsageError& error) {
    abort_others(usage_status, error);
    throw;
  } catch (const StartError& error) {
    abort_others(error.status, error);
    return error.status;
  } catch (const std::exception& error) {
    abort_others(1, error);
    throw;
  }
}

}  // namespace upmi::broker
