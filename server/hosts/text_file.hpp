// The files that users write for a launch: of hosts, of ranks and of programs.
#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <string_view>

namespace upmi {

constexpr std::size_t max_text_file_size = std::size_t{32} << 20;

// Reads the file once, so it may be a pipe. Throws UsageError.
std::string read_text_file(const std::string& path);

// Gives each line and its number, however the editor ended it or marked the file. A UsageError
// from `take` is thrown on with the file and line in front.
void for_each_line(std::string_view text, std::string_view file_name,
                   const std::function<void(std::string_view, std::size_t)>& take);

std::string lower_case(std::string_view text);

}  // namespace upmi
