// One host's libpmix servers: starts each when it is first needed, and tells it of the namespaces.
#pragma once

#include <functional>
#include <map>
#include <set>

#include "server/engine/engine.hpp"
#include "server/pmix/library.hpp"

namespace upmi::pmix {

// What PMIx needs from the rest of the supervisor.
class Owner {
 public:
  virtual ~Owner() = default;
  // The CPUs of each local rank, if the ranks are bound.
  virtual std::vector<std::vector<int>> cpus_of(int nspace) const = 0;
  virtual bool is_oversubscribed() const = 0;
  // Whether that libpmix can stand in for the one that upmi was built with.
  virtual bool can_serve(const std::string& library) const = 0;
  // Takes out of a spawn's variables those that only describe its parent.
  virtual void clean(process::Environment& variables) const = 0;
  virtual void print(const RankId& rank, bool to_stdout, std::string_view text) = 0;
  virtual void say(std::string_view text) = 0;
};

class Libraries {
 public:
  struct Setup {
    const Job& job;
    const engine::Engine& engine;
    Owner& owner;
    const Address& address;
  };

  explicit Libraries(const Setup& setup) : setup_(setup) {}

  Library* find(std::uint32_t generation);
  // Throws std::runtime_error.
  Library& start(std::uint32_t generation, const Library::Surroundings& around,
                 const std::optional<OwnLibrary>& own);
  // The oldest of those that are not `in_use`, if there are more of them than are worth keeping.
  Library* surplus(const std::set<const Library*>& in_use);
  void stop(const Library& library);
  void stop_all() { running_.clear(); }

  Library* with_token(std::uint32_t token);
  Library* with_pid(int pid);

  void add_namespace(int nspace);
  void drop_namespace(int nspace);

 private:
  struct Running {
    std::uint32_t token = 0;
    std::unique_ptr<Library> library;
    std::set<int> namespaces;
  };

  void introduce(Running& running, const engine::Namespace& nspace) const;

  Setup setup_;
  std::map<std::uint32_t, Running> running_;  // By generation.
};

// The hosts' names as PMIx is told them, by host number.
std::vector<std::string> distinct_host_names(const Job& job);

}  // namespace upmi::pmix
