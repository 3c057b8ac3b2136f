// The CPUs and GPUs that this host's ranks have been given.
#pragma once

#include <map>
#include <optional>
#include <span>
#include <vector>

#include "server/bind/binder.hpp"
#include "server/engine/engine.hpp"
#include "server/process/environment.hpp"

namespace upmi::supervisor {

class Bindings {
 public:
  explicit Bindings(engine::Engine& engine) : engine_(engine) {}

  // Plans for the namespace's ranks on this host, in what living ranks leave. `environments` are by
  // appnum. Throws StartError and other runtime errors.
  void add(const engine::Namespace& nspace,
           std::span<const std::optional<process::Environment>> environments);
  void forget(int nspace) { shares_.erase(nspace); }

  // By local rank. Empty if no rank has wishes.
  std::span<const bind::Share> of(int nspace) const;
  // A line for each rank, for --report-bindings.
  std::vector<std::string> describe(const engine::Namespace& nspace);

 private:
  std::vector<bind::Share> in_use() const;

  engine::Engine& engine_;
  bind::Binder binder_;
  std::map<int, std::vector<bind::Share>> shares_;
};

}  // namespace upmi::supervisor
