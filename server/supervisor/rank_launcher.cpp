#include "server/supervisor/rank_launcher.hpp"

#include <sys/socket.h>
#include <sys/stat.h>

#include <algorithm>
#include <climits>
#include <csignal>

#include "libupmi/base/text.hpp"
#include "server/bind/bind.hpp"
#include "server/io/pipe.hpp"
#include "server/process/descriptor_limit.hpp"

namespace upmi::supervisor {
namespace {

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

std::vector<unsigned long> mask_of(const std::vector<int>& cpus) {
  constexpr std::size_t bits = sizeof(unsigned long) * CHAR_BIT;
  std::vector<unsigned long> mask;
  for (const std::size_t cpu : cpus) {
    mask.resize(std::max(mask.size(), cpu / bits + 1));
    mask[cpu / bits] |= 1UL << cpu % bits;
  }
  return mask;
}

// Returns the rank's end.
Descriptor open_socket(Descriptor& our_end) {
  int ends[2];
  check(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends), "create a PMI socket");
  our_end.reset(ends[0]);
  const int on = 1;
  setsockopt(ends[0], SOL_SOCKET, SO_PASSCRED, &on, sizeof on);
  return Descriptor(ends[1]);
}

std::string_view advice_for(int error) {
  if (error == EAGAIN) return "; raise the limit on processes (ulimit -u) or start fewer ranks";
  if (error == EMFILE || error == ENFILE) {
    return "; raise the limit on file descriptors (ulimit -n) or start fewer ranks";
  }
  return "";
}

}  // namespace

RankLauncher::RankLauncher(const Job& job, int host, Descriptor input)
    : spec_(job.spec),
      offers_pmi_(offers_pmi(job.spec.pmi)),
      gives_terminals_(mpi::wants_terminals(job, host)),
      input_(std::move(input)),
      pool_(process::ClonePool::size_for(job.placement.count_on(host))) {
  const int ranks = job.placement.count_on(host);
  const bool with_pmix = offers_pmix(spec_.pmi);
  // The socket, a pidfd if the rank has a wrapper, two pipes, and libpmix's connection.
  const int each =
      (offers_pmi_ ? 2 : 0) + (spec_.output_directory.empty() ? 2 : 0) + (with_pmix ? 1 : 0);
  constexpr int besides = 32;
  process::reserve_descriptors(std::int64_t{each} * ranks + besides, concat(ranks, " ranks"));

  if (!spec_.output_directory.empty()) {
    output_directory_ = make_output_directory(spec_.output_directory);
  }
  if (spec_.binding != Binding::none) {
    for (const auto& cpus : bind::cpus_by_local_rank(spec_.binding, ranks)) {
      cpu_masks_.push_back(mask_of(cpus));
    }
  }
  if (with_pmix) {
    pmix_ = pmix::start_server(job, host);
    std::signal(SIGPIPE, SIG_DFL);  // Ranks would inherit it, had libpmix ignored it.
  }
  environment_.emplace(job, host, pmix_.get());
}

void RankLauncher::start(const LocalNamespace& local, std::span<StartedRank> batch) {
  for (StartedRank& started : batch) {
    const RankPlace place{started.rank.rank, local.size, started.id - local.first,
                          local.local_size};
    started.own_variables = environment_.value().own_variables(
        place, started.rank.nspace != 0, local.commands[started.appnum]->environment);
  }
  std::atomic<bool> failed = false;
  pool_.run(static_cast<int>(batch.size()), [&](process::ProcessCloner& cloner, int index) {
    if (failed) return;
    StartedRank& started = batch[index];
    try {
      start_one(cloner, local, started);
    } catch (const process::ExecError& error) {
      started.error = local.commands[started.appnum]->exec_failure(error.number);
    } catch (const SystemError& error) {
      started.error = {1, concat("cannot start ", describe(started.rank), ": ", error.what(),
                                 advice_for(error.number))};
    } catch (const std::bad_alloc&) {
      started.error = {1, "out of memory"};
    }
    if (started.error) failed = true;
  });
  for (const StartedRank& started : batch) {
    if (started.rank.nspace == 0 && started.rank.rank == spec_.stdin_rank) input_.reset();
  }
}

// Returns the rank's end.
Descriptor RankLauncher::open_output(const RankId& rank, output::Stream stream,
                                     Descriptor& our_end) const {
  if (!output_directory_) {
    io::Pipe pipe = gives_terminals_ && stream == output::Stream::out ? io::Pipe::open_terminal()
                                                                      : io::Pipe::open();
    our_end = std::move(pipe.reader);
    return std::move(pipe.writer);
  }
  const char* suffix = stream == output::Stream::out ? ".out" : ".err";
  const std::string name =
      concat(rank.nspace == 0 ? "" : concat('s', rank.nspace, '.'), rank.rank, suffix);
  const int flags = O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC;
  const std::string action = "create " + quote(concat(spec_.output_directory, '/', name));
  return Descriptor(check(openat(output_directory_.get(), name.c_str(), flags, 0666), action));
}

void RankLauncher::start_one(process::ProcessCloner& cloner, const LocalNamespace& local,
                             StartedRank& started) const {
  const process::Command& command = *local.commands[started.appnum];
  const std::vector<const char*> argv = process::pointers_to(command.argv);
  const std::vector<const char*> environment =
      process::pointers_to(started.own_variables, command.environment);

  const bool launched = started.rank.nspace == 0;
  const Descriptor out = open_output(started.rank, output::Stream::out, started.out);
  const Descriptor err = open_output(started.rank, output::Stream::err, started.err);
  const Descriptor socket = offers_pmi_ ? open_socket(started.socket) : Descriptor();
  const int input = launched && started.rank.rank == spec_.stdin_rank ? input_.get() : -1;

  process::ChildSetup setup{command.path.c_str(), argv.data(), environment.data()};
  if (!command.directory.empty()) setup.directory = command.directory.c_str();
  setup.descriptors = {input, out.get(), err.get(), socket.get()};
  if (launched && !cpu_masks_.empty()) setup.cpu_mask = cpu_masks_[started.id];
  setup.descriptor_limit = process::raise_descriptor_limit();
  started.pid = cloner.start(setup);
}

}  // namespace upmi::supervisor
