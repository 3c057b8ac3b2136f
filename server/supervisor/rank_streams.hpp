// Opens the ranks' standard output and error: pipes, terminals, or the files of --output-dir.
#pragma once

#include <array>
#include <map>
#include <optional>
#include <string>

#include "libupmi/base/system.hpp"
#include "server/job/verdict.hpp"
#include "server/output/sink.hpp"

namespace upmi::supervisor {

class RankStreams {
 public:
  // Throws StartError.
  RankStreams(const Job& job, int ranks);

  // Call before open(). Returns the path of a file that cannot be opened yet, such as a FIFO with
  // no reader, and is then to be called again later. Throws StartError.
  std::optional<std::string> prepare(const RankId& rank);

  // Returns the rank's end. Threads may call it side by side, for different ranks.
  Descriptor open(const RankId& rank, output::Stream stream, Descriptor& our_end);
  void forget_opened();

 private:
  std::string path_;
  Descriptor directory_;
  std::map<std::string, Descriptor> files_;           // Prepared, by name.
  std::array<std::optional<Terminal>, 2> terminals_;  // By stream.
};

}  // namespace upmi::supervisor
