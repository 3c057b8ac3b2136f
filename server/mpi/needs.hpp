// What a program's files show of the interface that it will ask for. Each call reads the files
// anew, since a program may be rebuilt while a job runs. Any thread may call.
#pragma once

#include <set>
#include <string>
#include <string_view>

#include "server/job/spec.hpp"
#include "server/mpi/elf.hpp"

namespace upmi::mpi {

struct Needs {
  bool pmi = false;
  bool pmix = false;
  bool mpich = false;     // Then nothing but PMI will do, whereas libupmi could turn to PMIx.
  bool launcher = false;  // It starts ranks of its own.
  // The PMI libraries that it links and that cannot reach upmi, so that the drop-ins must serve.
  std::set<std::string> drop_ins;
  std::string libpmix;   // The path of the one that it links.
  std::string open_mpi;  // The path of Open MPI's C bindings, if it links them.
  std::string mpi;       // The path of the MPI library that it links, of any kind.
  // It does its own buffering, and a terminal would not help, or would change what it writes.
  bool plain_output = false;
};

// Nothing is set if the program does not show it, or is not found.
Needs needs_of(const Program& program);

// What the program's libraries need, if one of them is an MPI. For a wrapper, the same for a
// program whose path is among its first arguments. Otherwise nothing is set.
Needs needs_behind_wrapper(const Program& program);
inline std::string open_mpi_of(const Program& program) {
  return needs_behind_wrapper(program).open_mpi;
}

// Whether the library has that MPI's C bindings. `name` is its file name or path.
bool is_mpich(std::string_view name, const ElfFile& library);
bool is_open_mpi(std::string_view name, const ElfFile& library);
// The MPI standard gives this library one name, whichever MPI provides it.
bool is_standard_abi(std::string_view name);

// Which of libpmi.so.0 and libpmi2.so.0 would be Cray's for a program that `wrapper` runs.
std::set<std::string> crays_libraries_for(const Program& wrapper);

// False only if the program's files show that it cannot spawn ranks, nor run a program that can.
bool may_spawn(const Program& program);

// True only if the program's files show that it has no MPI, PMI or PyTorch, and can neither load
// nor run other code.
bool is_solitary(const Program& program);

// Whether upmi's PMIx server can run on that libpmix.
bool can_serve_pmix(const std::string& library);

}  // namespace upmi::mpi
