// Carries one stream of every rank to a sink, in whole lines.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "server/io/watch_set.hpp"
#include "server/job/verdict.hpp"
#include "server/output/pattern.hpp"
#include "server/output/sink.hpp"
#include "server/output/tail.hpp"
#include "server/output/writer.hpp"

namespace upmi::output {

// Owns our ends of the ranks' pipes. Used on the loop's thread.
class OutputRelay {
 public:
  struct Style {
    std::string label;  // A pattern.
    PatternFacts facts;
    bool files_are_copies = false;
    bool terminal = false;  // Someone is watching, so unfinished lines must show at once.
    bool keeps_tails = false;
  };

  // `files` writes to the ranks' own files. `on_closed` is called whenever the last open pipe has
  // ended.
  OutputRelay(io::Loop& loop, Sink& sink, Writer& files, Stream stream, Style style,
              std::function<void()> on_closed);

  void add(const RankId& rank, Descriptor pipe, std::shared_ptr<OutputFile> file);
  // Text that a rank has sent by another way than its pipe.
  void print(const RankId& rank, std::string_view text);

  // Whether the sink or the files take no more for now.
  bool is_held_back() const { return sink_.full(stream_) || (has_files_ && files_.full()); }
  // Call when either has room again.
  void resume();

  // The pipes that some process can still write to, by the name that /proc gives its end.
  std::map<std::string, RankId> open_pipes() const;
  std::uint64_t bytes_read() const { return bytes_read_; }

  // First passes on what that rank's pipe holds, even if the relay is held back.
  Tail tail_of(const RankId& rank);
  void forget_tails(int nspace);

  // Passes on what the pipes hold now, without waiting for their end: a daemon may keep one open.
  // Returns false if it is held back; then call it again after resume().
  bool finish();

 private:
  struct Source {
    RankId rank;
    Author author;
    Descriptor pipe;
    std::shared_ptr<OutputFile> file;
    std::string unfinished;
    Duration unfinished_since{};
    std::size_t left_at_finish = 0;
    std::uint64_t bytes_read = 0;
    bool mid_line = false;  // The sink has the start of the current line.
    bool enlarged = false;
  };

  // Some AMD processors copy several times slower to an address just past the source's, modulo a
  // page. Pipes hold whole pages and malloc puts large blocks just past one, so keep clear of both.
  struct alignas(4096) Buffer {
    char clearance[2048];
    char bytes[std::size_t{256} << 10];
  };

  void read_ready();
  std::size_t read_from(Source& source, std::size_t limit);
  void take(Source& source, std::string_view bytes);
  void emit(Source& source, std::string_view bytes);
  void write(Source& source, std::string_view bytes);
  void emit_unfinished(Source& source);
  void close(Source& source);
  void show_unfinished_lines();
  bool shows_unfinished(const Source& source) const;
  // Nobody else could come between the parts of its lines, or somebody is watching.
  bool is_eager() const { return style_.terminal || style_.facts.job_size == 1; }

  Sink& sink_;
  Writer& files_;
  bool has_files_ = false;
  Stream stream_;
  Style style_;
  std::function<void()> on_closed_;
  std::deque<Source> sources_;
  std::vector<std::size_t> closed_;  // Places in `sources_` to use again.
  std::size_t added_ = 0;
  std::size_t open_ = 0;
  std::uint64_t bytes_read_ = 0;
  std::size_t read_size_;
  std::unique_ptr<Buffer> buffer_;
  std::string labelled_;
  std::map<RankId, Tail> tails_;
  io::WatchSet watched_;
  io::Timer pause_;
  bool finishing_ = false;
  std::size_t finished_ = 0;
};

}  // namespace upmi::output
