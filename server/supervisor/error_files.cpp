#include "server/supervisor/error_files.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <optional>

#include "libupmi/base/system.hpp"
#include "libupmi/base/text.hpp"

namespace upmi::supervisor {
namespace {

// Returns nullopt if there is no file, or if the rank has yet to write to it.
std::optional<engine::RecordedException> read_error_file(const std::string& path) {
  const Descriptor file(open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
  struct stat status {};
  char start[1024];  // The exception's own message comes first.
  const ssize_t size = file ? read(file.get(), start, sizeof start) : 0;
  if (size <= 0 || fstat(file.get(), &status) != 0) return std::nullopt;
  std::string_view message(start, size);
  message = message.substr(0, message.find("extraInfo"));
  // Gloo names its own source file, and NCCL calls the error ncclRemoteError.
  const bool is_gloos =
      contains_any(message, {"gloo"}) && contains_any(message, {" by peer", "Broken pipe"});
  return engine::RecordedException{is_gloos || contains_any(message, {"remote process exited"}),
                                   std::chrono::seconds{status.st_mtim.tv_sec} +
                                       std::chrono::microseconds{status.st_mtim.tv_nsec / 1000}};
}

}  // namespace

std::string error_file_of(int rank, const std::string& folder) {
  return concat(folder, "/error-", rank, ".json");
}

void find_error_files(engine::Engine& engine, const std::string& folder) {
  for (const engine::Process& rank : engine.roster().processes) {
    if (rank.id.nspace != 0) continue;
    if (const auto exception = read_error_file(error_file_of(rank.id.rank, folder)))
      engine.ending().found_exception(rank.index, *exception);
  }
}

}  // namespace upmi::supervisor
