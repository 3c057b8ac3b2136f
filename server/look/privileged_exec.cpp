#include "server/look/privileged_exec.hpp"

#include <elf.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <cerrno>
#include <climits>
#include <cstring>
#include <string_view>
#include <tuple>

#include "libupmi/base/processes.hpp"
#include "libupmi/base/system.hpp"
#include "libupmi/base/text.hpp"
#include "server/look/stopped_thread.hpp"

namespace upmi::look {

bool may_have_lost_privileges(int pid) {
  if (geteuid() == 0) return false;
  const std::string program = concat("/proc/", pid, "/exe");
  struct stat file {};
  // A program that the user may run but not read is hidden from its tracer too.
  if (stat(program.c_str(), &file) != 0) return errno == EACCES;
  return (file.st_mode & (S_ISUID | S_ISGID)) != 0 ||
         getxattr(program.c_str(), "security.capability", nullptr, 0) > 0;
}

#if defined(__x86_64__) || defined(__aarch64__)

namespace {

// The code calls execve, and exits with status 126 if that fails.
#ifdef __x86_64__
constexpr unsigned char exec_code[] = {
    0xb8, 59,  0, 0, 0, 0x0f, 0x05,  // mov $SYS_execve, %eax; syscall
    0xbf, 126, 0, 0, 0,              // mov $126, %edi
    0xb8, 231, 0, 0, 0, 0x0f, 0x05,  // mov $SYS_exit_group, %eax; syscall
};
auto exec_registers(KernelRegisters& all) {
  return std::tie(all.rip, all.rsp, all.rdi, all.rsi, all.rdx);
}
#else
// The exec that is under way has yet to put its result in x0, so the path comes in x3.
constexpr std::uint32_t exec_code[] = {
    0xaa0303e0, 0xd2801ba8, 0xd4000001,  // mov x0, x3; mov x8, SYS_execve; svc 0
    0xd2800fc0, 0xd2800bc8, 0xd4000001,  // mov x0, 126; mov x8, SYS_exit_group; svc 0
};
auto exec_registers(KernelRegisters& all) {
  return std::tie(all.pc, all.sp, all.regs[3], all.regs[1], all.regs[2]);
}
#endif

// Where the process has the path that it gave to exec, or 0 if that path would not lead to the same
// program again: it may be that of a script, or of a descriptor that the exec has closed.
std::uint64_t address_of_exec_path(int pid, int memory) {
  const std::string entries = read_proc(concat(pid, "/auxv"));
  Elf64_auxv_t entry{};
  for (std::size_t at = 0; entry.a_type != AT_EXECFN; at += sizeof entry) {
    if (at + sizeof entry > entries.size()) return 0;
    std::memcpy(&entry, entries.data() + at, sizeof entry);
  }
  char path[PATH_MAX + 1] = {};
  if (pread(memory, path, PATH_MAX, static_cast<off_t>(entry.a_un.a_val)) <= 0) return 0;
  struct stat named {};
  struct stat running {};
  const bool is_same =
      !starts_with_any(path, {"/dev/fd/", "/proc/"}) &&
      stat(concat("/proc/", pid, path[0] == '/' ? "/root" : "/cwd/", path).c_str(), &named) == 0 &&
      stat(concat("/proc/", pid, "/exe").c_str(), &running) == 0 &&
      named.st_dev == running.st_dev && named.st_ino == running.st_ino;
  return is_same ? entry.a_un.a_val : 0;
}

}  // namespace

bool prepare_to_exec_again(int pid) {
  constexpr char own_program[] = "/proc/self/exe";
  const Descriptor memory(open(concat("/proc/", pid, "/mem").c_str(), O_RDWR | O_CLOEXEC));
  const auto put = [&](std::uint64_t address, const auto& bytes) {
    return pwrite(memory.get(), bytes, sizeof bytes, static_cast<off_t>(address)) == sizeof bytes;
  };
  const StoppedThread thread(pid);
  std::optional<KernelRegisters> start = thread.kernel_registers();
  if (!start) return false;
  const auto [entry, stack, path, arguments, environment] = exec_registers(*start);
  std::uint64_t argument_count = 0;
  if (pread(memory.get(), &argument_count, sizeof argument_count, static_cast<off_t>(stack)) <= 0)
    return false;
  path = address_of_exec_path(pid, memory.get());
  if (path == 0) {
    path = stack - sizeof own_program;
    if (!put(path, own_program)) return false;
  }
  // A new stack has the count, the arguments, a null pointer, and then the environment.
  arguments = stack + sizeof argument_count;
  environment = arguments + (argument_count + 1) * sizeof(char*);
  return put(entry, exec_code) && thread.set_kernel_registers(*start);
}

#else

bool prepare_to_exec_again(int /*pid*/) { return false; }

#endif

}  // namespace upmi::look
