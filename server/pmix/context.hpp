// What the parts of the gate share, and what they need from the supervisor.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "libupmi/base/text.hpp"
#include "server/engine/engine.hpp"
#include "server/pmix/connection.hpp"
#include "server/pmix/environment.hpp"
#include "server/pmix/exiting_servers.hpp"
#include "server/process/cloner.hpp"

namespace upmi::pmix {

// The supervisor implements this. The gate calls it on the loop's thread.
class Owner {
 public:
  virtual ~Owner() = default;
  // The CPUs of each local rank, if the ranks are bound.
  virtual std::vector<std::vector<int>> cpus_of(int nspace) const = 0;
  virtual bool is_oversubscribed() const = 0;
  // Whether the libpmix at that path can replace the libpmix that upmi was built with.
  virtual bool can_serve(const std::string& library) const = 0;
  // Takes out of a spawn's variables those that only describe its parent.
  virtual void clean(process::Environment& variables) const = 0;
  virtual void print(const RankId& rank, bool to_stdout, std::string_view text) = 0;
  virtual void say(std::string_view text) = 0;  // A line of upmi's own.
};

// All of these outlive every Generation.
struct Context {
  io::Loop& loop;
  const Job& job;
  engine::Engine& engine;
  Owner& owner;
  const Address& address;
  io::WatchSet& watched;
  process::ProcessCloner& cloner;
  Connections& connections;
  ExitingServers& exiting;

  // Ends the job, and blames no rank.
  void fail(std::string_view what) const {
    const std::string& host = engine.roster().host_name;
    engine.report(
        engine::Fact::launcher_failed,
        {CauseKind::launcher_failed, 1, concat("on ", printable(host), ": ", what), host});
  }
};

}  // namespace upmi::pmix
