// A libpmix server in a process of its own, as the gate sees it.
#pragma once

#include <optional>
#include <string>

#include "server/io/line_reader.hpp"
#include "server/io/stream.hpp"
#include "server/pmix/environment.hpp"
#include "server/pmix/known_replies.hpp"
#include "server/pmix/messages.hpp"
#include "server/process/cloner.hpp"

namespace upmi::pmix {

// Each generation has its own, so that no program meets the data of the one before it.
class Library {
 public:
  struct Surroundings {
    io::Loop& loop;
    io::WatchSet& watched;
    std::uint32_t token = 0;
    process::ProcessCloner& cloner;
  };

  // Throws std::runtime_error. `on_words` gets each line that libpmix prints.
  Library(const Surroundings& around, const OwnLibrary* own,
          std::function<void(std::string_view)> on_words);
  Library(const Library&) = delete;
  Library& operator=(const Library&) = delete;
  // Lets libpmix remove the files that its clients have registered with it.
  ~Library();

  void send(const ToLibrary& message);
  // Returns the gate's end of a new connection.
  Descriptor connect();
  // Call when the token is reported.
  std::vector<FromLibrary> receive();

  // Whether it knows every namespace that it has been told of. No request may overtake that.
  bool is_up_to_date() const { return additions_ == 0; }
  const std::string& version() const { return version_; }
  int pid() const { return pid_; }
  // After its process has been reaped.
  void note_exit();

  Members committed;  // Ranks of this host whose data it has.
  Members exchanged;  // Ranks of other hosts whose data it has, or can fetch without a wait.
  KnownReplies replies;

 private:
  int pid_ = 0;
  std::optional<io::Stream> control_;
  std::optional<io::LineReader> words_;
  int additions_ = 0;
  bool had_client_ = false;
  std::string version_;
};

}  // namespace upmi::pmix
