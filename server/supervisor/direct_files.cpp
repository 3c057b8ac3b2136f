#include "server/supervisor/direct_files.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <stdexcept>

#include "libupmi/base/text.hpp"

namespace upmi::supervisor {

DirectFile::DirectFile(const std::string& path)
    : file_(check(open(path.c_str(), O_PATH | O_CLOEXEC), "open " + quote(path))) {
  fstat(file_.get(), &last_seen_);
  first_size_ = last_seen_.st_size;
}

// A FIFO has no size, but a write sets its time.
bool DirectFile::has_changed() {
  const struct stat before = last_seen_;
  return fstat(file_.get(), &last_seen_) != 0 || last_seen_.st_size != before.st_size ||
         last_seen_.st_mtim.tv_sec != before.st_mtim.tv_sec ||
         last_seen_.st_mtim.tv_nsec != before.st_mtim.tv_nsec;
}

output::Tail DirectFile::read_tail() const {
  output::Tail tail;
  struct stat now {};
  if (fstat(file_.get(), &now) != 0 || !S_ISREG(now.st_mode)) return tail;
  const Descriptor readable(
      open(concat("/proc/self/fd/", file_.get()).c_str(), O_RDONLY | O_CLOEXEC));
  std::string bytes(output::Tail::most_bytes, '\0');
  const off_t start = std::max<off_t>(first_size_, now.st_size - std::ssize(bytes));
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
    for (const auto& [stream, file] : files) any_has_changed |= file->has_changed();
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
