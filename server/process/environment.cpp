#include "server/process/environment.hpp"

#include <unistd.h>

#include <algorithm>
#include <deque>
#include <unordered_map>

namespace upmi::process {

std::string_view name_of(std::string_view entry) { return entry.substr(0, entry.find('=')); }

std::optional<std::string_view> look_up(const Environment& environment, std::string_view name) {
  for (const std::string_view entry : environment) {
    if (name_of(entry) == name && entry.size() > name.size()) return entry.substr(name.size() + 1);
  }
  return std::nullopt;
}

void assign(Environment& environment, const Environment& entries) {
  if (entries.empty()) return;
  std::unordered_map<std::string_view, const std::string*> last;
  for (const std::string& entry : entries) last[name_of(entry)] = &entry;
  std::erase_if(environment, [&](const std::string& old) { return last.contains(name_of(old)); });
  for (const std::string& entry : entries) {
    if (last[name_of(entry)] == &entry) environment.push_back(entry);
  }
}

// setenv() searches all variables for each one that it sets.
void replace_own_environment(Environment environment) {
  // A broker gets the same environment for each attempt, and must not keep a copy for each.
  if (environment == own_environment()) return;
  // Whoever has called getenv() may still hold on to the earlier ones.
  static auto& kept = *new std::deque<std::pair<Environment, std::vector<const char*>>>;
  auto& [entries, pointers] = kept.emplace_back();
  entries = std::move(environment);
  pointers = pointers_to(entries);
  environ = const_cast<char**>(pointers.data());
}

Environment own_environment() {
  Environment environment;
  for (char** entry = environ; *entry != nullptr; ++entry) environment.emplace_back(*entry);
  return environment;
}

std::vector<const char*> pointers_to(const std::vector<std::string>& words) {
  std::vector<const char*> pointers;
  pointers.reserve(words.size() + 1);
  for (const std::string& word : words) pointers.push_back(word.c_str());
  pointers.push_back(nullptr);
  return pointers;
}

std::vector<const char*> pointers_to(const Environment& over, const Environment& under) {
  std::vector<const char*> pointers = pointers_to(over);
  pointers.pop_back();
  for (const std::string& entry : under) {
    const std::string_view name(entry.data(), name_of(entry).size() + 1);
    const auto replaces = [&](const std::string& other) { return other.starts_with(name); };
    if (std::none_of(over.begin(), over.end(), replaces)) pointers.push_back(entry.c_str());
  }
  pointers.push_back(nullptr);
  return pointers;
}

}  // namespace upmi::process
