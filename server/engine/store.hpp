// The keys of one generation: a stack of immutable segments, which ranks can map.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "libupmi/wire/fast.hpp"
#include "server/engine/actions.hpp"

namespace upmi::engine {

// Each barrier pushes a segment, and merges it with those below that are not much larger. The
// stack stays logarithmic, and replaced values do not pile up.
class Store {
 public:
  // What brings a rank's copy of the stack up to date.
  struct Update {
    std::size_t keep = 0;
    std::vector<std::shared_ptr<const SharedBytes>> segments;
  };

  // A put stays hidden until it has come back through publish(). Both return false when the
  // store has outgrown its limit.
  bool stage(const wire::fast::Record& record);
  bool publish(std::string_view records);
  std::string take_staged();

  std::optional<std::string_view> find(std::string_view key) const;

  std::uint64_t version() const { return version_; }
  // Moves segments to shared memory when they are first asked for.
  Update update_since(std::uint64_t version, Platform& platform);

 private:
  struct Segment {
    std::uint64_t version = 0;
    std::string own;
    std::shared_ptr<const SharedBytes> shared;

    std::string_view bytes() const { return shared ? shared->bytes() : own; }
  };

  std::vector<Segment> segments_;
  std::uint64_t version_ = 0;
  std::string staged_;
  std::size_t staged_when_compacted_ = 0;
};

}  // namespace upmi::engine
