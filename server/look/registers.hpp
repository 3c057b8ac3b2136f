// The kernel's set of a thread's registers, and how it becomes a Capture.
#pragma once

#include <sys/user.h>

#include <cstring>
#include <optional>

#include "server/look/messages.hpp"

namespace upmi::look {

// What ptrace or a core file has as NT_PRSTATUS.
#if defined(__x86_64__) || defined(__aarch64__)
constexpr bool knows_processor = true;
using KernelRegisters = user_regs_struct;
#else
constexpr bool knows_processor = false;
struct KernelRegisters {};
#endif

// Whether a stopped thread's registers tell which system call the stop has cut short.
#ifdef __x86_64__
constexpr bool registers_show_call = true;
#else
constexpr bool registers_show_call = false;
#endif

// Returns nullopt for a 32-bit program, and on a processor that upmi does not know.
inline std::optional<Capture> capture_of_registers(const void* set, std::size_t size) {
  KernelRegisters all{};
  if (size != sizeof all) return std::nullopt;
  std::memcpy(&all, set, size);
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
