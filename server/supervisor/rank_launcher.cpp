#include "server/supervisor/rank_launcher.hpp"

#include <algorithm>

#include "libupmi/base/errors.hpp"
#include "libupmi/base/sockets.hpp"
#include "libupmi/base/text.hpp"
#include "server/process/affinity.hpp"
#include "server/process/descriptor_limit.hpp"
#include "server/supervisor/capacity.hpp"
#include "server/supervisor/rank_sockets.hpp"

namespace upmi::supervisor {
namespace {

// Returns the rank's end.
Descriptor open_socket(Descriptor& our_end) {
  auto [ours, theirs] = socket_pair();
  our_end = std::move(ours);
  RankSockets::ask_for_senders(our_end.get());
  return std::move(theirs);
}

}  // namespace

RankLauncher::RankLauncher(const Job& job, int host, RankInputs inputs, output::PatternFacts facts)
    : spec_(job.spec),
      offers_pmi_(offers_pmi(job.spec.pmi)),
      inputs_(std::move(inputs)),
      pool_(process::ClonePool::size_for(job.placement.count_on(host))),
      streams_(job, host, std::move(facts)) {
  const int ranks = job.placement.count_on(host);
  process::reserve_descriptors(descriptors_for(spec_, ranks), concat(ranks, " ranks"));
}

void RankLauncher::start(const LocalNamespace& local, std::span<StartedRank> batch) {
  for (StartedRank& started : batch) {
    const engine::Namespace& nspace = *local.nspace;
    const RankPlace place{started.rank.rank, nspace.size(), started.id - nspace.first,
                          nspace.local_size, started.id};
    started.own_variables =
        local.environment.own_variables(place, local.commands[started.appnum]->environment);
    if (local.shares.empty()) continue;
    started.share = &local.shares[place.local_rank];
    process::assign(started.own_variables, started.share->variables);
  }
  std::atomic<bool> failed = false;
  pool_.run(static_cast<int>(batch.size()), [&](process::ProcessCloner& cloner, int index) {
    if (failed) return;
    StartedRank& started = batch[index];
    try {
      start_one(cloner, local, started);
    } catch (const process::ExecError& error) {
      started.error = local.commands[started.appnum]->exec_failure(error.number);
    } catch (const SystemError& error) {
      started.error = {1, concat("cannot start ", describe(started.rank), ": ", explain(error))};
    } catch (const std::bad_alloc&) {
      started.error = {1, "out of memory"};
    }
    if (started.error) failed = true;
  });
  streams_.forget_opened();
  for (const StartedRank& started : batch) {
    if (started.rank.nspace == 0) inputs_.erase(started.rank.rank);
  }
}

void RankLauncher::start_one(process::ProcessCloner& cloner, const LocalNamespace& local,
                             StartedRank& started) {
  const process::Command& command = *local.commands[started.appnum];
  const std::vector<const char*> argv = process::pointers_to(command.argv);
  const std::vector<const char*> environment =
      process::pointers_to(started.own_variables, command.environment);

  const bool launched = started.rank.nspace == 0;
  const auto [out, err] = streams_.open(
      started.rank, local.nspace->plan.programs[started.appnum].wants_terminal, started.streams);
  const Descriptor socket = offers_pmi_ ? open_socket(started.socket) : Descriptor();
  const auto own_input = launched ? inputs_.find(started.rank.rank) : inputs_.end();
  const int input = own_input != inputs_.end() ? own_input->second.get() : -1;

  process::ChildSetup setup{command.path.c_str(), argv.data(), environment.data()};
  if (!command.directory.empty()) setup.directory = command.directory.c_str();
  setup.streams = {input, out.get(), err.get()};
  setup.socket = socket.get();
  setup.connector = connector_.get();
  const auto mask =
      process::cpu_mask_of(started.share != nullptr ? started.share->cpus : bind::Cpus{});
  setup.cpu_mask = mask;
  setup.limits = process::child_limits();
  started.pid = cloner.start(setup);
}

}  // namespace upmi::supervisor
