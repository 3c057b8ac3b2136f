#include "server/supervisor/rank_streams.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "libupmi/base/text.hpp"
#include "server/io/pipe.hpp"
#include "server/job/named_files.hpp"

namespace upmi::supervisor {
namespace {

using output::Stream;

// A host has few terminals, and logins need some.
constexpr int most_terminals = 1024;

// Returns the error, if the last one is not there now.
int make_directories(const std::string& path) {
  for (std::size_t slash = 0; slash != std::string::npos;) {
    slash = path.find('/', slash + 1);
    errno = 0;
    mkdir(path.substr(0, slash).c_str(), 0777);
  }
  return errno == EEXIST ? 0 : errno;
}

void make_output_directory(const std::string& path) {
  const int creation_error = make_directories(path);
  if (access(concat(path, "/.").c_str(), W_OK | X_OK) == 0) return;
  const int error = errno == ENOENT && creation_error != 0 ? creation_error : errno;
  throw UsageError(concat(SystemError("write to the directory " + quote(path), error).what(),
                          "; give --output-dir another"));
}

bool is_pipe(const std::string& path) {
  struct stat status {};
  return stat(path.c_str(), &status) == 0 && (S_ISFIFO(status.st_mode) || S_ISSOCK(status.st_mode));
}

}  // namespace

RankStreams::RankStreams(const Job& job, int host, output::PatternFacts facts)
    : merged_(job.spec.output.merged),
      no_terminals_(job.spec.output.no_terminals),
      direct_(!job.spec.output.directory.empty()),
      is_restart_(job.restart_count > 0),
      facts_(std::move(facts)) {
  const OutputOptions& options = job.spec.output;
  auto& [out, err] = terminals_;
  if (!direct_ && (options.out_file.empty() || options.files_are_copies)) out = job.out_terminal;
  if (job.placement.count_on(host) <= most_terminals / 2 &&
      (options.err_file.empty() || options.files_are_copies)) {
    err = job.err_terminal;
  }
  if (no_terminals_) terminals_ = {};

  patterns_ = {options.out_file, options.err_file};
  for (std::string& pattern : patterns_) {
    if (output::file_of_whole_job(pattern)) pattern.clear();
  }
  if (direct_) {
    make_output_directory(options.directory);
    const std::string stem = output::as_pattern(options.directory) + "/%r";
    patterns_ = {stem + ".out", stem + ".err"};
  }
  if (merged_) patterns_[index_of(Stream::err)].clear();

  for (const std::string& pattern : patterns_) {
    if (pattern.empty()) continue;
    for (const int rank : job.placement.ranks_on(host)) {
      require_not_named(job.spec, output::expand(pattern, {0, rank}, facts_), "the output");
    }
  }
}

std::optional<std::string> RankStreams::prepare(const RankId& rank) {
  for (const Stream stream : output::streams) {
    const std::string& pattern = patterns_[index_of(stream)];
    if (pattern.empty() || files_.contains({rank, stream})) continue;
    std::string path = output::expand(pattern, rank, facts_);
    const std::size_t slash = path.rfind('/');
    if (!direct_ && slash != std::string::npos) make_directories(path.substr(0, slash));
    const bool first = output::has_code(pattern, "rR") || shared_files_.insert(path).second;
    const int flags = is_restart_ ? O_APPEND : (first ? O_TRUNC : 0) | (direct_ ? 0 : O_APPEND);
    Descriptor file = open_for_output(AT_FDCWD, path, flags);
    const int error = errno;
    // One thread writes all these files, so one pipe's reader could hold up all others.
    if (!direct_ && is_pipe(path)) {
      throw UsageError(concat(quote(path), " is a pipe; for those, use --output-dir"));
    }
    if (!file && error == EAGAIN) return path;
    if (!file) {
      throw StartError(1, concat("cannot start ", describe(rank), ": ",
                                 SystemError("create " + quote(path), error).what()));
    }
    const auto& prepared = files_[{rank, stream}] = std::make_shared<output::OutputFile>();
    prepared->fd = file.get();
    prepared->name = quote(path);
    prepared->owner = std::move(file);
    prepared->is_for_one_rank = true;
    prepared->stream = stream;
    prepared->is_verbatim = direct_;
  }
  return std::nullopt;
}

std::array<Descriptor, 2> RankStreams::open(const RankId& rank, bool wants_terminal,
                                            std::array<StreamEnd, 2>& our_ends) {
  Descriptor out = open_one(rank, Stream::out, wants_terminal && !no_terminals_, our_ends[0]);
  Descriptor err =
      merged_ ? Descriptor(check(fcntl(out.get(), F_DUPFD_CLOEXEC, 0), "merge the streams"))
              : open_one(rank, Stream::err, false, our_ends[1]);
  return {std::move(out), std::move(err)};
}

Descriptor RankStreams::open_one(const RankId& rank, Stream stream, bool wants_terminal,
                                 StreamEnd& our_end) {
  if (const auto prepared = files_.find({rank, stream}); prepared != files_.end()) {
    std::shared_ptr<output::OutputFile> file = std::move(prepared->second);
    const std::string path = output::expand(patterns_[index_of(stream)], rank, facts_);
    if (direct_ && (!wants_terminal || is_pipe(path))) {
      our_end.direct = std::make_shared<DirectFile>(file->owner);
      return std::move(file->owner);
    }
    our_end.file = std::move(file);
  }
  std::optional<Terminal> terminal = terminals_[index_of(stream)];
  if (!terminal && wants_terminal) terminal.emplace();
  if (terminal && rank.nspace == 0 && ++terminals_opened_ > most_terminals) terminal.reset();
  io::Pipe pipe = terminal
                      ? io::Pipe::open_terminal({static_cast<unsigned short>(terminal->rows),
                                                 static_cast<unsigned short>(terminal->columns)})
                      : io::Pipe::open();
  our_end.pipe = std::move(pipe.reader);
  return std::move(pipe.writer);
}

void RankStreams::forget_opened() {
  std::erase_if(files_, [](const auto& each) { return !each.second; });
}

}  // namespace upmi::supervisor
