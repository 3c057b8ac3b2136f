// `upmi broker`: bootstrap through libupmi.

#include <unistd.h>
#include <upmi/upmi.hpp>

#include <algorithm>

#include "libupmi/base/errors.hpp"
#include "server/broker/boot/boot.hpp"
#include "server/broker/follower.hpp"
#include "server/broker/leader.hpp"
#include "server/job/codec.hpp"
#include "server/launch/dry_run.hpp"
#include "server/launch/front.hpp"
#include "server/launch/setup.hpp"
#include "server/launch/survey.hpp"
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
  // Under PMIx, a host's server does not read what the ranks of other hosts put.
  if (position.is_root() || pmi.method() == "pmix") pmi.put_raw(std::string(own_verdict_key), "1");
  pmi.barrier();
  std::map<int, Card> cards;
  for (const int number : position.neighbours()) {
    const std::string text = card_of(pmi, number);
    std::string_view rest = text;
    const std::string_view prefix = take_until(rest, '\n');
    const auto card = decode<Card>(rest);
    if (prefix != card_prefix(position) || !card) {
      throw std::runtime_error(concat("broker ", number, " runs upmi ", printable(prefix, 64),
                                      ", but ", position.name(), " runs ", card_prefix(position),
                                      "; start all brokers alike"));
    }
    cards[number] = *card;
  }
  return cards;
}

std::optional<Plan> plan(JobSpec spec, bool dry_run, const std::vector<Machine>& machines,
                         Duration began) {
  std::vector<std::string> names;
  names.reserve(machines.size());
  for (const Machine& machine : machines) names.push_back(machine.name);
  if (spec.programs.empty()) {
    const std::string line =
        concat(names.size(), names.size() == 1 ? " broker" : " brokers", " reported in after ",
               format_duration(io::monotonic_now() - began), '\n');
    if (const int error = write_all(STDOUT_FILENO, line)) {
      throw SystemError("write standard output", error);
    }
    return std::nullopt;
  }
  std::vector<Room> rooms;
  rooms.reserve(machines.size());
  for (const Machine& machine : machines) rooms.push_back({0, machine.units});
  if (dry_run) {
    launch::dry_run(std::move(spec), std::move(rooms), names,
                    std::ranges::count(names, host_name()) == std::ssize(names));
    return std::nullopt;
  }
  Placed placed = place_ranks(spec, rooms);
  Job job = launch::make_job(std::move(spec), std::move(placed));
  job.host_labels = names;
  launch::fit_to_hosts(job, names, machines);
  return Plan{std::move(job)};
}

}  // namespace

int run_under_launcher(TreeOptions options, JobSpec spec, bool dry_run, std::string_view notices) {
  options.survey = launch::survey_for(spec, 0);
  const Duration began = io::monotonic_now();
  const bool reads_input = !spec.programs.empty() && !dry_run && spec.stdin_rank;
  if (const auto status = launch::fork_supervisor({.relays_terminal = reads_input})) return *status;
  process::grow_descriptor_table();

  std::optional<io::Interruptible> blocking{std::in_place};
  Client pmi;
  bool finalized = false;
  ReportFile report("");
  std::optional<io::Loop> loop;
  // This broker is one of the two, which outlive the abort below. If its links closed first, its
  // neighbours would report losing it, and the outer launcher might show their words in place of
  // the real cause.
  std::optional<Leader> leader;
  std::optional<Follower> follower;
  try {
    if (pmi.rank() == 0 && !dry_run) report = ReportFile(spec.report_path, spec.rules.timeout);
    // If another broker aborts, the launcher kills this one without a word.
    report.write_stand_in({}, {CauseKind::not_started, 1, "the brokers did not come up"});
    const auto make_plan = [&](const std::vector<Machine>& machines) {
      write_all(STDERR_FILENO, notices);
      return plan(std::move(spec), dry_run, machines, began);
    };
    const auto leave_launcher = [&] {
      report.clear();
      finalized = true;
      pmi.finalize();
    };
    const launch::UserSide::Hooks user{.is_carried = pmi.job_name().starts_with("upmi-")};
    io::Loop& own_loop = loop.emplace();
    WireUp& wire_up =
        pmi.rank() == 0
            ? leader.emplace(own_loop, report, Leader::Hooks{make_plan, leave_launcher, user})
                  .new_tree()
            : follower.emplace(own_loop, Follower::Hooks{leave_launcher}).new_tree();
    const TreePosition position{
        {pmi.size(), options.fanout},
        pmi.rank(),
        host_name(),
        options,
        pmi.locality().node_count == 1 ? Reach::this_host : Reach::probably_elsewhere};
    const std::map<int, Card> cards = exchange_cards(pmi, position, wire_up.listen(position));
    blocking.reset();
    wire_up.connect(cards);
    if (follower) return follower->follow();
    leader.value().await_tree();
    return leader.value().lead();
  } catch (const std::exception& error) {
    const int status = status_of(error);
    report.write_stand_in({}, {CauseKind::not_started, status, explain(error), host_name()});
    if (!finalized) pmi.abort(status, explain(error));
    // Whoever sent a signal needs no message about it.
    if (status > signal_status_base) return status;
    throw;
  }
}

}  // namespace upmi::broker
