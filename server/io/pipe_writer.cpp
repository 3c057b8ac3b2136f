#include "server/io/pipe_writer.hpp"

#include <unistd.h>

namespace upmi::io {

PipeWriter::PipeWriter(Loop& loop, Descriptor pipe, std::function<void()> on_taken)
    : pipe_(std::move(pipe)), on_taken_(std::move(on_taken)) {
  writable_.emplace(
      loop, pipe_.get(), [this] { flush(); }, UV_WRITABLE);
  writable_->set_active(false);
}

void PipeWriter::write(std::string_view bytes) {
  if (!writable_) return;
  waiting_ += bytes;
  writable_->set_active(true);
}

void PipeWriter::close() {
  writable_.reset();
  pipe_.reset();
}

void PipeWriter::flush() {
  const ssize_t written = ::write(pipe_.get(), waiting_.data(), waiting_.size());
  if (written < 0 && errno != EAGAIN) return close();
  if (written > 0) waiting_.erase(0, written);
  if (!waiting_.empty() || !writable_) return;
  writable_->set_active(false);
  on_taken_();
}

}  // namespace upmi::io
