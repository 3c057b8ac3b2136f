#include "t/sim/dynamic/oracle.hpp"

#include <algorithm>

namespace upmi::sim::dynamic {

// The longest pause between two censuses, the census that confirms it, and some to spare.
constexpr Duration to_find_a_standstill = 1600ms;

void Oracle::began(Who who, const Step& step) {
  History& own = ranks_[who];
  if (step.what == Do::init) own.in_session = own.initialised = true;
  if (step.what == Do::commit) own.committed = true;
  if (step.what == Do::publish) published_.insert(step.number);
  if (step.what == Do::meet || step.what == Do::look_up || step.what == Do::read)
    own.waits_in = &step;
  if (step.what == Do::finalize && !own.left) own.in_session = false;
  if (step.what == Do::close) note_end_of_program(own);
  own.left |= own.initialised && (step.what == Do::finalize || step.what == Do::close);
  look_around();
}

void Oracle::note_end_of_program(History& own) const {
  own.casualty |=
      scenario_.job.spec.rules.ulfm && own.in_session && own.committed && !own.left && !own.killed;
}

bool Oracle::has_casualty(const Step& meeting) const {
  return std::ranges::any_of(meeting.others, [&](Who who) { return ranks_[who].casualty; });
}

bool Oracle::must_fail(const Step& step) const {
  return step.what == Do::meet && has_casualty(step) &&
         (step.kind == WaitKind::connect || step.kind == WaitKind::construct);
}

void Oracle::meeting_failed(Who who) {
  const Step* step = std::exchange(ranks_[who].waits_in, nullptr);
  expect(step != nullptr && must_fail(*step), "a sound barrier failed for rank ", who);
  look_around();
}

void Oracle::announced_to_host(Who who) {
  expect(ranks_[who].casualty, "rank ", who, " was wrongly declared dead");
  ++ranks_[who].hosts_told;
}

void Oracle::died(Who who, const Exit& exit) {
  History& own = ranks_[who];
  note_end_of_program(own);
  own.exit = exit;
  own.left = true;
  if (own.killed || !own.expected) return;
  own.failed = exit.status() != 0 || own.in_session;
  const bool keep_going = scenario_.job.spec.rules.keep_going || own.casualty;
  // Whether a lone rank has to finalize depends on what it has spawned so far.
  may_end_ |= own.failed && !keep_going;
  if (!keep_going && !must_end_at_ && exit.status() != 0 && (own.in_session || !own.initialised)) {
    must_end_at_ = now_;
  }
  look_around();
}

bool Oracle::has_entered(Who who, const Meeting& meeting, int round) {
  History& own = ranks_[who];
  const Step* step = own.waits_in;
  const bool is_in =
      step != nullptr && step->what == Do::meet && Meeting(step->kind, step->others) == meeting;
  return own.passed[meeting] + (is_in ? 1 : 0) >= round;
}

void Oracle::wait_ended(Who who) {
  History& own = ranks_[who];
  expect(own.waits_in != nullptr, "rank ", who, " was released from no wait");
  const Step& step = *own.waits_in;
  if (step.what == Do::meet) {
    const Meeting meeting(step.kind, step.others);
    for (const Who other : step.others) {
      const bool is_excused = ranks_[other].casualty && step.kind != WaitKind::connect &&
                              step.kind != WaitKind::construct;
      expect(is_excused || has_entered(other, meeting, own.passed[meeting] + 1),
             "a barrier opened early: rank ", who, " left it before rank ", other, " had entered");
    }
    ++own.passed[meeting];
  } else if (step.what == Do::look_up) {
    expect(published_.erase(step.number) == 1, "wrong data: rank ", who,
           " found an unpublished name");
  } else {
    // The data of a namespace that was forgotten is not found, and the reader goes on.
    const History& owner = ranks_[*step.others.begin()];
    expect(owner.committed || owner.exit, "wrong data: rank ", who, " read before the commit");
  }
  own.waits_in = nullptr;
  look_around();
}

// Returns whether the wait can no longer complete.
bool Oracle::note_deserters(Who waiter) {
  History& own = ranks_[waiter];
  if (own.waits_in == nullptr || own.left || own.waits_in->what == Do::look_up) return false;
  const Step& step = *own.waits_in;
  const Meeting meeting(step.kind, step.others);
  bool doomed = false;
  for (const Who other : step.others) {
    const bool lacks = step.what == Do::read
                           ? !ranks_[other].committed
                           : !has_entered(other, meeting, own.passed[meeting] + 1);
    if (lacks && ranks_[other].left && !ranks_[other].casualty)
      doomed = ranks_[other].deserted = true;
  }
  return doomed;
}

void Oracle::look_around() {
  bool anyone_at_work = false;
  bool anyone_waits = false;
  for (Who who = 0; who < std::ssize(ranks_); ++who) {
    History& own = ranks_[who];
    const bool is_deserted = note_deserters(who);
    if (!is_deserted && (own.left || own.waits_in == nullptr || !must_fail(*own.waits_in))) {
      own.doomed_at.reset();
    } else if (!own.doomed_at) {
      own.doomed_at = now_;
    }
    may_end_ |= is_deserted;
    if (!own.expected || own.exit) continue;
    const bool waits = own.waits_in != nullptr && !own.left && !own.waits_in->timeout;
    (waits ? anyone_waits : anyone_at_work) = true;
  }
  was_still_ |= still_since_ && now_ > *still_since_ + at_once;
  if (anyone_at_work || !anyone_waits) {
    still_since_.reset();
  } else if (!still_since_) {
    still_since_ = now_;
  }
}

void Oracle::killing(Who who) {
  look_around();
  expect(may_end_ || was_still_, "a healthy job was ended: rank ", who, " was killed");
  ranks_[who].killed = true;
}

void Oracle::check_progress(Time next) {
  look_around();
  for (Who who = 0; who < std::ssize(ranks_); ++who) {
    const History& own = ranks_[who];
    if (!own.started || own.exit) continue;
    expect(!own.doomed_at || next <= *own.doomed_at + at_once,
           "a wait outlived its last chance: rank ", who, " still waits");
    expect(!must_end_at_ || next <= *must_end_at_ + at_once + time_to_exit,
           "a failed job went on: rank ", who, " still runs");
  }
  expect(!still_since_ || next <= *still_since_ + to_find_a_standstill,
         "a standstill went on: every rank waits");
}

void Oracle::check_verdict(const Verdict& verdict, std::optional<Who> blamed) {
  const CauseKind kind = verdict.cause.kind;
  for (Who who = 0; who < std::ssize(ranks_); ++who) {
    const History& own = ranks_[who];
    expect(own.notices <= 1, "the death of rank ", who, " got several notices");
    if (own.casualty && !may_end_ && !was_still_) {
      expect(own.notices == 1 && own.hosts_told == scenario_.tree.hosts, "the death of rank ", who,
             " was not announced once to the user and to each host");
    }
    if (kind != CauseKind::none || !own.expected) continue;
    expect(own.exit.has_value(), "the verdict came while rank ", who, " was running");
    const bool is_forgiven = scenario_.job.spec.rules.ulfm &&
                             own.exit.value_or(Exit{}).signal != 0 &&
                             (own.casualty || (own.initialised && !own.in_session));
    expect(own.exit == Exit{} || is_forgiven, "wrong status: the failure of rank ", who,
           " was lost");
  }
  if (kind == CauseKind::none) return;
  expect(blamed.has_value(), "wrong blame: no rank is named");
  const History& own = ranks_[blamed.value_or(0)];
  const bool guilty = kind == CauseKind::starved    ? was_still_ && own.waits_in != nullptr
                      : kind == CauseKind::deserted ? own.deserted || (own.left && own.in_session)
                                                    : own.failed;
  expect(guilty, "wrong blame: rank ", blamed.value_or(0), " did no such thing");
}

}  // namespace upmi::sim::dynamic
