// Opens the ranks' standard output and error: pipes, terminals and files.
#pragma once

#include <array>
#include <atomic>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>

#include "libupmi/base/system.hpp"
#include "server/job/spec.hpp"
#include "server/job/verdict.hpp"
#include "server/output/pattern.hpp"
#include "server/output/writer.hpp"
#include "server/supervisor/direct_files.hpp"

namespace upmi::supervisor {

// Standard input for those of this host's ranks that get any, by rank.
using RankInputs = std::map<int, Descriptor>;

// Our side of one stream.
struct StreamEnd {
  Descriptor pipe;  // None if the rank writes to a file, or to its other stream.
  std::shared_ptr<output::OutputFile> file;
  std::shared_ptr<DirectFile> direct;  // In place of the other two.
};

// Owned by the RankLauncher. It may block, and runs on the launcher's threads.
class RankStreams {
 public:
  // Throws StartError.
  RankStreams(const Job& job, int host, output::PatternFacts facts);

  // Call before open(). Returns the path of a file that cannot be opened yet, such as a FIFO with
  // no reader, and is then to be called again later. Throws StartError.
  std::optional<std::string> prepare(const RankId& rank);

  // Returns the rank's ends. Threads may call it side by side, for different ranks.
  std::array<Descriptor, 2> open(const RankId& rank, bool wants_terminal,
                                 std::array<StreamEnd, 2>& our_ends);
  void forget_opened();

 private:
  Descriptor open_one(const RankId& rank, output::Stream stream, bool wants_terminal,
                      StreamEnd& our_end);

  bool merged_;
  bool no_terminals_;
  bool direct_;      // The files get the bytes as they are. If possible, the ranks write to them.
  bool is_restart_;  // The files then keep the output of the earlier attempts.
  output::PatternFacts facts_;
  // By stream. A pattern is empty unless this host has such files.
  std::array<std::string, 2> patterns_;
  std::array<std::optional<Terminal>, 2> terminals_;  // The launcher's own.
  std::atomic<int> terminals_opened_ = 0;
  // Prepared. open() takes them out.
  std::map<std::pair<RankId, output::Stream>, std::shared_ptr<output::OutputFile>> files_;
  std::set<std::string> shared_files_;  // Emptied already.
};

}  // namespace upmi::supervisor
