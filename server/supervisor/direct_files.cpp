#include "server/supervisor/direct_files.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <stdexcept>

#include "libupmi/base/text.hpp"

namespace upmi::supervisor {

namespace {

Descriptor reopen(const Descriptor& file, int flags) {
  return Descriptor(open(concat("/proc/self/fd/", file.get()).c_str(), flags | O_CLOEXEC));
}

}  // namespace

DirectFile::DirectFile(const Descriptor& opened) : file_(reopen(opened, O_PATH)) {}

std::optional<off_t> DirectFile::size() const {
  struct stat status {};
  if (fstat(file_.get(), &status) != 0 || !S_ISREG(status.st_mode)) return std::nullopt;
  return status.st_size;
}

bool DirectFile::may_have_changed() {
  const std::optional<off_t> before = std::exchange(last_size_, size());
  return !last_size_ || last_size_ != before;
}

output::Tail DirectFile::read_tail() const {
  output::Tail tail;
  if (!first_size_) return tail;
  const Descriptor readable = reopen(file_, O_RDONLY);
  std::string bytes(output::Tail::most_bytes, '\0');
  const off_t start = std::max<off_t>(*first_size_, size().value_or(0) - std::ssize(bytes));
  bytes.resize(std::max<ssize_t>(pread(readable.get(), bytes.data(), bytes.size(), start), 0));
  tail.add(bytes);
  return tail;
}

void DirectFiles::add(const RankId& rank, output::Stream stream, std::shared_ptr<DirectFile> file) {
  if (file) files_[{rank, stream}] = std::move(file);
}

void DirectFiles::forget(int nspace) {
  std::erase_if(files_, [&](const auto& each) { return each.first.first.nspace == nspace; });
}

void DirectFiles::check(const std::function<void(bool)>& then) {
  if (files_.empty()) return then(false);
  const auto check_all = [files = files_] {
    bool any_has_changed = false;
    for (const auto& [stream, file] : files) any_has_changed |= file->may_have_changed();
    return any_has_changed;
  };
  try {
    worker_.run(check_all, [then](std::future<bool> changed) { then(changed.get()); });
  } catch (const std::runtime_error&) {
    then(true);  // There is no thread to spare, and a doubt must not end the job.
  }
}

bool DirectFiles::read_tail(const RankId& rank, output::Stream stream,
                            const std::function<void(const output::Tail&)>& then) try {
  const auto found = files_.find({rank, stream});
  if (found == files_.end()) return false;
  worker_.run([file = found->second] { return file->read_tail(); },
              [then](std::future<output::Tail> tail) { then(tail.get()); });
  return true;
} catch (const std::runtime_error&) {
  return false;
}

}  // namespace upmi::supervisor
