// The launcher's standard output and error, and the files that take their place for the whole job.
#pragma once

#include <array>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "server/io/worker.hpp"
#include "server/job/spec.hpp"
#include "server/job/verdict.hpp"
#include "server/output/sink.hpp"
#include "server/output/writer.hpp"

namespace upmi::output {

// The root's sink. It owns a Writer for each distinct file: the descriptors are inherited, so they
// have to stay blocking. Used on the loop's thread.
class Console : public Sink {
 public:
  // `on_change` is called when there is room again, the files are open, or there is a loss. The
  // ranks' output goes to the files of `options`, if those are the same for all ranks.
  Console(io::Loop& loop, std::function<void()> on_change, const OutputOptions& options = {});
  ~Console() override;

  void write(Stream stream, Author author, std::string_view bytes) override;
  bool full(Stream stream) const override;
  void say(std::string_view text) override;
  // Like say(), for the line that says why a job failed. It is in colour on a terminal, unless
  // NO_COLOR or TERM=dumb turns colour off.
  void say_failure(std::string_view text);

  // Call between runs, whose authors have the same numbers.
  void disown_open_lines();

  // Whether the files of `options` are still being opened.
  bool is_opening() const { return is_opening_; }
  bool flushed(Stream stream) const;
  bool flushed() const {
    return early_writes_.empty() && flushed(Stream::out) && flushed(Stream::err);
  }
  // When output or a notice last came.
  Duration last_write() const { return last_write_; }

  // Why output has been dropped, if it has: a file could not be opened or written, or patience ran
  // out. A notice that cannot be written is no loss.
  std::optional<Cause> loss() const { return loss_; }

  // From now on a reader that stalls for `limit`, or for 2 s if that is longer, is given up on.
  // `why` is then the loss. A later call can only shorten the limit.
  void limit_patience(Cause why, Duration limit = {});

 private:
  struct Destination;
  // By stream: for upmi's own words, and then for the ranks' output. Entries may be the same file.
  using Files = std::array<std::shared_ptr<OutputFile>, 4>;
  struct EarlyWrite {
    Stream stream;
    Author author;
    std::string bytes;
  };

  void use(const Files& files);
  void finish_opening(std::optional<Cause> failure);
  Destination& for_ranks(Stream stream) const { return *destinations_[2 + index_of(stream)]; }
  void check_refusals();
  void check_progress();

  std::function<void()> on_change_;
  io::Doorbell doorbell_;
  io::Timer patience_;
  std::array<std::shared_ptr<Destination>, 4> destinations_;  // As in Files.
  std::optional<Cause> impatience_;
  Duration limit_{};
  Duration last_write_{};
  std::optional<Cause> loss_;

  bool is_opening_ = false;
  std::vector<EarlyWrite> early_writes_;  // From other hosts, while the files are being opened.
  io::Worker opener_;
};

}  // namespace upmi::output
