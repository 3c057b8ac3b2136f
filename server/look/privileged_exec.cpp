#include "server/look/privileged_exec.hpp"

#include <elf.h>
#include <fcntl.h>
#include <sys/ptrace.h>
#include <sys/stat.h>
#include <sys/user.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <cerrno>
#include <climits>
#include <cstring>
#include <string_view>

#include "libupmi/base/processes.hpp"
#include "libupmi/base/system.hpp"
#include "libupmi/base/text.hpp"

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

#ifdef __x86_64__

namespace {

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
  constexpr std::uint64_t segment_of_64_bit_code = 0x33;
  constexpr char own_program[] = "/proc/self/exe";
  constexpr unsigned char code[] = {
      0xb8, 59,  0, 0, 0, 0x0f, 0x05,  // mov $SYS_execve, %eax; syscall
      0xbf, 126, 0, 0, 0,              // mov $126, %edi
      0xb8, 231, 0, 0, 0, 0x0f, 0x05,  // mov $SYS_exit_group, %eax; syscall
  };
  const Descriptor memory(open(concat("/proc/", pid, "/mem").c_str(), O_RDWR | O_CLOEXEC));
  const auto put = [&](std::uint64_t address, const auto& bytes) {
    return pwrite(memory.get(), bytes, sizeof bytes, static_cast<off_t>(address)) == sizeof bytes;
  };
  user_regs_struct start{};
  std::uint64_t argument_count = 0;
  if (ptrace(PTRACE_GETREGS, pid, nullptr, &start) != 0 || start.cs != segment_of_64_bit_code ||
      pread(memory.get(), &argument_count, sizeof argument_count, static_cast<off_t>(start.rsp)) <=
          0) {
    return false;
  }
  start.rdi = address_of_exec_path(pid, memory.get());
  if (start.rdi == 0) {
    start.rdi = start.rsp - sizeof own_program;
    if (!put(start.rdi, own_program)) return false;
  }
  // A new stack has the count, the arguments, a null pointer, and then the environment.
  start.rsi = start.rsp + sizeof argument_count;
  start.rdx = start.rsi + (argument_count + 1) * sizeof(char*);
  return put(start.rip, code) && ptrace(PTRACE_SETREGS, pid, nullptr, &start) == 0;
}

#else

bool prepare_to_exec_again(int /*pid*/) { return false; }

#endif

}  // namespace upmi::look
