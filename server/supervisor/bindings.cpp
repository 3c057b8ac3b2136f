#include "server/supervisor/bindings.hpp"

#include <utility>

#include "libupmi/base/text.hpp"

namespace upmi::supervisor {

void Bindings::add(const engine::Namespace& nspace,
                   std::span<const std::optional<process::Environment>> environments) {
  std::vector<bind::Demand> demands;
  int last_appnum = -1;
  for (engine::ProcessId id = nspace.first; id < nspace.end(); ++id) {
    const engine::Process& process = engine_.process(id);
    if (std::exchange(last_appnum, process.appnum) != process.appnum) {
      const Program& program = nspace.plan.programs.at(process.appnum);
      demands.push_back({program.wishes, environments[process.appnum].value(), {}, program.place});
    }
    demands.back().ranks.push_back(process.id.rank);
  }
  bind::Plan plan = binder_.plan(demands, in_use());
  for (const auto& [topic, text] : plan.remarks) {
    engine_.remark({topic, concat("on ", printable(engine_.roster().host_name),
                                  nspace.plan.id == 0 ? ": " : ", in a spawn: ", text)});
  }
  if (!plan.shares.empty()) shares_[nspace.plan.id] = std::move(plan.shares);
}

std::vector<bind::Share> Bindings::in_use() const {
  std::vector<bind::Share> taken;
  for (const auto& [id, shares] : shares_) {
    const auto nspace = engine_.roster().namespaces.find(id);
    if (nspace == engine_.roster().namespaces.end() || nspace->second.disowned) continue;
    for (int i = 0; i < std::ssize(shares); ++i) {
      if (!engine_.process(nspace->second.first + i).exit) taken.push_back(shares[i]);
    }
  }
  return taken;
}

std::span<const bind::Share> Bindings::of(int nspace) const {
  const auto found = shares_.find(nspace);
  return found == shares_.end() ? std::span<const bind::Share>() : found->second;
}

std::vector<std::string> Bindings::describe(const engine::Namespace& nspace) {
  const std::span<const bind::Share> shares = of(nspace.plan.id);
  std::vector<std::string> lines;
  lines.reserve(nspace.local_size);
  for (int i = 0; i < nspace.local_size; ++i) {
    lines.push_back(concat(upmi::describe(engine_.process(nspace.first + i).id), " on ",
                           printable(engine_.roster().host_name), ": ",
                           binder_.describe(shares.empty() ? Binding{} : shares[i].binding())));
  }
  return lines;
}

}  // namespace upmi::supervisor
