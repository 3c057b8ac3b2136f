// The simulated ranks.
#include "t/sim/world.hpp"

namespace upmi::sim {

void World::start(Rank& rank) {
  rank.alive = true;
  oracle_.started(rank.number);
  later(rank, a_moment(), [&] { take_step(rank); });
  const Plan& plan = scenario_.plans[rank.number];
  if (!plan.accident.empty()) after(plan.accident_at, [&] { divert(rank, plan.accident, {}); });
}

void World::later(Rank& rank, Duration delay, Event event) {
  after(delay, [&rank, script = rank.script, event = std::move(event)] {
    if (rank.alive && rank.script == script) event();
  });
}

void World::take_step(Rank& rank) {
  if (rank.next_step == rank.script->size()) return;
  const Step& step = (*rank.script)[rank.next_step++];
  if (step.what == Do::exit) return die(rank, {.code = step.number});
  if (step.what == Do::crash) return die(rank, {.signal = step.number});
  if (step.what == Do::close) {
    close(rank);
  } else if (step.what != Do::sleep) {
    if (rank.closed) return die(rank, {.code = 1});
    rank.unsent = rank.client.request(step);
    if (!rank.unsent.empty()) return write(rank, step);
  }
  const Duration pause = step.what == Do::sleep ? step.number * 1ms : 0ms;
  later(rank, pause + a_moment(), [&] { take_step(rank); });
}

void World::write(Rank& rank, const Step& step) {
  const std::size_t size = rank.unsent.size();
  const std::size_t cut = random_.one_in(3) ? 1 + random_.below(size) : size;
  trace("rank ", rank.number, " writes ", quote(rank.unsent.substr(0, cut), 70));
  queue_input(rank, rank.unsent.substr(0, cut));
  rank.unsent.erase(0, cut);
  if (cut < size) return later(rank, a_moment(), [&] { write(rank, step); });
  rank.client.sent(step);
  if (step.what == Do::abort) return later(rank, a_moment(), [&] { take_step(rank); });
  rank.unanswered = &step;
}

void World::answer(Rank& rank, const engine::Reply& reply) {
  trace("rank ", rank.number, " is sent ", quote(reply.bytes, 70));
  expect(rank.unanswered != nullptr, "rank ", rank.number, " got a reply to no request");
  rank.client.hear(*std::exchange(rank.unanswered, nullptr), reply);
  if (!rank.diverted) later(rank, a_moment(), [&] { take_step(rank); });
}

void World::divert(Rank& rank, const Script& script, std::optional<int> lost_peer) {
  if (!rank.alive || rank.diverted || rank.closed) return;
  if (lost_peer && !oracle_.is_healthy(rank.number)) return;
  // A library does not write an abort into the middle of another request.
  if (script.front().what == Do::abort && !rank.unsent.empty()) {
    return after(a_moment(), [&, lost_peer] { divert(rank, script, lost_peer); });
  }
  if (lost_peer) {
    trace("rank ", rank.number, " misses rank ", *lost_peer);
    oracle_.provoked(rank.number, *lost_peer);
  }
  rank.diverted = true;
  rank.script = &script;
  rank.next_step = 0;
  take_step(rank);
}

void World::queue_input(Rank& rank, std::string bytes) {
  Host& host = hosts_[rank.host];
  local(host).input.push_back({rank.id, std::move(bytes)});
  tell(host, a_moment(), [&] { read(host, 1); });
}

// Its peers lose their connections to it at the same time.
void World::close(Rank& rank, bool noticed) {
  if (rank.closed) return;
  rank.closed = true;
  trace("rank ", rank.number, " closes its socket");
  const bool missed = oracle_.is_in_session(rank.number);
  oracle_.closed(rank.number);
  if (noticed) queue_input(rank, "");
  for (Rank& peer : ranks_) {
    const Script& reaction = scenario_.plans[peer.number].on_losing_a_peer;
    if (!missed || reaction.empty() || random_.one_in(2)) continue;
    after(a_moment(), [&] { divert(peer, reaction, rank.number); });
  }
}

void World::die(Rank& rank, const Exit& exit) {
  if (!rank.alive) return;
  rank.alive = false;
  // A child of the rank may hold its socket open.
  close(rank, scenario_.has_victims || !random_.one_in(4));
  trace("rank ", rank.number, ' ', describe(exit));
  oracle_.died(rank.number, exit);
  Host& host = hosts_[rank.host];
  tell(host, 3 * a_moment(), [&, exit] {
    read(host, local(host).input.size());
    rank.reaped = true;
    host.engine->exited(rank.id, exit);
  });
}

}  // namespace upmi::sim
