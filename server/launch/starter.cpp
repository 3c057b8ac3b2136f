#include "server/launch/starter.hpp"

#include <sys/socket.h>
#include <sys/stat.h>

#include <algorithm>
#include <climits>
#include <csignal>

#include "libupmi/base/text.hpp"
#include "server/bind/bind.hpp"
#include "server/launch/descriptor_limit.hpp"
#include "server/launch/pipe.hpp"

namespace upmi::launch {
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

// Open MPI leaves it to a terminal to make stdio write line by line. Without one, a job would show
// no progress, and lose its output when killed. A host has few, which logins need too.
bool needs_terminals(const Job& job, int host) {
  constexpr int most_terminals = 1024;
  return job.spec.pmi == PmiOffer::pmix && job.placement.count_on(host) <= most_terminals;
}

std::string_view advice_for(int error) {
  if (error == EAGAIN) return "; raise the limit on processes (ulimit -u) or start fewer ranks";
  if (error == EMFILE || error == ENFILE) {
    return "; raise the limit on file descriptors (ulimit -n) or start fewer ranks";
  }
  return "";
}

}  // namespace

Starter::Starter(const Job& job, int host, Descriptor input)
    : spec_(job.spec),
      offers_wire_(offers_wire(job.spec.pmi)),
      gives_terminals_(needs_terminals(job, host)),
      input_(std::move(input)),
      crew_(Crew::size_for(job.placement.count_on(host))) {
  const int ranks = job.placement.count_on(host);
  const bool with_pmix = offers_pmix(spec_.pmi);
  // The socket, a pidfd if the rank has a wrapper, two pipes, and libpmix's connection.
  const int each =
      (offers_wire_ ? 2 : 0) + (spec_.output_directory.empty() ? 2 : 0) + (with_pmix ? 1 : 0);
  constexpr int besides = 32;
  reserve_descriptors(std::int64_t{each} * ranks + besides, concat(ranks, " ranks"));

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
}

Environment Starter::variables_of(const Cohort& cohort, const Birth& birth) const {
  const bool spawned = birth.rank.group != 0;
  Environment variables = pmix_ && !spawned ? pmix_->environment(birth.rank.rank) : Environment{};
  const auto add = [&](std::string_view name, int value) {
    variables.push_back(concat(name, '=', value));
  };
  add("UPMI_RANK", birth.rank.rank);
  add("UPMI_SIZE", cohort.size);
  add("UPMI_LOCAL_RANK", birth.id - cohort.first);
  add("UPMI_LOCAL_SIZE", cohort.local_size);
  add("MPI_LOCALRANKID", birth.id - cohort.first);
  add("MPI_LOCALNRANKS", cohort.local_size);
  if (spec_.pmi == PmiOffer::pmi && cohort.size > 1) variables.emplace_back(pmix::refusal_variable);
  if (offers_wire_) {
    add("PMI_RANK", birth.rank.rank);
    add("PMI_SIZE", cohort.size);
    add("PMI_FD", pmi_descriptor);
    if (spawned) add("PMI_SPAWNED", 1);
    // MPICH 5 would wait for its host's ranks in shared memory, where we cannot see it.
    constexpr std::string_view skip_barrier = "MPIR_CVAR_INIT_SKIP_PMI_BARRIER";
    if (!look_up(cohort.commands[birth.appnum]->environment, skip_barrier)) add(skip_barrier, 0);
  }
  return variables;
}

void Starter::start(const Cohort& cohort, std::span<Birth> births) {
  for (Birth& birth : births) birth.own_variables = variables_of(cohort, birth);
  std::atomic<bool> failed = false;
  crew_.run(static_cast<int>(births.size()), [&](Spawner& spawner, int index) {
    if (failed) return;
    Birth& birth = births[index];
    try {
      start_one(spawner, cohort, birth);
    } catch (const ExecError& error) {
      birth.error = cohort.commands[birth.appnum]->exec_failure(error.number);
    } catch (const SystemError& error) {
      birth.error = {1, concat("cannot start ", describe(birth.rank), ": ", error.what(),
                               advice_for(error.number))};
    } catch (const std::bad_alloc&) {
      birth.error = {1, "out of memory"};
    }
    if (birth.error) failed = true;
  });
  for (const Birth& birth : births) {
    if (birth.rank.group == 0 && birth.rank.rank == spec_.stdin_rank) input_.reset();
  }
}

// Returns the rank's end.
Descriptor Starter::open_output(const RankId& rank, Stream stream, Descriptor& our_end) const {
  if (!output_directory_) {
    Pipe pipe = gives_terminals_ && stream == Stream::out ? Pipe::open_terminal() : Pipe::open();
    our_end = std::move(pipe.reader);
    return std::move(pipe.writer);
  }
  const char* suffix = stream == Stream::out ? ".out" : ".err";
  const std::string name =
      concat(rank.group == 0 ? "" : concat('s', rank.group, '.'), rank.rank, suffix);
  const int flags = O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC;
  const std::string action = "create " + quote(concat(spec_.output_directory, '/', name));
  return Descriptor(check(openat(output_directory_.get(), name.c_str(), flags, 0666), action));
}

void Starter::start_one(Spawner& spawner, const Cohort& cohort, Birth& birth) const {
  const Command& command = *cohort.commands[birth.appnum];
  const std::vector<const char*> argv = pointers_to(command.argv);
  std::vector<const char*> environment = pointers_to(birth.own_variables);
  environment.pop_back();
  for (const std::string& entry : command.environment) {
    const std::string_view name(entry.data(), name_of(entry).size() + 1);
    const auto replaces = [&](const std::string& own) { return own.starts_with(name); };
    if (std::none_of(birth.own_variables.begin(), birth.own_variables.end(), replaces)) {
      environment.push_back(entry.c_str());
    }
  }
  environment.push_back(nullptr);

  const bool launched = birth.rank.group == 0;
  const Descriptor out = open_output(birth.rank, Stream::out, birth.out);
  const Descriptor err = open_output(birth.rank, Stream::err, birth.err);
  const Descriptor socket = offers_wire_ ? open_socket(birth.socket) : Descriptor();
  const int input = launched && birth.rank.rank == spec_.stdin_rank ? input_.get() : -1;

  ChildSetup setup{command.path.c_str(), argv.data(), environment.data()};
  if (!command.directory.empty()) setup.directory = command.directory.c_str();
  setup.descriptors = {input, out.get(), err.get(), socket.get()};
  if (launched && !cpu_masks_.empty()) setup.cpu_mask = cpu_masks_[birth.id];
  setup.descriptor_limit = raise_descriptor_limit();
  birth.pid = spawner.spawn(setup);
}

}  // namespace upmi::launch
