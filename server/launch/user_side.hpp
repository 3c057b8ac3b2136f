// What the root keeps from one attempt to the next: its streams, its signals and its clock.
#pragma once

#include <exception>
#include <functional>
#include <optional>

#include "server/io/input_reader.hpp"
#include "server/io/signals.hpp"
#include "server/job/report.hpp"
#include "server/launch/inquiry_service.hpp"
#include "server/output/console.hpp"
#include "server/recovery/attempts.hpp"

namespace upmi::launch {

// Owns the console, the reader of standard input, the socket for `upmi where` and the process's
// signals, for a whole launch. A Root attaches itself for one run. Used on the loop's thread.
class UserSide final : public recovery::User {
 public:
  struct Hooks {
    // For a child of this process that exits while there is no run.
    std::function<void(int pid, const Exit&)> child_exited = [](int, const Exit&) {};
    // The user has stopped or continued the launcher.
    std::function<void(bool)> suspended = [](bool) {};
    bool is_carried = false;  // As in JobListing.
  };

  // What a run gets while it is attached.
  class Listener {
   public:
    virtual ~Listener() = default;
    virtual void console_changed() = 0;
    virtual void signalled(int signal, SignalRoute route) = 0;
    virtual void front_lost(const Cause& cause) = 0;
    virtual void child_exited() = 0;
    virtual bool has_verdict() const = 0;
    virtual void ask_where(View view, InquiryService::TellWhere reply) = 0;
  };

  // `report` must outlive this object.
  UserSide(io::Loop& loop, ReportFile& report, Hooks hooks);

  // Starts the clock, opens the job's output files and runs the attempts. Returns the launcher's
  // status once all output has been written.
  int run_attempts(recovery::Site& site, recovery::Lineup lineup);

  // Runs the loop until `is_done`, or until there is a stop_cause(). Returns `is_done()`.
  bool wait_until(const std::function<bool()>& is_done);

  // For a signal that another host has had. It stops the attempts as if it had come here, but is
  // not passed to any rank.
  void note_signal(int signal);

  // Returns null outside run_attempts().
  InquiryService* inquiries() { return inquiries_ ? &*inquiries_ : nullptr; }

  // --- For a run, and so only within run_attempts()

  void attach(Listener& run);
  void detach();
  output::Console& console() { return console_.value(); }
  io::InputReader& input() { return input_.value(); }
  bool is_suspended() const { return suspended_since_.has_value(); }

  // --- As a recovery::User

  Duration now() const override;
  std::optional<Cause> stop_cause() const override;
  void pause_until(Duration time) override;
  std::optional<std::string> obstacle_to_repeating_input() const override;
  void say(std::string_view line) override { console().say(line); }
  void say_failure(std::string_view line) override;
  int conclude(const Job& job, const Verdict& verdict,
               std::span<const EarlierAttempt> earlier) override;

 private:
  void signalled(int signal, SignalRoute route);
  void set_suspended(bool suspended);
  void front_lost();
  void child_exited();
  void open_inquiries(const recovery::Site& site);
  void stop(Cause why);
  bool wait_until(const std::function<bool()>& is_done, Duration time);

  io::Loop& loop_;
  ReportFile& report_;
  Hooks hooks_;
  std::optional<output::Console> console_;   // Once the job has begun.
  std::optional<io::InputReader> input_;     // Likewise.
  std::optional<InquiryService> inquiries_;  // Likewise.
  Listener* run_ = nullptr;
  bool has_had_run_ = false;
  std::optional<Cause> stop_;
  std::optional<Duration> timeout_;
  Duration epoch_{};  // When the job began, plus the time for which it has been suspended.
  std::optional<Duration> suspended_since_;
  io::Signals signals_;
};

// Prints the verdict and writes the report of a job that never began. Returns the status.
int deliver_failed_start(const Job& job, ReportFile& report, const std::exception& error);

}  // namespace upmi::launch
