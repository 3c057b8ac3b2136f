#include "server/output/console.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <set>
#include <span>

#include "libupmi/base/system.hpp"
#include "libupmi/base/text.hpp"
#include "server/output/pattern.hpp"

namespace upmi::output {
namespace {

constexpr Duration least_patience = std::chrono::seconds{2};

constexpr std::string_view bold_red = "\033[1;31m";
constexpr std::string_view plain_colour = "\033[0m";

bool shows_colour(int fd) {
  return isatty(fd) != 0 && environment_variable("NO_COLOR").value_or("").empty() &&
         environment_variable("TERM") != "dumb";
}

// Returns the earlier one, if `fd` leads to the same file.
std::shared_ptr<OutputFile> file_for(int fd, std::string name, Descriptor owner,
                                     std::span<const std::shared_ptr<OutputFile>> earlier) {
  for (const auto& file : earlier) {
    if (same_file(file->fd, fd)) return file;
  }
  auto file = std::make_shared<OutputFile>();
  file->fd = fd;
  file->name = std::move(name);
  file->owner = std::move(owner);
  return file;
}

}  // namespace

struct Console::Destination {
  Destination(std::shared_ptr<OutputFile> target, std::shared_ptr<const Descriptor> button)
      : file(std::move(target)), line(isatty(file->fd) != 0), writer(std::move(button)) {}

  std::shared_ptr<OutputFile> file;
  OpenLine line;
  Writer writer;
};

Console::Console(io::Loop& loop, std::function<void()> on_change, const OutputOptions& options)
    : on_change_(std::move(on_change)),
      doorbell_(loop, [this] { check_refusals(); }),
      patience_(loop, [this] { check_progress(); }),
      opener_(loop) {
  Files files;
  files[0] = files[2] = file_for(STDOUT_FILENO, "standard output", {}, {});
  files[1] = files[3] = file_for(STDERR_FILENO, "standard error", {}, std::span(files).first(1));
  use(files);

  const std::array paths{file_of_whole_job(options.out_file), file_of_whole_job(options.err_file)};
  is_opening_ = paths[0] || paths[1];
  if (!is_opening_) return;
  const auto open_files = [inherited = files, paths] {
    Files opened = inherited;
    for (std::size_t i = 0; i < paths.size(); ++i) {
      const std::optional<std::string>& path = paths[i];
      if (!path) continue;
      Descriptor owner = open_for_output(AT_FDCWD, *path, O_TRUNC);
      const int fd = owner.get();
      if (!owner) throw SystemError("create " + quote(*path));
      opened[2 + i] = file_for(fd, quote(*path), std::move(owner), opened);
    }
    return opened;
  };
  opener_.run(open_files, [this](std::future<Files> opened) {
    std::optional<Cause> failure;
    try {
      use(opened.get());
    } catch (const SystemError& error) {
      failure = Cause{CauseKind::not_started, 1, error.what()};
    }
    finish_opening(std::move(failure));
  });
}

Console::~Console() = default;

void Console::use(const Files& files) {
  for (std::size_t i = 0; i < files.size(); ++i) {
    const auto known = std::ranges::find_if(
        destinations_, [&](const auto& each) { return each && each->file == files[i]; });
    destinations_[i] = known != destinations_.end()
                           ? *known
                           : std::make_shared<Destination>(files[i], doorbell_.button());
  }
}

// After a failure the ranks' output goes to the launcher's own streams.
void Console::finish_opening(std::optional<Cause> failure) {
  is_opening_ = false;
  if (!loss_) loss_ = std::move(failure);
  for (const auto& [stream, author, bytes] : std::exchange(early_writes_, {}))
    write(stream, author, bytes);
  on_change_();
}

void Console::write(Stream stream, Author author, std::string_view bytes) {
  last_write_ = io::monotonic_now();
  const bool is_own = author == Author::upmi();
  if (is_opening_ && !is_own) return early_writes_.push_back({stream, author, std::string(bytes)});
  Destination& to = is_own ? *destinations_[index_of(stream)] : for_ranks(stream);
  // The writer need not tell the ranks apart, and can then join their lines into one write.
  const Author kind = is_own ? author : Author::of_rank(0);
  to.writer.write(to.file, kind, to.line.separator_for(author, bytes));
  to.writer.write(to.file, kind, bytes);
}

bool Console::full(Stream stream) const {
  return is_opening_ || destinations_[index_of(stream)]->writer.full() ||
         for_ranks(stream).writer.full();
}

void Console::say(std::string_view text) {
  write(Stream::err, Author::upmi(), concat("upmi: ", text, '\n'));
}

// The colour encloses the whole line, so a search for its words finds them as in a file.
void Console::say_failure(std::string_view text) {
  if (!shows_colour(STDERR_FILENO)) return say(text);
  write(Stream::err, Author::upmi(), concat(bold_red, "upmi: ", text, plain_colour, '\n'));
}

void Console::disown_open_lines() {
  for (const auto& destination : destinations_) destination->line.disown();
}

bool Console::flushed(Stream stream) const {
  return destinations_[index_of(stream)]->writer.flushed() && for_ranks(stream).writer.flushed();
}

void Console::check_refusals() {
  for (const auto& destination : destinations_) {
    if (destination->writer.take_refusals().empty()) continue;
    destination->writer.give_up();
    if (loss_) continue;
    const int error = destination->file->error;
    const std::string text = SystemError("write " + destination->file->name, error).what();
    loss_ = error == EPIPE ? Cause{CauseKind::output_closed, signal_status_base + SIGPIPE, text}
                           : Cause{CauseKind::launcher_failed, 1, text};
  }
  on_change_();
}

void Console::limit_patience(Cause why, Duration limit) {
  limit = std::max(limit, least_patience);
  if (impatience_ && limit >= limit_) return;
  limit_ = limit;
  impatience_ = std::move(why);
  for (const auto& destination : destinations_) destination->writer.has_stalled();
  patience_.start(limit_);
}

void Console::check_progress() {
  // Each writer is asked only once, although it may serve several streams.
  for (const auto& destination : std::set(destinations_.begin(), destinations_.end())) {
    if (!destination->writer.has_stalled()) continue;
    destination->writer.give_up();
    if (!loss_) loss_ = impatience_;
  }
  patience_.start(limit_);
  if (is_opening_) return finish_opening(impatience_);
  on_change_();
}

}  // namespace upmi::output
