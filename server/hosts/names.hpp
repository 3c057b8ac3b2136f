// Host names, and patterns such as "rack[1-2]node[01-16,20]" that stand for many.
#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "server/job/cluster.hpp"

namespace upmi {

constexpr std::size_t max_hosts = 65536;
constexpr std::size_t max_host_name = 255;

// Removes and returns the text before the first comma that is outside brackets.
std::string_view take_host_pattern(std::string_view& list);

// The names in order; the last bracket varies fastest. An IPv6 address, in brackets or not,
// stands for itself. Throws UsageError, and checks the limits before it expands anything.
std::vector<std::string> expand_host_pattern(std::string_view pattern);

// For a message: "node[01-16,20],gpu3 and 12 more", in the order given and in at most `width`
// characters. If not even one name fits, it only counts them.
std::string abbreviate_hosts(std::span<const std::string_view> names, std::size_t width);

// The 2 of "+n2", which is Open MPI's name for the third host of a list given elsewhere.
std::optional<std::size_t> relative_host_index(std::string_view name);

// What all spellings of one name have in common. Case matters only in the user's name.
std::string host_key(std::string_view name);
// The same without a domain. An address has none to drop.
std::string short_host_key(std::string_view name);
// Two names that both have a domain must agree in it.
bool is_same_host(std::string_view one, std::string_view other);

// Whether that is "localhost" or this machine's name, with or without its domain.
bool is_this_host(std::string_view name);

}  // namespace upmi
