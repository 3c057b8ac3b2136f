#include "t/sim/heap_meter.hpp"

#include <malloc.h>

#include <algorithm>
#include <cstdlib>
#include <new>
#include <utility>

namespace upmi::sim {
namespace {

HeapAccount* charged = nullptr;

void book(void* block, int sign) {
  if (charged == nullptr) return;
  charged->held += sign * static_cast<std::ptrdiff_t>(malloc_usable_size(block));
  charged->peak = std::max(charged->peak, charged->held);
}

}  // namespace

Charge::Charge(HeapAccount* account) : previous_(std::exchange(charged, account)) {}
Charge::~Charge() { charged = previous_; }

}  // namespace upmi::sim

void* operator new(std::size_t size) {
  void* const block = std::malloc(size);
  if (block == nullptr) throw std::bad_alloc();
  upmi::sim::book(block, 1);
  return block;
}

void operator delete(void* block) noexcept {
  upmi::sim::book(block, -1);
  std::free(block);
}

void operator delete(void* block, std::size_t /*size*/) noexcept { operator delete(block); }
