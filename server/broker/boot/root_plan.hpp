// The job of a launch whose root starts the other brokers. Broker 0 has no ranks and no slots, and
// broker N + 1 runs on host N.
#pragma once

#include <span>
#include <vector>

#include "server/broker/protocol.hpp"
#include "server/job/cluster.hpp"

namespace upmi::broker {

// `machines` are by broker, if they are known yet. Throws like launch::make_job().
Job plan_job(const Cluster& cluster, JobSpec spec, std::span<const Machine> machines);

// The hosts that get no rank come last. They need a broker only if a rank may come to run there.
bool has_spare_hosts(const Cluster& cluster, const Job& job);
void leave_out_spare_hosts(Cluster& cluster, Job& job);

// Fits the job to the machines of one tree, whose hosts are those of `cluster`. Throws like
// launch::fit_to_hosts().
Plan plan_runs(const Cluster& cluster, Job job, const std::vector<Machine>& machines);

}  // namespace upmi::broker
