// Where a host's output goes: to the launcher's own streams, or up the tree.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string_view>

namespace upmi::output {

enum class Stream : std::uint8_t { out, err, last = err };
constexpr Stream streams[] = {Stream::out, Stream::err};

constexpr std::size_t index_of(Stream stream) { return static_cast<std::size_t>(stream); }

constexpr std::size_t longest_line = std::size_t{1} << 20;

// Tells apart those who write to one sink.
struct Author {
  std::int64_t number = 0;
  std::uint64_t turn = 0;  // A broker speaks for many, one after the other.

  static Author upmi() { return {0}; }
  static Author of_rank(std::size_t index) { return {static_cast<std::int64_t>(index) + 1}; }
  static Author of_broker(int child, std::uint64_t turn) { return {-child, turn}; }
  bool operator==(const Author&) const = default;
};

// Keeps one author's unfinished line from being glued to the words of another.
class OpenLine {
 public:
  explicit OpenLine(bool on_terminal) : on_terminal_(on_terminal) {}

  // What has to be written before `bytes`: a line feed, or nothing.
  std::string_view separator_for(Author author, std::string_view bytes) {
    if (bytes.empty()) return "";
    // What is longer than any line is data. On a terminal, progress bars overwrite each other.
    const bool is_text = length_ <= longest_line || author == Author::upmi();
    const bool redraws = on_terminal_ && redrawn_ && bytes.starts_with('\r');
    const bool separate = length_ > 0 && author != author_ && is_text && !redraws;
    const void* last = memrchr(bytes.data(), '\n', bytes.size());
    if (last != nullptr) bytes.remove_prefix(static_cast<const char*>(last) + 1 - bytes.data());
    if (separate || last != nullptr) *this = OpenLine(on_terminal_);
    author_ = author;
    length_ += bytes.size();
    redrawn_ |= bytes.find('\r') != std::string_view::npos;
    return separate ? "\n" : "";
  }

  // Nobody may continue the unfinished line, not even an author of the same number.
  void disown() { author_.turn = UINT64_MAX; }

 private:
  bool on_terminal_;
  Author author_;
  std::size_t length_ = 0;
  bool redrawn_ = false;
};

class Sink {
 public:
  virtual ~Sink() = default;

  // Never blocks or refuses, and keeps `bytes` in one piece.
  virtual void write(Stream stream, Author author, std::string_view bytes) = 0;
  // Whether writers should pause. The sink's owner is told when there is room again.
  virtual bool full(Stream stream) const = 0;
  // One line of upmi's own, for standard error.
  virtual void say(std::string_view text) = 0;
};

}  // namespace upmi::output
