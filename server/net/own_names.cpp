#include "server/net/own_names.hpp"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <future>
#include <memory>
#include <thread>

#include "server/net/interfaces.hpp"

namespace upmi::net {
namespace {

constexpr std::size_t most_threads = 8;
constexpr std::chrono::seconds lookup_limit{2};

// The threads share ownership, since a lookup cannot be cancelled.
struct Lookups {
  std::vector<std::packaged_task<std::vector<std::string>()>> tasks;
  std::atomic<std::size_t> next = 0;
};

}  // namespace

std::set<std::string> own_names_among(const std::vector<std::string>& names) {
  if (names.empty()) return {};
  const std::vector<Address> own = own_addresses();
  const auto lookups = std::make_shared<Lookups>();
  std::vector<std::future<std::vector<std::string>>> answers;
  answers.reserve(names.size());
  for (const std::string& name : names)
    answers.push_back(
        lookups->tasks.emplace_back([name] { return addresses_named(name); }).get_future());
  const auto work = [lookups] {
    for (auto i = lookups->next++; i < lookups->tasks.size(); i = lookups->next++)
      lookups->tasks[i]();
  };
  for (std::size_t i = 0; i < std::min(names.size(), most_threads); ++i) std::thread(work).detach();

  const auto is_own = [&](const std::string& ip) {
    return Address{.ip = ip}.is_loopback() || std::ranges::count(own, ip, &Address::ip) > 0;
  };
  const auto deadline = std::chrono::steady_clock::now() + lookup_limit;
  std::set<std::string> found;
  for (std::size_t i = 0; i < names.size(); ++i) {
    const bool is_answered = answers[i].wait_until(deadline) == std::future_status::ready;
    if (is_answered && std::ranges::any_of(answers[i].get(), is_own)) found.insert(names[i]);
  }
  lookups->next = names.size();  // The threads start no more lookups.
  return found;
}

}  // namespace upmi::net
