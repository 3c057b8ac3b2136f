// upmi-pmix-server: libpmix's server, run for the gate. Its channel to the gate is descriptor 8.
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <filesystem>

#include "libupmi/base/errors.hpp"
#include "libupmi/base/overloaded.hpp"
#include "server/pmix/host/calls.hpp"
#include "server/pmix/host/info.hpp"
#include "server/pmix/host/job_info.hpp"
#include "server/process/cloner.hpp"

namespace upmi::pmix::host {
namespace {

std::optional<ToServer> next_message(Descriptor& attached) {
  const auto body = io::receive_frame(process::pmi_descriptor, UPMI_NO_DEADLINE, &attached);
  if (!body) return std::nullopt;
  auto message = decode<ToServer>(*body);
  const Setup* first = message ? std::get_if<Setup>(&*message) : nullptr;
  if (!message || (first != nullptr && first->release != UPMI_RELEASE)) {
    throw std::runtime_error("upmi-pmix-server is of another release; install upmi again");
  }
  return message;
}

void start_library() {
  check(mkdir(setup.directory.c_str(), 0700), "make the folder " + quote(setup.directory));
  InfoList options;
  options.add_text(PMIX_SERVER_TMPDIR, setup.directory);
  options.add_text(PMIX_SYSTEM_TMPDIR, setup.directory);
  options.add_text(PMIX_HOSTNAME, setup.host_names.at(setup.host));
  options.add_count(PMIX_NODEID, setup.host);
  // Finding the topology is slow, and each rank of Open MPI would do it again.
  options.add_flag(PMIX_SERVER_SHARE_TOPOLOGY, true);
  options.add_text(PMIX_SERVER_NSPACE, server_name(setup.job));
  options.add_rank(PMIX_SERVER_RANK, setup.host);
  // A later libpmix has a longer table, and copies all of it.
  struct {
    pmix_server_module_t known;
    void* later[64];
  } table{};
  serve_collectives(table.known);
  serve_names(table.known);
  serve_spawns(table.known);
  expect(PMIx_server_init(&table.known, options.data(), options.size()), "PMIx_server_init");
}

void obey(ToServer& message, Descriptor attached) {
  std::visit(Overloaded{
                 [](Setup& first) {
                   setup = std::move(first);
                   start_library();
                 },
                 [](AddNamespace& wanted) {
                   add_namespace(wanted);
                   tell_gate(Added{library_version()});
                 },
                 [](Initialised& ready) { blank_topology(ready.nspace); },
                 [](DropNamespace& finished) { drop_namespace(finished.nspace); },
                 [&](NewClient& /*client*/) {
                   if (!attached) throw SystemError("take a rank's connection", EMFILE);
                   hand_to_libpmix(std::move(attached));
                 },
                 [](Complete& end) { finish_call(end.call, end); },
                 [](Fetch& wanted) { fetch(wanted); },
                 [](AnnounceDeath& death) { announce_death(death.rank); },
                 [](Echo& echo) { tell_gate(echo); },
                 [](engine::Answer& answer) { finish_call(answer.ticket, answer); },
             },
             message);
}

int run() try {
  // A scheduler sends these to every process of the job, and the ranks may need PMIx to act on
  // them.
  for (const int signal :
       {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGXCPU, SIGPIPE}) {
    std::signal(signal, SIG_IGN);
  }
  Descriptor attached;
  while (auto message = next_message(attached)) obey(*message, std::move(attached));
  if (setup.directory.empty()) {
    std::fputs("upmi-pmix-server is a part of upmi, which runs it when it is needed\n", stderr);
    return usage_status;
  }
  drop_all_namespaces();
  std::error_code ignored;
  std::filesystem::remove_all(setup.directory, ignored);
  return 0;
} catch (const std::exception& error) {
  tell_gate(Failed{explain(error)});
  return 1;
}

}  // namespace
}  // namespace upmi::pmix::host

// libpmix's threads still run, and PMIx_server_finalize has nothing left to do for us.
int main() { _exit(upmi::pmix::host::run()); }
