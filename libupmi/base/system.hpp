// Owners for what the kernel hands out, and the few calls that every part needs.
#pragma once

#include <cerrno>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>

namespace upmi {

class Descriptor {
 public:
  Descriptor() = default;
  explicit Descriptor(int fd) : fd_(fd) {}
  Descriptor(Descriptor&& other) noexcept : fd_(other.release()) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    reset(other.release());
    return *this;
  }
  ~Descriptor() { reset(); }

  int get() const { return fd_; }
  explicit operator bool() const { return fd_ >= 0; }
  int release() { return std::exchange(fd_, -1); }
  void reset(int fd = -1) noexcept;

 private:
  int fd_ = -1;
};

// The whole of a file, mapped read-only. It outlives the descriptor.
class Mapping {
 public:
  Mapping() = default;
  explicit Mapping(int fd);
  Mapping(Mapping&& other) noexcept : bytes_(std::exchange(other.bytes_, {})) {}
  Mapping& operator=(Mapping&& other) noexcept {
    std::swap(bytes_, other.bytes_);
    return *this;
  }
  ~Mapping();

  std::string_view bytes() const { return bytes_; }

 private:
  std::string_view bytes_;
};

std::string error_text(int number);

// Reads as "cannot ACTION: reason".
struct SystemError : std::runtime_error {
  explicit SystemError(std::string_view action, int error = errno);
  int number;
};

// Passes a system call's result through, or throws.
template <class Result>
Result check(Result result, std::string_view action) {
  if (result < 0) throw SystemError(action);
  return result;
}

// Writes everything, even to a non-blocking descriptor. Returns 0 or an errno value.
int write_all(int fd, std::string_view bytes);

// To standard output, in one write, so that the lines of several ranks do not mix. Throws
// SystemError.
void print(std::string_view text);

// Throws SystemError, also for a file of more than `limit` bytes.
std::string read_file(const std::string& path, std::size_t limit = std::size_t{64} << 20);

// Creates or opens a file to write, and never waits for that. Without a descriptor errno says why,
// and EAGAIN stands for a FIFO that has no reader yet, or a file that another process has a lease
// on.
Descriptor open_for_output(int directory, const std::string& path, int flags);

bool same_file(int one, int other);

// Unset and empty are the same.
std::optional<std::string_view> environment_variable(const char* name);

// The same, but unset in a set-user-ID or set-group-ID program: for one that names code to load.
std::optional<std::string_view> trusted_variable(const char* name);

std::string host_name();

// Those that this process may run on.
int usable_cpus();

}  // namespace upmi
