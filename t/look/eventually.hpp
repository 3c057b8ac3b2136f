// Waiting for what has no event of its own.
#pragma once

#include <chrono>
#include <thread>

namespace upmi::test {

// Returns false if `condition` has not come true within a minute.
template <class Condition>
bool eventually(const Condition& condition) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes{1};
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds{1});
  }
  return true;
}

}  // namespace upmi::test
