// Where a job's ranks are in their programs, with equal places merged.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "server/job/barrier.hpp"
#include "server/job/remark.hpp"

namespace upmi {

struct StackFrame {
  std::string function;       // Empty if the module has no name for it.
  std::string module;         // The path of an ELF file. Empty for a frame of Python's.
  std::uint64_t build = 0;    // Tells apart the files that different hosts have at one path.
  std::uint64_t address = 0;  // As addr2line takes it. 0 if the place's ranks differ in it.
  std::string file;
  int line = 0;
  bool in_program = false;  // Not in a library.

  auto operator<=>(const StackFrame&) const = default;  // NOLINT(modernize-use-nullptr)
};

// Whether a reader would take the two for the same, as with two addresses of one line.
bool reads_alike(const StackFrame& one, const StackFrame& other);

// In the order in which places of equal size are listed.
enum class Activity : std::uint8_t {
  silent,
  stopped,
  debugged,
  in_io,
  running,
  sleeping,
  waiting,  // In a call of MPI, PMI or torch.distributed, whether it spins or sleeps there.
  not_started,
  exited,
  last = exited,
};

struct Place {
  Activity activity = Activity::running;
  std::string call;                // The function of a library that the program called.
  std::vector<StackFrame> frames;  // From its caller outwards.
  bool other_thread = false;       // Not the one that runs main().
  int pid = 0;                     // Only where the ranks are listed one by one.

  std::string host;  // Empty if the ranks are on several.
  Members ranks;
  std::int64_t unlisted = 0;  // How many more there are, too scattered to be listed.

  std::int64_t size() const;
};

// How much of it somebody wants to see.
struct View {
  std::optional<Members> ranks;  // Otherwise all.
  bool one_by_one = false;       // No two ranks are merged, and each has its pid.
  bool whole_stacks = false;
  bool all_threads = false;

  bool includes(const RankId& rank) const { return !ranks || ranks->contains(rank); }
};

struct Whereabouts {
  // These two bound a message, whatever the number of ranks.
  static constexpr std::size_t most_places = 256;
  static constexpr std::size_t most_ranges = 1024;

  std::vector<Place> places;  // A rank with several threads may be in more than one.
  std::vector<Remark> notes;  // What could not be seen, and why.

  void add(Place place);
  void add(Whereabouts other);
  void note(Remark remark);

  // Once lines have been looked up: merges the places that read alike, and puts the rarest first.
  void settle();
};

// "step (solver.c:88)", and the same as a JSON object.
std::string describe_frame(const StackFrame& frame);
std::string json_of_frame(const StackFrame& frame);

// "rank 2 on node1" or "ranks 0-1,3".
std::string describe_ranks(const Place& place);
// "MPI_Recv, called from step (solver.c:88)", with the frames that tell it from the `others`. It
// may be empty.
std::string describe_position(const Place& place, const std::vector<Place>& others);

// A line for each place, with its stack below it if that is wanted, and then the notes.
std::vector<std::string> describe(const Whereabouts& where, bool whole_stacks);
// The same in a few indented lines, for below a notice or a verdict.
std::vector<std::string> describe_briefly(const Whereabouts& where);

// The members "places" and "notes" of a JSON object.
std::string json_members(const Whereabouts& where);

}  // namespace upmi
