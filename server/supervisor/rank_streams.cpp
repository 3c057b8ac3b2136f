#include "server/supervisor/rank_streams.hpp"

#include <sys/stat.h>

#include "libupmi/base/text.hpp"
#include "server/io/pipe.hpp"
#include "server/mpi/variables.hpp"

namespace upmi::supervisor {
namespace {

using output::Stream;

// A host has few terminals, and logins need some.
constexpr int most_terminals = 1024;

Descriptor make_output_directory(const std::string& path) {
  for (std::size_t slash = 0; slash != std::string::npos;) {
    slash = path.find('/', slash + 1);
    mkdir(path.substr(0, slash).c_str(), 0777);
  }
  const int creation_error = errno == EEXIST ? 0 : errno;
  Descriptor directory(open(path.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC));
  if (!directory || access(path.c_str(), W_OK | X_OK) != 0) {
    const int error = errno == ENOENT && creation_error != 0 ? creation_error : errno;
    throw StartError(usage_status,
                     concat(SystemError("write to the directory " + quote(path), error).what(),
                            "; give --output-dir another"));
  }
  return directory;
}

std::string file_name(const RankId& rank, Stream stream) {
  return concat(rank.nspace == 0 ? "" : concat('s', rank.nspace, '.'), rank.rank,
                stream == Stream::out ? ".out" : ".err");
}

}  // namespace

// On a terminal stdio writes line by line, and so loses nothing in a crash.
RankStreams::RankStreams(const Job& job, int ranks) : path_(job.spec.output_directory) {
  if (!path_.empty()) directory_ = make_output_directory(path_);
  auto& [out, err] = terminals_;
  if (ranks <= most_terminals) out = job.out_terminal;
  if (ranks <= most_terminals && !out && mpi::wants_terminals(job)) out.emplace();
  if (ranks <= most_terminals / 2) err = job.err_terminal;
}

std::optional<std::string> RankStreams::prepare(const RankId& rank) {
  if (!directory_) return std::nullopt;
  for (const Stream stream : output::streams) {
    const std::string name = file_name(rank, stream);
    if (files_.contains(name)) continue;
    Descriptor file = open_for_output(directory_.get(), name, O_TRUNC);
    const int error = errno;
    const std::string path = concat(path_, '/', name);
    if (!file && error == EAGAIN) return path;
    if (!file) {
      throw StartError(1, concat("cannot start ", describe(rank), ": ",
                                 SystemError("create " + quote(path), error).what()));
    }
    files_.emplace(name, std::move(file));
  }
  return std::nullopt;
}

Descriptor RankStreams::open(const RankId& rank, Stream stream, Descriptor& our_end) {
  if (directory_) return std::move(files_.at(file_name(rank, stream)));
  const std::optional<Terminal>& terminal = terminals_[index_of(stream)];
  io::Pipe pipe = terminal
                      ? io::Pipe::open_terminal({static_cast<unsigned short>(terminal->rows),
                                                 static_cast<unsigned short>(terminal->columns)})
                      : io::Pipe::open();
  our_end = std::move(pipe.reader);
  return std::move(pipe.writer);
}

void RankStreams::forget_opened() {
  std::erase_if(files_, [](const auto& each) { return !each.second; });
}

}  // namespace upmi::supervisor
