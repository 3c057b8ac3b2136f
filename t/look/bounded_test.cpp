// A named pipe without a writer stands in for the /proc file of a stuck process.
#include "server/process/bounded.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <vector>

#include "libupmi/base/system.hpp"
#include "libupmi/base/text.hpp"
#include "t/look/eventually.hpp"
#include "t/support/catch.hpp"

namespace upmi::process {
namespace {

class Files {
 public:
  Files() { REQUIRE(mkdtemp(folder_.data()) != nullptr); }
  ~Files() {
    for (const std::string& pipe : pipes) release(pipe);
    std::filesystem::remove_all(folder_);
  }

  std::string new_pipe() {
    pipes.push_back(concat(folder_, '/', pipes.size()));
    REQUIRE(mkfifo(pipes.back().c_str(), 0600) == 0);
    return pipes.back();
  }
  // Ends the read of this pipe. Returns whether a thread was reading it.
  static bool release(const std::string& pipe) {
    return static_cast<bool>(Descriptor(open(pipe.c_str(), O_WRONLY | O_NONBLOCK)));
  }
  // On a loaded machine, a healthy read may be given up on too, and has to be tried again.
  bool can_read_new_file(const std::string& path) {
    std::filesystem::remove(path);
    std::ofstream(path) << "content";
    return test::eventually([&] { return reader.read(path) == "content"; });
  }
  std::string plain_path() const { return folder_ + "/plain"; }

  BoundedReader reader{std::chrono::milliseconds{50}};
  std::vector<std::string> pipes;

 private:
  std::string folder_ = std::filesystem::temp_directory_path() / "upmi-bounded-XXXXXX";
};

TEST_CASE_METHOD(Files, "a bounded read gives the file's content, or nothing if it is missing") {
  CHECK(can_read_new_file(plain_path()));
  CHECK(!reader.read(plain_path() + "-missing"));
}

TEST_CASE_METHOD(Files, "one stuck file, however often it is read, does not hide the others") {
  const std::string stuck = new_pipe();
  for (int i = 0; i < 1000; ++i) REQUIRE(!reader.read(stuck));
  CHECK(can_read_new_file(plain_path()));
}

TEST_CASE_METHOD(Files, "many stuck files take only a few threads") {
  for (int i = 0; i < 100; ++i) REQUIRE(!reader.read(new_pipe()));
  CHECK(std::ranges::count_if(pipes, release) <= static_cast<int>(BoundedReader::most_stuck));
}

TEST_CASE_METHOD(Files, "a file that was stuck is read afresh once its read has ended") {
  const std::string path = new_pipe();
  REQUIRE(!reader.read(path));
  REQUIRE(test::eventually([&] { return release(path); }));
  CHECK(can_read_new_file(path));
}

}  // namespace
}  // namespace upmi::process
