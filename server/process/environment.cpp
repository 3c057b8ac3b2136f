#include "server/process/environment.hpp"

#include <unistd.h>

#include <algorithm>

namespace upmi::process {
std::string_view name_of(std::string_view entry) { return entry.substr(0, entry.find('=')); }

std::optional<std::string_view> look_up(const Environment& environment, std::string_view name) {
  for (const std::string_view entry : environment) {
    if (name_of(entry) == name && entry.size() > name.size()) return entry.substr(name.size() + 1);
  }
  return std::nullopt;
}

void assign(Environment& environment, std::string entry) {
  std::erase_if(environment,
                [&](const std::string& old) { return name_of(old) == name_of(entry); });
  environment.push_back(std::move(entry));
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
