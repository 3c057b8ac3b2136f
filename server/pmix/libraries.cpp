#include "server/pmix/libraries.hpp"

#include <unordered_set>

#include "server/process/command.hpp"

namespace upmi::pmix {

// libpmix tells hosts apart by name, up to the first dot, and joins the names with commas.
std::vector<std::string> distinct_host_names(const Job& job) {
  std::vector<std::string> names = job.host_names;
  std::unordered_set<std::string> taken;
  for (int host = 0; host < std::ssize(names); ++host) {
    std::string& name = names[host];
    if (name.empty()) continue;
    std::ranges::replace_if(
        name, [](char letter) { return letter == ',' || letter == ';'; }, '-');
    const auto stem = [&] { return name.substr(0, name.find('.')); };
    while (stem().empty() || !taken.insert(stem()).second) name = concat(stem(), "-upmi", host);
  }
  return names;
}

Library* Libraries::find(std::uint32_t generation) {
  const auto found = running_.find(generation);
  return found == running_.end() ? nullptr : found->second.library.get();
}

Library& Libraries::start(std::uint32_t generation, const Library::Surroundings& around,
                          const std::optional<OwnLibrary>& own) {
  const bool usable = own && setup_.owner.can_serve(own->path);
  auto library = std::make_unique<Library>(around, usable ? &*own : nullptr, [this](auto line) {
    if (!trim(line).empty()) setup_.owner.say("libpmix: " + printable(line));
  });
  const Job& job = setup_.job;
  library->send(pmix::Setup{UPMI_RELEASE, job.name,
                            concat(setup_.address.directory, "/pmix.", around.token),
                            setup_.address.host, distinct_host_names(job),
                            std::max(job.universe, job.placement.size), job.transport_key});
  Running& running = running_[generation] = {around.token, std::move(library)};
  for (const auto& [id, nspace] : setup_.engine.roster().namespaces) introduce(running, nspace);
  return *running.library;
}

// Other hosts may still read the data of ranks that have gone on to their next program.
Library* Libraries::surplus(const std::set<const Library*>& in_use) {
  constexpr std::size_t worth_keeping = 2;
  std::vector<Library*> idle;
  for (const auto& [generation, running] : running_) {
    if (!in_use.contains(running.library.get())) idle.push_back(running.library.get());
  }
  return idle.size() > worth_keeping ? idle.front() : nullptr;
}

void Libraries::stop(const Library& library) {
  std::erase_if(running_, [&](const auto& each) { return each.second.library.get() == &library; });
}

Library* Libraries::with_token(std::uint32_t token) {
  for (const auto& [generation, running] : running_) {
    if (running.token == token) return running.library.get();
  }
  return nullptr;
}

Library* Libraries::with_pid(int pid) {
  for (const auto& [generation, running] : running_) {
    if (running.library->pid() == pid) return running.library.get();
  }
  return nullptr;
}

void Libraries::introduce(Running& running, const engine::Namespace& nspace) const {
  const NamespacePlan& plan = nspace.plan;
  if (!running.namespaces.insert(plan.id).second) return;
  std::vector<Program> programs;
  programs.reserve(plan.programs.size());
  for (const Program& each : plan.programs) {
    programs.push_back({each.count, each.argv, process::absolute(each.directory)});
  }
  running.library->send(AddNamespace{plan.id, plan.placement, std::move(programs), plan.parent,
                                     nspace.first, setup_.owner.is_oversubscribed(),
                                     setup_.owner.cpus_of(plan.id)});
}

void Libraries::add_namespace(int nspace) {
  for (auto& [generation, running] : running_) {
    introduce(running, setup_.engine.roster().namespaces.at(nspace));
  }
}

void Libraries::drop_namespace(int nspace) {
  for (auto& [generation, running] : running_) {
    if (running.namespaces.erase(nspace) > 0) running.library->send(DropNamespace{nspace});
    running.library->committed.remove(nspace);
    running.library->exchanged.remove(nspace);
  }
}

}  // namespace upmi::pmix
