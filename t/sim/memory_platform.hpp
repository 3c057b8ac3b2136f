// A platform whose shared memory is ordinary memory.
#pragma once

#include <memory>
#include <string>

#include "server/engine/actions.hpp"

namespace upmi::sim {

class MemoryPlatform final : public engine::Platform {
 public:
  explicit MemoryPlatform(bool samples = false) : samples_(samples) {}

  std::shared_ptr<const engine::SharedBytes> share(std::string_view bytes) override {
    return std::make_shared<Copy>(bytes);
  }
  std::string process_state(int /*pid*/) override { return "sleeping"; }
  bool is_blocked(int /*pid*/, const BarrierId& /*wait*/, bool /*crossed*/,
                  bool /*has_begun_mpi*/) override {
    return true;
  }
  bool is_started_by(int /*pid*/, int parent, int rank_pid) override { return parent == rank_pid; }
  std::optional<std::string> topology_file() override { return "/topology.xml"; }
  bool can_sample_stacks() const override { return samples_; }

 private:
  class Copy final : public engine::SharedBytes {
   public:
    explicit Copy(std::string_view bytes) : bytes_(bytes) {}
    std::string_view bytes() const override { return bytes_; }
    int descriptor() const override { return -1; }

   private:
    std::string bytes_;
  };

  bool samples_;
};

}  // namespace upmi::sim
