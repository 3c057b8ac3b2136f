// ptrace(), also for a thread that CrashTracer is attached to.
//
// A thread can have only one tracer. So PTRACE_SEIZE borrows such a thread from the CrashTracer,
// and PTRACE_DETACH gives it back. The CrashTracer's thread makes the requests in between.
#pragma once

#include <sys/ptrace.h>

#include <cstdint>
#include <type_traits>

namespace upmi::look {

struct PtraceCall {
  using Request = decltype(PTRACE_CONT);

  Request request{};
  int tid = 0;
  std::uintptr_t address = 0;
  std::uintptr_t data = 0;

  // Both return what ptrace() returns, and set errno as it does.
  long make_directly() const { return ptrace(request, tid, address, data); }
  long make_shared() const;
};

template <class Address, class Data>
long shared_ptrace(PtraceCall::Request request, int tid, Address address, Data data) {
  const auto word = []<class Value>([[maybe_unused]] Value value) {
    if constexpr (std::is_integral_v<Value> || std::is_enum_v<Value>) {
      return static_cast<std::uintptr_t>(value);
    } else {
      return reinterpret_cast<std::uintptr_t>(value);
    }
  };
  return PtraceCall{request, tid, word(address), word(data)}.make_shared();
}

}  // namespace upmi::look
