// Writes to files and streams on a thread, so that one that stalls does not stall the loop.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "libupmi/base/system.hpp"
#include "server/output/sink.hpp"

namespace upmi::output {

struct OutputFile {
  int fd = -1;
  std::string name;  // For messages.
  Descriptor owner;  // Of `fd`, unless that is inherited.
  // These are for a rank's own file. Other hosts may append to the same file, so no write to it
  // ends inside a line.
  bool is_for_one_rank = false;
  Stream stream = Stream::out;
  bool is_verbatim = false;  // It gets the bytes as they come, with no label.
  // Set once a write of the ranks' output has failed. No further write is tried.
  std::atomic<int> error = 0;
};

// Owns a queue, and a thread from the first write that would have to wait. Use the writer on the
// loop's thread only. The destructor drops the queue, and abandons a thread that is inside a write.
class Writer {
 public:
  // Output of the ranks that a file has not taken. A notice that cannot be written is no loss.
  struct Refusal {
    std::shared_ptr<const OutputFile> file;
    Author author;
    std::string bytes;
  };

  // `button` is rung when there is a refusal, and when an answer of full() or flushed() that made
  // the caller wait may have changed.
  explicit Writer(std::shared_ptr<const Descriptor> button);
  Writer(const Writer&) = delete;
  Writer& operator=(const Writer&) = delete;
  ~Writer();

  // Never blocks, unless the system has no thread to spare.
  void write(const std::shared_ptr<OutputFile>& file, Author author, std::string_view bytes);
  // Has the thread close the file, since closing can block too.
  void release(std::shared_ptr<OutputFile> file);
  // Drops the queue, and all later writes.
  void give_up();

  bool full() const;
  // Whether everything has been written, or taken back as a refusal.
  bool flushed() const;
  std::vector<Refusal> take_refusals();

  // Whether the writer has had work and made no progress since the last call.
  bool has_stalled();
  // The name of the file that was last written to.
  std::string current_file() const;

 private:
  struct Queue;

  void wake();

  std::shared_ptr<Queue> queue_;
  std::thread thread_;
  std::uint64_t progress_seen_ = UINT64_MAX;
};

}  // namespace upmi::output
