// The pages of `upmi help TOPIC`. Each has examples, a few words, and the options of upmi start
// whose heading names the topic.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "cli/options.hpp"

namespace upmi::cli {

std::vector<std::string_view> topic_names();

// One line for each topic, but for the topic named `except`.
std::string list_of_topics(std::string_view except = "");

// "; see upmi help recovery" for the topics that mention `word`, or nothing if none does.
std::string topics_that_mention(std::string_view word, const OptionTable& options);

// Returns nullopt if no topic has that name. `options` are those of upmi start.
std::optional<std::string> topic_page(std::string_view name, const OptionTable& options);

}  // namespace upmi::cli
