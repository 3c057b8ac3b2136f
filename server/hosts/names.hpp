// Host names, and patterns such as "rack[1-2]node[01-16,20]" that stand for many.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace upmi {

constexpr std::size_t max_hosts = 65536;
constexpr std::size_t max_host_name = 255;

// Removes and returns the text before the first comma that is outside brackets.
std::string_view take_host_pattern(std::string_view& list);

// The names in order; the last bracket varies fastest. An IPv6 address, in brackets or not,
// stands for itself. Throws UsageError, and checks the limits before it expands anything.
std::vector<std::string> expand_host_pattern(std::string_view pattern);

// Whether that is "localhost" or this machine's name, with or without its domain.
bool is_this_host(std::string_view name);

}  // namespace upmi
