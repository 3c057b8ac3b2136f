// Looks at the files of --output-dir that ranks write by themselves, with no pipe through upmi.
#pragma once

#include <sys/types.h>

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <utility>

#include "libupmi/base/system.hpp"
#include "server/io/worker.hpp"
#include "server/job/verdict.hpp"
#include "server/output/sink.hpp"
#include "server/output/tail.hpp"

namespace upmi::supervisor {

// One such file. It is held open, so it is still the rank's after someone has renamed it.
class DirectFile {
 public:
  // Make it before the rank can write to `opened`. It may block, like the last two methods.
  explicit DirectFile(const Descriptor& opened);

  // Nothing can be told of what goes to a FIFO or a device.
  bool is_observable() const { return first_size_.has_value(); }
  // Since the last call, or since the rank began.
  bool may_have_changed();
  // Leaves out what an earlier attempt has written.
  output::Tail read_tail() const;

 private:
  std::optional<off_t> size() const;

  Descriptor file_;  // Only a path: a FIFO gets no further writer, and closing flushes nothing.
  const std::optional<off_t> first_size_ = size();
  std::optional<off_t> last_size_ = first_size_;
};

// Owns a host's direct files, and a worker, since they may lie on a file system that hangs. Owned
// by RankOutput, and used on the loop's thread. A callback comes at once if no file is concerned,
// and never if a file hangs.
class DirectFiles {
 public:
  explicit DirectFiles(io::Loop& loop) : worker_(loop) {}

  void add(const RankId& rank, output::Stream stream, std::shared_ptr<DirectFile> file);
  void forget(int nspace);

  // Tells whether any file may have changed since the last check.
  void check(const std::function<void(bool has_changed)>& then);
  // Returns false, and does not call `then`, if that stream has no such file or cannot be read.
  bool read_tail(const RankId& rank, output::Stream stream,
                 const std::function<void(const output::Tail&)>& then);

 private:
  std::map<std::pair<RankId, output::Stream>, std::shared_ptr<DirectFile>> files_;
  io::Worker worker_;
};

}  // namespace upmi::supervisor
