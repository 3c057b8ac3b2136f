// The launcher's standard output and error.
#pragma once

#include <array>
#include <functional>
#include <memory>
#include <optional>

#include "server/io/loop.hpp"
#include "server/job/spec.hpp"
#include "server/job/verdict.hpp"
#include "server/output/sink.hpp"

namespace upmi::output {

// Threads do the writing: the descriptors are inherited, so they have to stay blocking, and a
// reader that stalls must not stall the loop.
class Console : public Sink {
 public:
  // `on_change` is called when there is room again, or a write has failed. The ranks' words go
  // to the files of `options`, if those are the same for all. Throws SystemError.
  Console(io::Loop& loop, std::function<void()> on_change, const OutputOptions& options = {});
  ~Console() override;

  void write(Stream stream, Author author, std::string_view bytes) override;
  bool full(Stream stream) const override;
  void say(std::string_view text) override;

  bool flushed(Stream stream) const;
  bool flushed() const { return flushed(Stream::out) && flushed(Stream::err); }

  // Why output has been dropped, if it has: a write of the ranks' words failed, or patience ran
  // out. A notice that cannot be written is no loss.
  std::optional<Cause> loss() const;

  // From now on a reader that stalls for `limit`, or for 2 s if that is longer, is given up on.
  // `why` is then the loss. A later call can only shorten the limit.
  void limit_patience(Cause why, Duration limit = {});

 private:
  class Writer;
  Writer& for_ranks(Stream stream) const { return *writers_[2 + index_of(stream)]; }
  void watch_progress();
  void check_progress();

  std::function<void()> on_change_;
  io::Doorbell doorbell_;
  io::Timer patience_;
  // By stream, for upmi's own words and then for the ranks'. Those for one file are one.
  std::array<std::shared_ptr<Writer>, 4> writers_;
  std::array<std::uint64_t, 4> progress_{};
  std::optional<Cause> impatience_;
  Duration limit_{};
  bool gave_up_ = false;
};

}  // namespace upmi::output
