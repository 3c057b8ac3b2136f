// Turns the kernel's set of a thread's registers into a Capture.
#pragma once

#include <sys/user.h>

#include <cstring>
#include <optional>

#include "server/look/messages.hpp"

namespace upmi::look {

// `set` is what ptrace or a core file has as NT_PRSTATUS. Returns nullopt for a 32-bit program,
// and on a processor that upmi does not know.
inline std::optional<Capture> capture_of_registers([[maybe_unused]] const void* set,
                                                   [[maybe_unused]] std::size_t size) {
#if defined(__x86_64__) || defined(__aarch64__)
  user_regs_struct all{};
  if (size != sizeof all) return std::nullopt;
  std::memcpy(&all, set, size);
#endif
#if defined(__x86_64__)
  return Capture{all.rip,
                 {all.rax, all.rdx, all.rcx, all.rbx, all.rsi, all.rdi, all.rbp, all.rsp, all.r8,
                  all.r9, all.r10, all.r11, all.r12, all.r13, all.r14, all.r15}};
#elif defined(__aarch64__)
  Capture capture{all.pc, {std::begin(all.regs), std::end(all.regs)}};
  capture.registers.emplace_back(all.sp);
  return capture;
#else
  return std::nullopt;
#endif
}

}  // namespace upmi::look
