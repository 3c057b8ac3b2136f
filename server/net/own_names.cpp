#include "server/net/own_names.hpp"

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>
#include <thread>

#include "server/net/interfaces.hpp"

namespace upmi::net {
namespace {

constexpr std::size_t most_threads = 8;
constexpr std::chrono::seconds lookup_limit{2};

// The threads share ownership, since a lookup cannot be called back.
class Lookups {
 public:
  explicit Lookups(const std::vector<std::string>& names)
      : unasked_(names.begin(), names.end()), unanswered_(unasked_.size()) {}

  void work() {
    std::unique_lock lock(mutex_);
    while (!unasked_.empty()) {
      std::string name = std::move(unasked_.front());
      unasked_.pop_front();
      lock.unlock();
      const bool is_own = std::ranges::any_of(
          addresses_named(name), [this](const std::string& ip) { return is_own_address(ip); });
      lock.lock();
      if (is_own) own_names_.insert(std::move(name));
      if (--unanswered_ == 0) all_answered_.notify_one();
    }
  }

  std::set<std::string> await_answers() {
    std::unique_lock lock(mutex_);
    all_answered_.wait_for(lock, lookup_limit, [this] { return unanswered_ == 0; });
    unasked_.clear();
    return own_names_;
  }

 private:
  bool is_own_address(const std::string& ip) const {
    return Address{.ip = ip}.is_loopback() ||
           std::ranges::count(own_addresses_, ip, &Address::ip) > 0;
  }

  const std::vector<Address> own_addresses_ = own_addresses();
  std::mutex mutex_;
  std::condition_variable all_answered_;
  std::deque<std::string> unasked_;
  std::size_t unanswered_;
  std::set<std::string> own_names_;
};

}  // namespace

std::set<std::string> own_names_among(const std::vector<std::string>& names) {
  if (names.empty()) return {};
  const std::size_t threads = std::min(names.size(), most_threads);
  const auto lookups = std::make_shared<Lookups>(names);
  for (std::size_t i = 0; i < threads; ++i) std::thread([lookups] { lookups->work(); }).detach();
  return lookups->await_answers();
}

}  // namespace upmi::net
