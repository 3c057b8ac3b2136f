// replay CORPUS: gives each target its files, whole and cut short at every length.
#include <filesystem>
#include <vector>

#include "libupmi/base/system.hpp"
#include "t/fuzz/targets.hpp"

int main(int argc, char** argv) {
  using namespace upmi;
  if (argc != 2) {
    std::fputs("usage: replay CORPUS\n", stderr);
    return 2;
  }
  for (const fuzz::Target& target : fuzz::targets) {
    int files = 0;
    for (const auto& file :
         std::filesystem::directory_iterator(std::filesystem::path(argv[1]) / target.name)) {
      std::fprintf(stderr, "%s\n", file.path().c_str());
      const std::string input = read_file(file.path());
      for (auto end = input.begin(); end++ != input.end();) {
        // A block of the exact size, so that a sanitizer sees a read past its end.
        const std::vector<char> prefix(input.begin(), end);
        target.run({prefix.data(), prefix.size()});
      }
      ++files;
    }
    fuzz::require(files > 0, "every target has a corpus");
  }
}
