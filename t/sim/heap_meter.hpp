// Charges each allocation to the simulated host that makes it. It replaces operator new.
#pragma once

#include <cstddef>

namespace upmi::sim {

struct HeapAccount {
  std::ptrdiff_t held = 0;
  std::ptrdiff_t peak = 0;
};

// While it lives, what is allocated or freed goes on this account, which may be null.
class Charge {
 public:
  explicit Charge(HeapAccount* account);
  Charge(const Charge&) = delete;
  Charge& operator=(const Charge&) = delete;
  ~Charge();

 private:
  HeapAccount* previous_;
};

}  // namespace upmi::sim
