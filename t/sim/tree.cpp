#include "t/sim/tree.hpp"

#include <algorithm>
#include <cstdio>

#include "t/sim/link.hpp"

namespace upmi::sim {

using namespace engine;

void Tree::add_hosts(const Job& job, TreeShape shape, Duration link_delay, bool samples_stacks) {
  platform_ = MemoryPlatform(samples_stacks);
  shape_ = shape;
  link_delay_ = link_delay;
  for (int number = 0; number < shape.hosts; ++number) {
    const Site site{shape, number, name_of_host(number), &platform_};
    hosts_.push_back({number, std::make_unique<Engine>(job, site)});
  }
}

Verdict Tree::play() {
  // A barrier that hangs is announced for ever, at doubling intervals.
  constexpr Time doomsday = 24h;
  while (!events_.empty() && events_.begin()->first < doomsday) {
    const auto event = events_.extract(events_.begin());
    if (event.key() > now_ + 1ms) check_progress(event.key());
    now_ = event.key();
    event.mapped()();
  }
  check_progress(doomsday);
  expect(verdict_.has_value(), "the job never concluded");
  for (const Host& host : hosts_) expect(host.finished, "host ", host.number, " never finished");
  return verdict_.value();
}

void Tree::print(const std::string& text) const {
  std::printf("%12.6f  %s\n", std::chrono::duration<double>(now_).count(), text.c_str());
}

void Tree::tell(Host& host, Duration delay, Event event) {
  after(delay, [this, &host, event = std::move(event)] {
    if (now_ < host.held_up_until || !host.backlog.empty()) return host.backlog.push_back(event);
    deliver(host, event);
  });
}

void Tree::deliver(Host& host, const Event& event) {
  if (host.finished) return;
  host.engine->advance(now_);
  event();
  drain(host);
}

void Tree::hold_up(Host& host, Duration time) {
  trace("host ", host.number, " is held up");
  host.held_up_until = now_ + time;
  after(time, [this, &host] {
    trace("host ", host.number, " wakes");
    for (const Event& event : std::exchange(host.backlog, {})) deliver(host, event);
  });
}

void Tree::drain(Host& host) {
  const Overloaded act{
      [](Hurry&) {},
      [&](AwaitBackground& order) { host.engine->ending().idle(order.respite); },
      [&](Notice& notice) {
        trace("notice: ", notice.text);
        noticed(notice.text);
      },
      [&](ToParent& up) { send_up(host, up.message); },
      [&](ToChildren& down) {
        for (int child = shape_.first_child(host.number);
             child < shape_.first_child(host.number + 1); ++child) {
          if (down.only.value_or(child) == child) send_down(hosts_[child], down.message);
        }
      },
      [&](Conclude& end) { conclude(host, end.verdict); },
      [&](auto& about_ranks) { this->obey(host, std::move(about_ranks)); },
  };
  while (auto action = host.engine->next()) std::visit(act, *action);
  const std::optional<Time> deadline = host.engine->deadline();
  if (host.alarm == deadline) return;
  host.alarm = deadline;
  if (!deadline) return;
  expect(*deadline > now_, "host ", host.number, " asks to be woken in the past");
  tell(host, *deadline - now_, [] {});
}

void Tree::conclude(Host& root, const Verdict& verdict) {
  for (const std::string& line : describe(verdict)) trace("verdict: ", line);
  trace("status ", verdict.cause.status);
  expect(!verdict_, "the job concluded twice");
  check_verdict(verdict);
  verdict_ = verdict;
  root.finished = true;
}

Duration Tree::crossing(Time& busy_until) {
  busy_until = std::max(busy_until, now_ + random_.up_to(link_delay_));
  return busy_until - now_;
}

void Tree::send_up(Host& from, const Up& message) {
  Host& parent = hosts_[shape_.parent_of(from.number)];
  from.finished |= std::holds_alternative<Summary>(message);
  tell(parent, crossing(from.up_busy_until), [this, &from, &parent, parcel = Parcel(message)] {
    if (from.cut_off) return;
    trace("host ", parent.number, " hears ", parcel.name(), " from host ", from.number);
    parent.engine->from_child(from.number, parcel.open());
  });
}

void Tree::send_down(Host& to, const Down& message) {
  tell(to, crossing(to.down_busy_until), [this, &to, parcel = Parcel(message)] {
    if (to.cut_off) return;
    trace("host ", to.number, " hears ", parcel.name(), " from its parent");
    to.engine->from_parent(parcel.open());
  });
}

void Tree::cut(Host& child, Duration time_to_notice) {
  Host& parent = hosts_[shape_.parent_of(child.number)];
  const Duration spread = time_to_notice / 10 + link_delay_;
  child.cut_off = true;
  tell(child, time_to_notice + random_.up_to(spread), [&] {
    trace("host ", child.number, " misses its parent");
    child.engine->lose_parent();
  });
  tell(parent, time_to_notice + random_.up_to(spread), [&] {
    trace("host ", parent.number, " misses host ", child.number);
    const std::string name = name_of_host(child.number);
    parent.engine->lose_child(child.number, {CauseKind::host_lost, 1, "lost " + name, name});
  });
}

}  // namespace upmi::sim
