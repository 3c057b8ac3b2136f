// Names, spawns and reads, on their way between libpmix and the engine.
#pragma once

#include <map>

#include "server/pmix/connection.hpp"

namespace upmi::pmix {

class Questions {
 public:
  Questions(std::string job, engine::Engine& engine, Connections& connections)
      : job_(std::move(job)), engine_(engine), connections_(connections) {}

  // A rank's get. libpmix would wait unseen for an owner on this host, so that wait is held here.
  void get(Connection& from, std::string_view message, const wire::Request& request);
  void ask(Library& library, Asked asked);
  void answer(engine::Answer answer);
  void forget(const Library& library);
  void clear() { open_.clear(); }

 private:
  struct Open {
    Library* library = nullptr;
    std::uint64_t call = 0;
    // In place of a call, for a get that is held.
    std::uint32_t connection = 0;
    std::string message;
  };

  const Connection* reader_of(const Library& library, const RankId& owner) const;

  std::string job_;
  engine::Engine& engine_;
  Connections& connections_;
  std::map<std::uint64_t, Open> open_;  // By ticket.
};

}  // namespace upmi::pmix
