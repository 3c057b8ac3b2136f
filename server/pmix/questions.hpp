// Names, spawns and reads, on their way between libpmix and the engine.
#pragma once

#include <map>

#include "server/pmix/connection.hpp"

namespace upmi::pmix {

class Questions {
 public:
  Questions(std::string job, engine::Engine& engine, Connections& connections)
      : job_(std::move(job)), engine_(engine), connections_(connections) {}

  // A rank's get. libpmix would wait for the owner unseen, and would join the waits of all who read
  // it under one timeout. So those waits are held here.
  void get(Connection& from, std::string_view message, const wire::Request& request);
  // Returns whether the rank must not see this reply of libpmix's, since its get goes on.
  bool take_reply(Connection& to, std::string_view reply);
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
    std::uint32_t tag = 0;
  };

  void await_commit(Connection& reader, std::uint32_t tag);
  const Connection* reader_of(const Library& library, const RankId& owner) const;

  std::string job_;
  engine::Engine& engine_;
  Connections& connections_;
  std::map<std::uint64_t, Open> open_;  // By ticket.
};

}  // namespace upmi::pmix
