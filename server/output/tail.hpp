// The end of what a rank has written, for a verdict to repeat. upmi-verdict(7) has the limits.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace upmi::output {

class Tail {
 public:
  static constexpr std::size_t most_bytes = 8192;
  static constexpr std::size_t most_lines = 20;
  static constexpr std::size_t longest_shown = 400;

  void add(std::string_view bytes);
  // Printable, without colours or empty lines. A progress bar shows its last state.
  std::vector<std::string> lines() const;

 private:
  std::string bytes_;
};

}  // namespace upmi::output
