#include "server/look/stacks/tail_calls.hpp"

#include <cstddef>
#include <optional>
#include <string_view>

#include "libupmi/base/text.hpp"
#include "server/look/stacks/machine_code.hpp"

namespace upmi::look::stacks {
namespace {

bool is_mpi_function(std::string_view name) { return starts_with_any(name, {"MPI_", "PMPI_"}); }

}  // namespace

void restore_tail_calls(Stack& stack, AddressSpace& space, const ReadWord& memory) {
  for (std::size_t caller = 1; caller < stack.entries.size(); ++caller) {
    const Stack::Entry& inner = stack.entries[caller - 1];
    const Stack::Entry& outer = stack.entries[caller];
    // A static MPICH is in the program's own module, and has names for its inner functions.
    const bool may_enter_mpi =
        inner.frame.module != outer.frame.module || inner.frame.function.starts_with("internal_");
    if (!may_enter_mpi || is_mpi_function(inner.frame.function)) continue;
    const std::optional<Word> callee = callee_of(outer.program_counter, memory);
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
