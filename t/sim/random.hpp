// SplitMix64. The standard distributions differ between libraries, and a seed must replay anywhere.
#pragma once

#include <cstdint>
#include <initializer_list>

#include "libupmi/base/duration.hpp"

namespace upmi::sim {

class Random {
 public:
  explicit Random(std::uint64_t seed) : state_(seed) {}

  int below(std::int64_t limit) { return static_cast<int>(next() % limit); }
  int between(int least, int most) { return least + below(most - least + 1); }
  bool one_in(int chances) { return below(chances) == 0; }
  Duration up_to(Duration limit) { return Duration{below(limit.count() + 1)}; }

  template <class Item>
  Item among(std::initializer_list<Item> items) {
    return items.begin()[below(items.size())];
  }

 private:
  std::uint64_t next() {
    std::uint64_t mixed = state_ += 0x9e3779b97f4a7c15;
    mixed = (mixed ^ mixed >> 30) * 0xbf58476d1ce4e5b9;
    mixed = (mixed ^ mixed >> 27) * 0x94d049bb133111eb;
    return mixed ^ mixed >> 31;
  }

  std::uint64_t state_;
};

}  // namespace upmi::sim
