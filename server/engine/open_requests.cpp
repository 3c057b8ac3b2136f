#include "server/engine/open_requests.hpp"

#include <algorithm>

namespace upmi::engine {

void OpenRequests::serve(const Request& request) {
  std::visit(Overloaded{
                 [&](const Publish& wanted) {
                   outbox_.down.emplace_back(names_.publish(request, wanted));
                   serve_held_lookups();
                 },
                 [&](const Lookup& wanted) {
                   if (auto answer = names_.look_up(request, wanted)) {
                     outbox_.down.emplace_back(std::move(*answer));
                   } else {
                     hold(request);
                     lookups_.emplace_back(request.host, request.ticket);
                   }
                 },
                 [&](const Unpublish& wanted) {
                   outbox_.down.emplace_back(names_.unpublish(request, wanted));
                 },
                 [&](const Read& wanted) { read(request, wanted); },
                 [&](const Withdraw& /*withdraw*/) { hear(request.answer(Outcome::not_found)); },
                 [](const Spawn& /*spawn*/) {},
             },
             request.question);
}

void OpenRequests::hold(const Request& request) {
  WaitClock clock(rules_, outbox_.now);
  if (request.patience.timeout) clock.time_out_at(outbox_.now + *request.patience.timeout);
  next_due_ = std::min(next_due_, clock.deadline());
  held_.insert_or_assign({request.host, request.ticket}, Held{request, clock});
}

void OpenRequests::serve_held_lookups() {
  lookups_.remove_if([&](const Key& key) {
    const auto held = held_.find(key);
    const Request* request = held == held_.end() ? nullptr : &held->second.request;
    const auto* wanted = request == nullptr ? nullptr : std::get_if<Lookup>(&request->question);
    if (wanted == nullptr) return true;
    auto answer = names_.look_up(*request, *wanted);
    if (answer) hear(std::move(*answer));
    return answer.has_value();
  });
}

void OpenRequests::read(const Request& request, const Read& wanted) {
  const auto nspace = roster_.namespaces.find(wanted.owner.nspace);
  if (nspace == roster_.namespaces.end() || wanted.owner.rank < 0 ||
      wanted.owner.rank >= nspace->second.size()) {
    outbox_.down.emplace_back(request.answer(Outcome::not_found));
    return;
  }
  hold(request);
  outbox_.down.emplace_back(
      Fetch{nspace->second.plan.placement.host_of(wanted.owner.rank), request});
}

void OpenRequests::hear(Answer answer) {
  if (held_.erase({answer.host, answer.ticket}) > 0) outbox_.down.emplace_back(std::move(answer));
  if (held_.empty()) next_due_ = never;
}

std::optional<Cause> OpenRequests::advance() {
  if (outbox_.now < next_due_) return std::nullopt;
  next_due_ = never;
  for (auto each = held_.begin(); each != held_.end();) {
    auto& [request, clock] = each->second;
    const WaitClock::Due due = clock.advance(outbox_.now);
    if (due == WaitClock::Due::own_timeout) {
      outbox_.down.emplace_back(request.answer(Outcome::timed_out));
      each = held_.erase(each);
      continue;
    }
    const auto wait = [&asked = request] { return describe(asked.wait().value_or(BarrierId{})); };
    if (due == WaitClock::Due::barrier_timeout && rules_.barrier_timeout) {
      Cause cause = timed_out("--barrier-timeout", *rules_.barrier_timeout, std::nullopt);
      append(cause.text, ", with ", describe(request.asker), " in ", wait());
      return cause;
    }
    // One line stands for all that began to wait at about the same time.
    if (due == WaitClock::Due::notice && outbox_.now >= quiet_until_) {
      quiet_until_ = outbox_.now + (outbox_.now - clock.since()) * 3 / 4;
      queries_.announce(
          {.headline = concat(describe(request.asker), " has waited for ",
                              describe_age(outbox_.now - clock.since()), " in ", wait()),
           .still_holds = [this, key = each->first] { return held_.contains(key); }});
    }
    next_due_ = std::min(next_due_, clock.deadline());
    ++each;
  }
  // Many clocks that are due one after the other do not each get a pass over all of them.
  next_due_ = std::max<Time>(next_due_, outbox_.now + std::chrono::milliseconds{50});
  lookups_.remove_if([&](const Key& key) { return !held_.contains(key); });
  return std::nullopt;
}

bool OpenRequests::any_ends_soon() const {
  return std::ranges::any_of(
      held_, [&](const auto& each) { return each.second.clock.ends_soon(outbox_.now); });
}

}  // namespace upmi::engine
