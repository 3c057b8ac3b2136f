// The three ways in which a broker comes to run. Each returns the exit status, throws UsageError
// and SystemError, and forks: call it before any other thread exists.
#pragma once

#include "server/job/cluster.hpp"
#include "server/job/spec.hpp"

namespace upmi::broker {

// `upmi broker`: finds its peers through the PMI of whatever launched it. With no programs in
// `spec`, the brokers report in and shut down. With `dry_run`, broker 0 prints the placement.
// It alone prints `notices`, which all have.
int run_under_launcher(TreeOptions options, JobSpec spec, bool dry_run, std::string_view notices);

// `upmi start --hosts`: becomes broker 0, which has no ranks, and starts one more on each host.
int run_root(TreeOptions options, Cluster cluster, JobSpec spec);

// `upmi broker --placed`: one of those, which is told everything over its standard streams.
int run_remote();

}  // namespace upmi::broker
