// A request while its command line is being read. The options' actions write to it.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "cli/asked.hpp"
#include "cli/request.hpp"

namespace upmi::cli {

// What stands between two colons.
struct Segment {
  Program program;
  Asked asked;
  std::vector<HostSource> hosts;
  // It is the first on the command line, so some of its options hold for all programs.
  bool is_common = true;
  bool inherits_none = false;  // Its `asked.bound` is the common --bind-to none.
  bool inherits_cpus = false;  // Its `asked.cpus` is the common -c.
  std::optional<int> short_c;  // Under mpirun's name, "-c N" may be its rank count.
};

// Whose way to write labels or timestamps an option has asked for.
enum class Format : std::uint8_t { none, upmi, hydra, open_mpi_4, open_mpi_5 };

// The actions of `command` refer to the draft, so a draft is never copied or moved.
struct Draft {
  Command command;
  Request request;
  Segment segment;                // The segment whose options are being read.
  std::vector<Segment> segments;  // The finished segments that have a program.
  bool as_mpirun = false;

  std::vector<std::string> common_environment;
  std::optional<Duration> kill_after;
  bool quiet = false;
  std::optional<int> max_restarts;
  std::string restart_option;  // The last option that matters only to restarts, as it was typed.
  // The outer optional is empty if the option was not given, and the inner one for "off".
  std::optional<std::optional<Duration>> deadlock_timeout;
  std::optional<std::optional<Duration>> wait_timeout;
  Format labels = Format::none;
  Format timestamps = Format::none;
  bool exports_all = false;  // By an option, which then overrules HYDRA_ENV.
  std::optional<PortRange> ports;
  std::optional<int> universe;

  std::string program_file;
  // "FILE:LINE: " while a line of that file is read, for faults that show only later.
  std::string place;
  std::map<std::string, std::string> parameter_places;  // By variable.
  std::vector<std::string> tune_files;
  bool rank_file_is_physical = false;
  std::optional<Unit> span_unit;  // Of --rank-by.
  std::string prefix;

  JobSpec& spec() { return request.spec; }
  Asked& asked() { return segment.asked; }
  // The action of an option that needs a function of its own.
  Action calls(void (*handler)(Draft&, const Given&)) {
    return [this, handler](const Given& given) { handler(*this, given); };
  }
  // Acts as if `option` had been typed with that value. Errors still name `given.name`.
  void apply(std::string_view option, const Given& given) const {
    find_option(command.options, option)->apply(given);
  }
  void set_cpus(int count) {
    segment.inherits_cpus = false;
    asked_anew().cpus = count;
    segment.asked.mapped = true;
  }
  // For an option that asks for binding. After a colon, it cancels a common --bind-to none.
  Asked& asked_anew() {
    if (std::exchange(segment.inherits_none, false)) segment.asked.bound.reset();
    return segment.asked;
  }
};

}  // namespace upmi::cli
