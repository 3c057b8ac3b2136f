// The command lines of `upmi start` and `upmi broker`, which share most of their options.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cli/options.hpp"
#include "server/hosts/rank_file.hpp"
#include "server/job/cluster.hpp"
#include "server/job/spec.hpp"

namespace upmi::cli {

struct HostSource {
  std::string option;  // As it was typed.
  std::string text;    // A list, or the path of a file.
  bool is_file = false;
  std::string place;  // "FILE:LINE: " if a file of programs has the option.
};

// A value of another launcher's option, variable or parameter.
struct Setting {
  std::string origin;  // For messages: its name, and any file and line.
  std::string text;
};

// What Open MPI's parameters say about hosts.
struct HostDefaults {
  std::optional<Setting> file;
  std::optional<Setting> list;
  std::optional<Setting> slots;
  // Which schedulers count for the allocation, and for logins: "slurm,tm" or "^slurm". Empty: all.
  std::string allocators;
  std::string starters;
};

// What was asked for.
struct Request {
  JobSpec spec;
  TreeOptions tree;
  bool dry_run = false;
  std::vector<std::string> notices;  // What will not be honoured.

  // Only `upmi start`:
  std::vector<HostSource> host_sources;
  std::vector<std::vector<HostSource>> program_hosts;  // By appnum, if any program has its own.
  HostDefaults host_defaults;
  std::string rank_file;
  std::vector<RankHost> rank_hosts;  // From that file.
  bool fills_each_host = false;      // Even if the hosts are named in turns, as in "a,b,a,b".
  bool sequential = false;           // Each mention of a host is one rank.
  bool avoids_this_host = false;
  bool shows_hosts = false;
  bool ppn_is_a_limit = false;  // Open MPI, whose option gave --ppn, would refuse more ranks.
  std::optional<Launcher> launcher;
  std::vector<std::string> ssh_command;
  // From other launchers' options and parameters. Both apply only if ssh is used at all.
  std::optional<Setting> ssh_agent;
  std::optional<Setting> ssh_options;
  std::string remote_upmi;

  // Only `upmi broker`:
  bool placed = false;
};

// Each takes the arguments after the command's name, and throws UsageError or HelpRequest. They
// read the files of programs and ranks that the arguments name.
Request parse_start(Arguments arguments);
Request parse_broker(Arguments arguments);
// As parse_start(), for a link that is named after another launcher.
Request parse_mpirun(Arguments arguments);

// The commands with options that have no effect, for the help and the completion.
Command describe_start();
Command describe_broker();

}  // namespace upmi::cli
