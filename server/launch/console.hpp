// The launcher's standard output and error.
#pragma once

#include <array>
#include <functional>
#include <memory>
#include <optional>

#include "server/job/verdict.hpp"
#include "server/launch/loop.hpp"
#include "server/launch/sink.hpp"

namespace upmi::launch {

// Threads do the writing: the descriptors are inherited, so they have to stay blocking, and a
// reader that stalls must not stall the loop.
class Console : public Sink {
 public:
  // `on_change` is called when there is room again, or a write has failed.
  Console(Loop& loop, std::function<void()> on_change);
  ~Console() override;

  void write(Stream stream, std::string_view bytes) override;
  bool full(Stream stream) const override;
  void say(std::string_view text) override;

  bool flushed() const;
  // After a write has failed, the rest of that stream is dropped.
  std::optional<Cause> failure() const;

  // From now on, drop what a reader has not taken for a second. For a launcher that should exit.
  void lose_patience();

 private:
  class Writer;
  void check_progress();

  std::function<void()> on_change_;
  Doorbell doorbell_;
  Timer patience_;
  std::array<std::shared_ptr<Writer>, 2> writers_;  // One for both, if they are the same file.
  std::array<std::uint64_t, 2> progress_{};
};

}  // namespace upmi::launch
