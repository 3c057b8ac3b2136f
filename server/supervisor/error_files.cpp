#include "server/supervisor/error_files.hpp"

#include <sys/stat.h>

#include "libupmi/base/text.hpp"

namespace upmi::supervisor {

std::string error_file_of(int rank, const std::string& folder) {
  return concat(folder, "/error-", rank, ".json");
}

void find_error_files(engine::Engine& engine, const std::string& folder) {
  for (const engine::Process& rank : engine.roster().processes) {
    struct stat file {};
    if (rank.id.nspace != 0 || stat(error_file_of(rank.id.rank, folder).c_str(), &file) != 0)
      continue;
    engine.ending().found_exception(rank.index,
                                    std::chrono::seconds{file.st_mtim.tv_sec} +
                                        std::chrono::microseconds{file.st_mtim.tv_nsec / 1000});
  }
}

}  // namespace upmi::supervisor
