#include "server/io/input_pipes.hpp"

#include <unistd.h>

#include "server/io/pipe.hpp"

namespace upmi::io {

Descriptor InputPipes::add() {
  Pipe pipe = Pipe::open();
  Copy& copy = copies_.emplace_back();
  copy.pipe = std::move(pipe.writer);
  copy.writable.emplace(
      loop_, copy.pipe.get(), [this, &copy] { flush(copy); }, UV_WRITABLE);
  copy.writable->set_active(false);
  return std::move(pipe.reader);
}

void InputPipes::write(std::string piece) {
  const auto shared = std::make_shared<const std::string>(std::move(piece));
  for (Copy& copy : copies_) {
    if (!copy.writable) continue;
    copy.waiting.push_back(shared);
    copy.writable->set_active(true);
  }
}

void InputPipes::flush(Copy& copy) {
  const std::string_view rest = std::string_view(*copy.waiting.front()).substr(copy.offset);
  const ssize_t written = ::write(copy.pipe.get(), rest.data(), rest.size());
  if (rest.empty() || (written < 0 && errno != EAGAIN)) {
    copy.waiting.clear();
    copy.writable.reset();
    return copy.pipe.reset();
  }
  if (written > 0) copy.offset += written;
  if (written < std::ssize(rest)) return;
  copy.waiting.pop_front();
  copy.offset = 0;
  if (copy.writable) copy.writable->set_active(!copy.waiting.empty());
  on_taken_(++copy.taken);
}

}  // namespace upmi::io
