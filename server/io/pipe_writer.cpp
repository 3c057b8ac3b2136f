#include "server/io/pipe_writer.hpp"

#include <unistd.h>

namespace upmi::io {

PipeWriter::PipeWriter(Loop& loop, Descriptor pipe, std::function<void(std::uint64_t)> on_taken)
    : pipe_(std::move(pipe)), on_taken_(std::move(on_taken)) {
  writable_.emplace(
      loop, pipe_.get(), [this] { flush(); }, UV_WRITABLE);
  writable_->set_active(false);
}

void PipeWriter::write(Piece piece) {
  if (!writable_) return;
  waiting_.push_back(std::move(piece));
  writable_->set_active(true);
}

void PipeWriter::close() {
  waiting_.clear();
  writable_.reset();
  pipe_.reset();
}

void PipeWriter::flush() {
  const std::string_view rest = std::string_view(*waiting_.front()).substr(offset_);
  const ssize_t written = ::write(pipe_.get(), rest.data(), rest.size());
  if (rest.empty() || (written < 0 && errno != EAGAIN)) return close();
  if (written > 0) offset_ += written;
  if (written < std::ssize(rest)) return;
  waiting_.pop_front();
  offset_ = 0;
  if (writable_) writable_->set_active(!waiting_.empty());
  on_taken_(++taken_);
}

}  // namespace upmi::io
