#include "server/pmix/server.hpp"

#include <algorithm>
#include <csignal>
#include <stdexcept>

#include "server/io/pipe.hpp"
#include "server/pmix/installation.hpp"
#include "server/process/command.hpp"

namespace upmi::pmix {

Server::Server(const Context& context, std::uint32_t token, const std::optional<OwnLibrary>& own)
    : context_(context), token_(token) {
  const auto path = find_server_program();
  if (!path) throw std::runtime_error(why_no_server_program());
  const bool use_own = own && context.owner.can_serve(own->path);
  const process::Environment environment =
      server_environment(process::own_environment(), use_own ? &*own : nullptr);
  const std::vector<const char*> variables = process::pointers_to(environment);
  const char* argv[] = {path->c_str(), nullptr};
  auto [ours, theirs] = socket_pair();
  io::Pipe output = io::Pipe::open();
  process::ChildSetup child{path->c_str(), argv, variables.data()};
  child.streams = {-1, output.writer.get(), output.writer.get()};
  child.socket = theirs.get();
  channel_.emplace(std::move(ours), context.watched, token);
  output_.emplace(context.loop, std::move(output.reader), [this](std::string_view line) {
    constexpr std::string_view from_loader = "error while loading shared libraries: ";
    if (const auto start = line.find(from_loader); start != std::string_view::npos) {
      line.remove_prefix(start + from_loader.size());
      return context_.owner.say(concat("PMIx needs ", printable(take_until(line, ':')),
                                       "; install it, or add its folder to LD_LIBRARY_PATH"));
    }
    if (!trim(line).empty()) context_.owner.say("libpmix: " + printable(line));
  });
  pid_ = context.cloner.start(child);
  context.cloner.release_descriptors();

  const Job& job = context.job;
  send(Setup{UPMI_RELEASE, job.name, concat(context.address.directory, "/pmix.", token),
             context.address.host, distinct_host_names(job),
             std::max(job.universe, job.placement.size), job.transport_key});
  for (const auto& [id, nspace] : context.engine.roster().namespaces) add_namespace(nspace);
}

Server::~Server() {
  if (pid_ == 0) return;
  if (!had_client_) kill(pid_, SIGKILL);  // It has no client's files to remove.
  context_.exiting.add(pid_);
}

std::vector<FromServer> Server::receive() {
  io::Stream& channel = channel_.value();
  channel.flush();
  channel.receive();
  std::vector<FromServer> messages;
  while (const auto body = channel.take_frame()) {
    messages.push_back(
        decode<FromServer>(*body).value_or(Failed{"it sent a message that makes no sense"}));
    if (const auto* added = std::get_if<Added>(&messages.back())) {
      --unconfirmed_namespaces_;
      version_ = added->version;
    }
  }
  return messages;
}

Descriptor Server::connect() {
  auto [ours, theirs] = socket_pair();
  had_client_ = true;
  channel_.value().send(io::frame(ToServer{NewClient{}}), std::move(theirs));
  return std::move(ours);
}

void Server::add_namespace(const engine::Namespace& nspace) {
  const NamespacePlan& plan = nspace.plan;
  if (!namespaces_.insert(plan.id).second) return;
  std::vector<Program> programs;
  programs.reserve(plan.programs.size());
  for (const Program& each : plan.programs) {
    programs.push_back({each.count, each.argv, process::absolute(each.directory)});
  }
  ++unconfirmed_namespaces_;
  send(AddNamespace{plan.id, plan.placement, std::move(programs), plan.parent, nspace.first,
                    context_.owner.is_oversubscribed(), context_.owner.cpus_of(plan.id)});
}

void Server::note_initialised(int nspace) {
  if (namespaces_.contains(nspace)) send(Initialised{nspace});
}

void Server::drop_namespace(int nspace) {
  if (namespaces_.erase(nspace) > 0) send(DropNamespace{nspace});
}

void Server::note_exit() {
  pid_ = 0;
  output_.value().read_some();
}

}  // namespace upmi::pmix
