#include "server/look/perf.hpp"

#include <linux/hw_breakpoint.h>
#include <linux/perf_event.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>
#include <numeric>

#include "libupmi/base/system.hpp"

namespace upmi::look {
namespace {

// The kernel's numbers for the registers, in DWARF's order, and then for the program counter.
#if defined(__x86_64__)
constexpr std::array sampled_registers{0, 3, 2, 1, 4, 5, 6, 7, 16, 17, 18, 19, 20, 21, 22, 23, 8};
#elif defined(__aarch64__)
constexpr auto sampled_registers = [] {
  std::array<int, 33> numbers{};
  std::iota(numbers.begin(), numbers.end(), 0);
  return numbers;
}();
#else
constexpr std::array<int, 0> sampled_registers{};
#endif

constexpr std::size_t ring_bytes = std::size_t{32} << 10;
constexpr std::size_t sampled_stack_bytes = ring_bytes - 1024;

// The record of a sample, as the attributes below ask for it.
struct SampleRecord {
  perf_event_header header;
  std::uint64_t abi;
  std::array<std::uint64_t, sampled_registers.size()> registers;  // By the kernel's numbers.
  std::uint64_t stack_room;
  char stack[sampled_stack_bytes];
  std::uint64_t stack_size;
};

std::size_t page_size() { return sysconf(_SC_PAGESIZE); }

perf_event_attr timer_with_stack() {
  perf_event_attr event{.type = PERF_TYPE_SOFTWARE};
  event.config = PERF_COUNT_SW_TASK_CLOCK;
  event.sample_period = 100'000;  // Nanoseconds.
  event.sample_type = PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER;
  for (const int number : sampled_registers) event.sample_regs_user |= std::uint64_t{1} << number;
  event.sample_stack_user = sampled_stack_bytes;
  return event;
}

}  // namespace

PerfEvent::PerfEvent(int tid, perf_event_attr attributes, std::size_t ring_size)
    : ring_size_(std::max(ring_size, page_size())) {
  attributes.size = sizeof attributes;
  attributes.disabled = attributes.exclude_kernel = attributes.exclude_hv = 1;
  const Descriptor event(static_cast<int>(
      check(syscall(SYS_perf_event_open, &attributes, tid, -1, -1, PERF_FLAG_FD_CLOEXEC),
            "open a perf event")));
  buffer_ =
      mmap(nullptr, page_size() + ring_size_, PROT_READ | PROT_WRITE, MAP_SHARED, event.get(), 0);
  // The kernel says EPERM for a lack of locked memory.
  if (buffer_ == MAP_FAILED) throw SystemError("map a perf event", ENOMEM);
  // The event switches itself off again after one hit, so a loop that runs past a breakpoint is not
  // slowed.
  if (ioctl(event.get(), PERF_EVENT_IOC_REFRESH, 1) == 0) return;
  const int error = errno;
  munmap(buffer_, page_size() + ring_size_);
  throw SystemError("enable a perf event", error);
}

PerfEvent::~PerfEvent() { munmap(buffer_, page_size() + ring_size_); }

std::string_view PerfEvent::records() const {
  auto& counters = *static_cast<perf_event_mmap_page*>(buffer_);
  const std::size_t written = std::atomic_ref(counters.data_head).load(std::memory_order_acquire);
  return {static_cast<const char*>(buffer_) + page_size(), std::min(written, ring_size_)};
}

PerfEvent PerfEvent::on_first_pass(int tid, std::uint64_t address) {
  perf_event_attr event{.type = PERF_TYPE_BREAKPOINT};
  event.bp_type = HW_BREAKPOINT_X;
  event.bp_addr = address;
#ifdef __x86_64__
  event.bp_len = sizeof(long);
#else
  event.bp_len = HW_BREAKPOINT_LEN_4;
#endif
  event.sample_period = 1;
  return {tid, event, page_size()};
}

PerfSample::PerfSample(int tid) : event_(tid, timer_with_stack(), ring_bytes) {}

std::optional<Capture> PerfSample::take() const {
  const std::string_view records = event_.records();
  if (records.size() < sizeof(SampleRecord)) return std::nullopt;
  const auto& record = *reinterpret_cast<const SampleRecord*>(records.data());
  if (record.header.type != PERF_RECORD_SAMPLE || record.abi != PERF_SAMPLE_REGS_ABI_64)
    return std::nullopt;

  Capture capture;
  for (const int number : sampled_registers) {
    const auto is_lower = [&](int other) { return other < number; };
    capture.registers.emplace_back(
        record.registers.at(std::ranges::count_if(sampled_registers, is_lower)));
  }
  capture.program_counter = capture.registers.back().value_or(0);
  capture.registers.pop_back();
  capture.stack_address = capture.registers[stack_pointer].value_or(0);
  capture.stack.assign(record.stack, std::min<std::size_t>(record.stack_size, sizeof record.stack));
  return capture;
}

}  // namespace upmi::look
