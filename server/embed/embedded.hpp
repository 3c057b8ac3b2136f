// One host's engine, driven by somebody else's launcher through callbacks.
#pragma once

#include <upmi/server.h>

#include <optional>

#include "server/engine/engine.hpp"

namespace upmi::embed {

// Checks each call against the rank's state, which the engine takes on trust. Throws Failure.
class Embedded {
 public:
  explicit Embedded(const upmi_server_options& options);

  void started(int rank, int pid);
  void received(int rank, std::string_view bytes);
  void closed(int rank);
  void exited(int rank, int wait_status);
  void advance(std::chrono::milliseconds now);
  int timeout() const;
  void end(int status, std::string_view reason);

 private:
  const engine::Process& process(int rank) const;
  void require_running(int rank) const;
  void act();
  void kill(const engine::Kill& order);
  void conclude(const Verdict& verdict) const;

  upmi_server_options options_;
  engine::Engine engine_;
  std::optional<std::chrono::milliseconds> epoch_;
  engine::Time now_{};
  bool acting_ = false;
  bool inspecting_ = false;
  bool ending_ = false;
};

}  // namespace upmi::embed
