#include <span>
#include <string_view>
#include <utility>

#include "cli/spellings/spellings.hpp"
#include "libupmi/base/text.hpp"

namespace upmi::cli::spellings {
namespace {

// Some options, and what to do instead.
using Advice = std::pair<std::string_view, std::string_view>;

// Listing these options also keeps "did you mean" from taking them for typos.
OptionTable refuse_each(std::span<const Advice> advice) {
  OptionTable options;
  for (const Advice& each : advice) {
    options.push_back({each.first, Option::never_read, "", [&each](const Given& given) {
                         throw UsageError(
                             concat(given.name, " is another launcher's option; ", each.second));
                       }});
  }
  return options;
}

}  // namespace

OptionTable refused_options() {
  static constexpr Advice advice[] = {
      {"--ntasks", "use -n"},
      {"--ntasks-per-node, --nproc-per-node, --nproc_per_node", "use --ppn"},
      {"--standalone, --master_addr, --master-addr, --master_port, --master-port, --node_rank, "
       "--node-rank, --rdzv_backend, --rdzv-backend, --rdzv_endpoint, --rdzv-endpoint, --rdzv_id, "
       "--rdzv-id",
       "with --torch, upmi arranges the rendezvous, so leave it out"},
      {"--cpus-per-task", "use --cpus-per-rank"},
      {"--cpu-bind, --cpu_bind", "use --bind-to"},
      {"--gpus-per-task", "use --gpus-per-rank"},
      {"--gpus, --gpus-per-node, --gpu-bind, -gpu-subdevs-per-proc",
       "ranks get GPUs with --gpus-per-rank or --near-gpus"},
      {"--time", "use --timeout, which counts seconds unless it has a unit"},
      {"--mpi", "use --pmi"},
      {"-disable-auto-cleanup, --enable-recovery",
       "--with-ft ulfm lets Open MPI 5 go on without a dead rank, and --max-restarts starts any "
       "job again"},
      {"-membind, --mem-bind", "put numactl in front of the program"},
      {"-localhost", "choose the network with --interface"},
      {"-gwdir", "give each program a -wdir"},
      {"-genvexcl, -envexcl, -genvuser, -envuser, --unset-env", "unset the variables with env -u"},
      {"--set-env, --append-env, --prepend-env", "use -x NAME=VALUE"},
      {"-print-all-exitcodes, -output-proctable", "--report has each rank's pid and status"},
      {"--report-pid, --report-uri, --report-events, -nameserver, --ompi-server, --dvm, --hnp",
       "upmi's jobs cannot meet each other; start all programs as one job, joined by \":\""},
      {"-gdb, -gdba, -gtool, -gtoolfile, --debug, --debugger, -tv, -xterm, -aps, -mps, -trace, "
       "-check_mpi, -profile",
       "put the tool in front of the program, for one rank after a \":\""},
      {"--preload-binary, --preload-files", "copy the files to the hosts first"},
      {"--xml, --xml-file", "--report writes JSON"},
      {"--display-topo, --display-devel-map, --display-devel-allocation, -prot",
       "use --report-bindings, or lstopo"},
      {"--debug-daemons, --leave-session-attached, --show-progress", "use --verbose"},
      {"--runtime-options, --report-child-jobs-separately, --index-argv-by-rank, "
       "--set-cwd-to-session-dir, --continuous, --max-vm-size, --personality, "
       "--forward-signals, --spawn-timeout, --tmpdir, --pset, -pmi-port, -hybrid-hosts, "
       "-silent-abort, -disable-hostname-propagation",
       "upmi has nothing like it, so leave it out"},
  };
  return refuse_each(advice);
}

OptionTable refused_host_options() {
  static constexpr Advice advice[] = {
      {"--nodes, --nnodes, --nodelist",
       "name the hosts with --hosts, or ask the scheduler for that many"},
      {"-rankmap", "use --rankfile"},
      {"-order-nodes", "list the hosts in that order"},
      {"--default-hostfile, --add-hostfile", "use --hostfile"},
      {"--add-host, -hosts-group", "use --hosts"},
      {"-enable-x", "use --ssh 'ssh -X'"},
      {"--launch-agent", "use --remote-upmi"},
  };
  return refuse_each(advice);
}

}  // namespace upmi::cli::spellings
