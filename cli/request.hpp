// The command lines of `upmi start` and `upmi broker`, which share most of their options.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cli/options.hpp"
#include "server/job/cluster.hpp"
#include "server/job/spec.hpp"

namespace upmi::cli {

struct HostSource {
  std::string option;  // As it was typed.
  std::string text;    // A list, or the path of a file.
  bool is_file = false;
};

struct SshWords {
  std::string origin;  // The option or the variable.
  std::string text;
};

// What was asked for. Parsing opens no file, so it may be repeated.
struct Request {
  JobSpec spec;
  TreeOptions tree;
  bool dry_run = false;

  // Only `upmi start`:
  std::vector<HostSource> host_sources;
  std::optional<Launcher> launcher;
  std::vector<std::string> ssh_command;
  // As other launchers' options give them. They apply only if ssh is used at all.
  std::optional<SshWords> ssh_agent;
  std::optional<SshWords> ssh_options;
  std::string remote_upmi;

  // Only `upmi broker`:
  bool placed = false;
};

// Each takes the arguments after the command's name, and throws UsageError or HelpRequest.
Request parse_start(Arguments arguments);
Request parse_broker(Arguments arguments);

}  // namespace upmi::cli
