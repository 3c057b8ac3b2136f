#include "server/look/stacks/tail_calls.hpp"

#include <unistd.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "libupmi/base/text.hpp"

namespace upmi::look::stacks {
namespace {

using Address = std::uint64_t;

#ifdef __x86_64__
constexpr bool knows_instructions = true;
#else
constexpr bool knows_instructions = false;
#endif

// Each of the first three is followed by a displacement from the end of the instruction.
constexpr std::string_view direct_call = "\xe8";
constexpr std::string_view call_through_slot = "\xff\x15";
constexpr std::string_view jump_through_slot = "\xff\x25";
constexpr std::string_view endbr64 = "\xf3\x0f\x1e\xfa";
constexpr std::string_view bnd_prefix = "\xf2";

template <class Number>
std::optional<Number> read_number(int memory, Address address) {
  Number number = 0;
  if (pread(memory, &number, sizeof number, static_cast<off_t>(address)) != sizeof number)
    return std::nullopt;
  return number;
}

bool has_bytes(int memory, Address address, std::string_view bytes) {
  std::string found(bytes.size(), '\0');
  const ssize_t size = pread(memory, found.data(), found.size(), static_cast<off_t>(address));
  return size == std::ssize(bytes) && found == bytes;
}

// The address that the instruction at `start` refers to, if it has that opcode.
std::optional<Address> operand_of(int memory, Address start, std::string_view opcode) {
  if (!has_bytes(memory, start, opcode)) return std::nullopt;
  const auto displacement = read_number<std::int32_t>(memory, start + opcode.size());
  if (!displacement) return std::nullopt;
  return start + opcode.size() + sizeof(std::int32_t) + *displacement;
}

// The function that was called, behind any entry of the procedure linkage table.
std::optional<Address> callee_of(int memory, Address return_address) {
  const auto call_operand = [&](std::string_view opcode) {
    return operand_of(memory, return_address - sizeof(std::int32_t) - opcode.size(), opcode);
  };
  if (const auto slot = call_operand(call_through_slot)) return read_number<Address>(memory, *slot);
  const std::optional<Address> target = call_operand(direct_call);
  if (!target) return std::nullopt;
  Address jump = *target;
  for (const std::string_view prefix : {endbr64, bnd_prefix}) {
    if (has_bytes(memory, jump, prefix)) jump += prefix.size();
  }
  const std::optional<Address> slot = operand_of(memory, jump, jump_through_slot);
  return slot ? read_number<Address>(memory, *slot) : target;
}

bool is_mpi_function(std::string_view name) { return starts_with_any(name, {"MPI_", "PMPI_"}); }

}  // namespace

void restore_tail_calls(Stack& stack, AddressSpace& space, int memory) {
  if (!knows_instructions) return;
  for (std::size_t caller = 1; caller < stack.entries.size(); ++caller) {
    const Stack::Entry& inner = stack.entries[caller - 1];
    const Stack::Entry& outer = stack.entries[caller];
    // A static MPICH is in the program's own module, and has names for its inner functions.
    const bool may_enter_mpi =
        inner.frame.module != outer.frame.module || inner.frame.function.starts_with("internal_");
    if (!may_enter_mpi || is_mpi_function(inner.frame.function)) continue;
    const std::optional<Address> callee = callee_of(memory, outer.program_counter);
    if (!callee) continue;
    const auto [module, address, in_program] = space.find(*callee);
    if (module == nullptr || !is_mpi_function(module->function_at(address))) continue;
    stack.entries.insert(stack.entries.begin() + static_cast<std::ptrdiff_t>(caller),
                         {{.function = module->function_at(address),
                           .module = module->path(),
                           .build = module->build(),
                           .address = address,
                           .in_program = in_program},
                          *callee,
                          inner.stack_pointer});
    ++caller;
  }
}

}  // namespace upmi::look::stacks
