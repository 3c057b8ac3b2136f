// All that one host prints: its ranks' two streams, their files, and upmi's own notices.
#pragma once

#include <array>
#include <functional>
#include <map>
#include <set>
#include <string>

#include "server/output/output_relay.hpp"
#include "server/supervisor/rank_streams.hpp"

namespace upmi::supervisor {

// Owns the two relays, the writer for the ranks' own files, and the files that ranks write by
// themselves. Used on the loop's thread.
//
// A file that stalls is treated like a reader that stalls: it holds the ranks back, and is waited
// for without limit, until hurry().
class RankOutput {
 public:
  // `on_closed` is called whenever the last open pipe of a stream has ended.
  RankOutput(io::Loop& loop, const Job& job, const output::PatternFacts& facts, output::Sink& sink,
             const std::function<void()>& on_closed);

  void add(const RankId& rank, std::array<StreamEnd, 2>& streams);
  void forget(int nspace);
  // A notice, and text that a rank has sent through PMIx. Neither can be held back, so both are
  // dropped once too many wait for a reader.
  void say(std::string_view text);
  void print(const RankId& rank, output::Stream stream, std::string_view text);
  // Call when the sink has room again.
  void resume();

  // As in OutputRelay.
  std::map<std::string, RankId> open_pipes() const;
  std::uint64_t bytes_read() const { return out_.bytes_read() + err_.bytes_read(); }
  bool is_held_back() const { return out_.is_held_back() || err_.is_held_back(); }

  // These two call `then` at once, or later if they have to look at a file.
  // Whether any rank has printed since the last check, or is kept from it by a slow reader.
  void check(const std::function<void(bool any_printed)>& then);
  // The end of that rank's standard error.
  void read_tail(const RankId& rank, const std::function<void(const output::Tail&)>& then);

  // Passes on what the pipes hold now, and stops reading.
  void finish();
  // Lets finish() give up on a file that makes no progress.
  void hurry() { is_hurried_ = true; }
  // Whether the sink and the files have all that the ranks wrote.
  bool is_passed_on() const { return state_ == State::read && files_.flushed(); }

 private:
  enum class State : std::uint8_t { flowing, finishing, read };

  output::OutputRelay& relay(output::Stream stream) {
    return stream == output::Stream::out ? out_ : err_;
  }
  bool has_room_for(output::Stream stream, std::string_view text);
  void redirect_refused_output();
  void check_files();

  const JobSpec& spec_;
  std::string host_name_;
  output::Sink& sink_;
  io::Doorbell doorbell_;
  output::Writer files_;
  output::OutputRelay out_;
  output::OutputRelay err_;
  DirectFiles direct_files_;
  io::Timer file_check_;

  State state_ = State::flowing;
  std::uint64_t bytes_at_check_ = 0;
  bool is_hurried_ = false;
  bool has_explained_wait_ = false;
  bool has_told_of_unobservable_ = false;
  std::set<std::string> failed_files_;
  std::array<std::size_t, 2> notices_held_{};  // Bytes since the stream last had room.
};

}  // namespace upmi::supervisor
