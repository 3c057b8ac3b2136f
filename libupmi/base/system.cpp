#include "libupmi/base/system.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <cstdlib>
#include <system_error>

#include "libupmi/base/text.hpp"

namespace upmi {

void Descriptor::reset(int fd) noexcept {
  if (fd_ >= 0) close(fd_);
  fd_ = fd;
}

Mapping::Mapping(int fd) {
  struct stat status {};
  check(fstat(fd, &status), "measure a file to map");
  const auto size = static_cast<std::size_t>(status.st_size);
  if (size == 0) return;
  // Kernels before 6.7 refuse a shared mapping of a write-sealed file. Pages that nobody writes
  // are shared all the same.
  void* address = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, fd, 0);
  if (address == MAP_FAILED) throw SystemError("map a file");
  bytes_ = {static_cast<const char*>(address), size};
}

Mapping::~Mapping() {
  if (!bytes_.empty()) munmap(const_cast<char*>(bytes_.data()), bytes_.size());
}

std::string error_text(int number) { return std::generic_category().message(number); }

SystemError::SystemError(std::string_view action, int error)
    : runtime_error(concat("cannot ", action, ": ", error_text(error))), number(error) {}

int write_all(int fd, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = write(fd, bytes.data(), bytes.size());
    if (written >= 0) {
      bytes.remove_prefix(static_cast<std::size_t>(written));
    } else if (errno == EAGAIN) {
      pollfd writable{fd, POLLOUT, 0};
      poll(&writable, 1, -1);
    } else if (errno != EINTR) {
      return errno;
    }
  }
  return 0;
}

void print(std::string_view text) {
  if (const int error = write_all(STDOUT_FILENO, text)) {
    throw SystemError("write to standard output", error);
  }
}

std::string read_file(const std::string& path, std::size_t limit) {
  const std::string action = concat("read ", quote(path));
  const Descriptor file{check(open(path.c_str(), O_RDONLY | O_CLOEXEC), action)};
  std::string content;
  char block[16384];
  while (const ssize_t got = read(file.get(), block, sizeof block)) {
    if (got < 0 && errno == EINTR) continue;
    content.append(block, static_cast<std::size_t>(check(got, action)));
    if (content.size() > limit) throw SystemError(action, EFBIG);
  }
  return content;
}

Descriptor open_for_output(int directory, const std::string& path, int flags) {
  flags |= O_WRONLY | O_CREAT | O_NOCTTY | O_CLOEXEC;
  Descriptor file(openat(directory, path.c_str(), flags | O_NONBLOCK, 0666));
  if (file) {
    fcntl(file.get(), F_SETFL, flags);
  } else if (errno == ENXIO) {
    struct stat status {};
    const bool is_fifo =
        fstatat(directory, path.c_str(), &status, 0) == 0 && S_ISFIFO(status.st_mode);
    errno = is_fifo ? EAGAIN : ENXIO;
  }
  return file;
}

bool same_file(int one, int other) {
  struct stat a {};
  struct stat b {};
  return fstat(one, &a) == 0 && fstat(other, &b) == 0 && a.st_dev == b.st_dev &&
         a.st_ino == b.st_ino;
}

std::optional<std::string_view> environment_variable(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr || *value == '\0') return std::nullopt;
  return value;
}

std::optional<std::string_view> trusted_variable(const char* name) {
  return secure_getenv(name) != nullptr ? environment_variable(name) : std::nullopt;
}

int usable_cpus() {
  cpu_set_t cpus;
  if (sched_getaffinity(0, sizeof cpus, &cpus) == 0) return CPU_COUNT(&cpus);
  return static_cast<int>(sysconf(_SC_NPROCESSORS_ONLN));
}

std::string host_name() {
  utsname names{};
  uname(&names);
  return names.nodename;
}

}  // namespace upmi
