#include "server/output/output_relay.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <cstring>

#include "libupmi/base/text.hpp"
#include "server/io/pipe.hpp"

namespace upmi::output {
namespace {

constexpr std::size_t default_pipe_size = std::size_t{64} << 10;
constexpr std::size_t large_pipe_size = std::size_t{256} << 10;
// Labels can multiply what was read.
constexpr std::size_t labelled_read_size = std::size_t{32} << 10;
// Pipe buffers count against a limit for each user, so only a few are enlarged.
constexpr std::size_t most_sources_to_enlarge = 32;
// More than a pseudo-terminal holds, which is more than it will admit to.
constexpr std::size_t terminal_capacity = std::size_t{128} << 10;
// How long an unfinished line waits for its end before it is passed on without one.
constexpr std::chrono::milliseconds eager_pause{50};
constexpr std::chrono::milliseconds log_pause{1000};
constexpr std::size_t stdio_block = 4096;

// A progress bar overwrites its line, so each redraw needs the label again.
void append_with_labels(std::string& out, std::string_view line, std::string_view label) {
  for (std::size_t end = 0; (end = line.find('\r')) != std::string_view::npos;) {
    out += line.substr(0, end + 1);
    line.remove_prefix(end + 1);
    if (!line.empty() && line.front() != '\n' && line.front() != '\r') out += label;
  }
  out += line;
}

// The most that can be read without waiting.
std::size_t bytes_held_by(const Descriptor& pipe) {
  int held = 0;
  if (!pipe || ioctl(pipe.get(), FIONREAD, &held) != 0) return 0;
  return isatty(pipe.get()) != 0 ? terminal_capacity : held;
}

}  // namespace

OutputRelay::OutputRelay(io::Loop& loop, Sink& sink, Writer& files, Stream stream, Style style,
                         std::function<void()> on_closed)
    : sink_(sink),
      files_(files),
      stream_(stream),
      style_(std::move(style)),
      on_closed_(std::move(on_closed)),
      read_size_(style_.label.empty() ? sizeof(Buffer::bytes) : labelled_read_size),
      watched_(loop,
               [this] {
                 read_ready();
                 if (open_ == 0) on_closed_();
               }),
      pause_(loop, [this] { show_unfinished_lines(); }) {
  if (stream == Stream::err) style_.facts.stream = "stderr";
}

void OutputRelay::add(const RankId& rank, Descriptor pipe, std::shared_ptr<OutputFile> file) {
  if (!pipe) return;
  has_files_ |= file != nullptr;
  if (closed_.empty()) {
    closed_.push_back(sources_.size());
    sources_.emplace_back();
  }
  watched_.add(pipe.get(), static_cast<std::uint32_t>(closed_.back()));
  sources_[closed_.back()] = {rank, Author::of_rank(added_++), std::move(pipe), std::move(file)};
  closed_.pop_back();
  ++open_;
}

void OutputRelay::print(const RankId& rank, std::string_view text) {
  Source source{rank, Author::of_rank(added_++)};
  bytes_read_ += text.size();
  emit(source, concat(text, text.ends_with('\n') ? "" : "\n"));
}

std::map<std::string, RankId> OutputRelay::open_pipes() const {
  std::map<std::string, RankId> pipes;
  for (const Source& source : sources_) {
    pollfd state{source.pipe.get(), 0, 0};
    if (source.pipe && poll(&state, 1, 0) == 0)
      pipes.emplace(io::Pipe::name_of_writer(source.pipe), source.rank);
  }
  return pipes;
}

void OutputRelay::resume() { watched_.set_active(!finishing_ && !is_held_back()); }

void OutputRelay::read_ready() {
  // Small rounds bound what is read past the sink's mark, and let no rank crowd out another.
  constexpr int rounds = 16;
  epoll_event room[4];
  for (int round = 0; round < rounds && !is_held_back(); ++round) {
    const auto ready = watched_.ready(room);
    for (const epoll_event& event : ready) {
      Source& source = sources_[event.data.u32];
      // A terminal may report its hang-up before it admits to the last bytes, so always read.
      if (read_from(source, read_size_) > 0) continue;
      watched_.remove(source.pipe.get());
      closed_.push_back(event.data.u32);
      close(source);
    }
    if (ready.size() < std::size(room)) break;
  }
  resume();
}

std::size_t OutputRelay::read_from(Source& source, std::size_t limit) {
  if (!buffer_) buffer_ = std::make_unique_for_overwrite<Buffer>();
  const ssize_t result = read(source.pipe.get(), buffer_->bytes, std::min(limit, read_size_));
  const std::size_t size = result > 0 ? result : 0;
  if (size >= default_pipe_size && sources_.size() <= most_sources_to_enlarge && !source.enlarged) {
    source.enlarged = true;
    fcntl(source.pipe.get(), F_SETPIPE_SZ, static_cast<int>(large_pipe_size));
  }
  bytes_read_ += size;
  source.bytes_read += size;
  const std::string_view bytes(buffer_->bytes, size);
  if (style_.keeps_tails && size > 0) tails_[source.rank].add(bytes);
  if (source.file && source.file->is_verbatim && source.file->error == 0) {
    write(source, bytes);
  } else {
    take(source, bytes);
  }
  return size;
}

void OutputRelay::take(Source& source, std::string_view bytes) {
  if (const void* last = memrchr(bytes.data(), '\n', bytes.size())) {
    std::string_view lines = bytes.substr(0, static_cast<const char*>(last) + 1 - bytes.data());
    bytes.remove_prefix(lines.size());
    if (!source.unfinished.empty()) {
      const std::size_t first_line = lines.find('\n') + 1;
      source.unfinished += lines.substr(0, first_line);
      lines.remove_prefix(first_line);
      emit_unfinished(source);
    }
    emit(source, lines);
  }
  if (bytes.empty()) return;
  // A long line that keeps coming in large pieces is no prompt, however long it takes.
  const bool is_bulk = !is_eager() && bytes.size() >= stdio_block / 4;
  if (source.unfinished.empty() || is_bulk) source.unfinished_since = io::monotonic_now();
  if (!pause_.running()) pause_.start(eager_pause);
  source.unfinished += bytes;
  if (source.unfinished.size() > longest_line) emit_unfinished(source);
}

void OutputRelay::emit(Source& source, std::string_view bytes) {
  if (bytes.empty()) return;
  const bool continues = source.mid_line;
  source.mid_line = !bytes.ends_with('\n');
  if (style_.label.empty()) return write(source, bytes);

  const std::string label = expand(style_.label, source.rank, style_.facts);
  labelled_.clear();
  for (bool first = true; !bytes.empty(); first = false) {
    const std::size_t length = std::min(bytes.find('\n'), bytes.size() - 1) + 1;
    if (!first || !continues) labelled_ += label;
    append_with_labels(labelled_, bytes.substr(0, length), label);
    bytes.remove_prefix(length);
  }
  write(source, labelled_);
}

void OutputRelay::write(Source& source, std::string_view bytes) {
  if (!source.file || style_.files_are_copies) sink_.write(stream_, source.author, bytes);
  if (source.file) files_.write(source.file, source.author, bytes);
}

void OutputRelay::emit_unfinished(Source& source) {
  emit(source, std::exchange(source.unfinished, {}));
}

void OutputRelay::close(Source& source) {
  // The next label has to start a line.
  if (!style_.label.empty() && (source.mid_line || !source.unfinished.empty()))
    source.unfinished += '\n';
  emit_unfinished(source);
  if (source.pipe) --open_;
  source.pipe.reset();
  if (source.file) files_.release(std::move(source.file));
}

// stdio writes a full buffer wherever the line stands. That is no prompt, and the rest will follow.
bool OutputRelay::shows_unfinished(const Source& source) const {
  return is_eager() || source.bytes_read % stdio_block != 0;
}

void OutputRelay::show_unfinished_lines() {
  const Duration now = io::monotonic_now();
  for (Source& source : sources_) {
    if (source.unfinished.empty() || !shows_unfinished(source)) continue;
    const Duration pause = is_eager() ? eager_pause : log_pause;
    // The rest of the line may be in the pipe, which is not read meanwhile.
    pollfd rest{source.pipe.get(), POLLIN, 0};
    if (is_held_back() && poll(&rest, 1, 0) > 0) source.unfinished_since = now;
    if (now - source.unfinished_since >= pause && !is_held_back()) {
      emit_unfinished(source);
    } else if (!pause_.running()) {
      pause_.start(eager_pause);
    }
  }
}

Tail OutputRelay::tail_of(const RankId& rank) {
  for (Source& source : sources_) {
    if (source.rank != rank) continue;
    for (std::size_t left = bytes_held_by(source.pipe); left > 0;) {
      const std::size_t size = read_from(source, left);
      left = size == 0 ? 0 : left - size;
    }
  }
  return tails_[rank];
}

void OutputRelay::forget_tails(int nspace) {
  std::erase_if(tails_, [&](const auto& each) { return each.first.nspace == nspace; });
}

bool OutputRelay::finish() {
  if (!finishing_) {
    finishing_ = true;
    watched_.set_active(false);
    pause_.stop();
    for (Source& source : sources_) source.left_at_finish = bytes_held_by(source.pipe);
  }
  for (; finished_ < sources_.size(); ++finished_) {
    Source& source = sources_[finished_];
    while (source.left_at_finish > 0) {
      if (is_held_back()) return false;
      const std::size_t size = read_from(source, source.left_at_finish);
      source.left_at_finish = size == 0 ? 0 : source.left_at_finish - size;
    }
    close(source);
  }
  return true;
}

}  // namespace upmi::output
