#include "t/sim/boot/scenario.hpp"

#include <algorithm>
#include <stdexcept>
#include <utility>
#include <vector>

#include "libupmi/base/text.hpp"

namespace upmi::sim {
namespace {

using namespace std::chrono_literals;

// The message has to hold one of these.
std::vector<std::string_view> words_for(Mishap mishap) {
  switch (mishap) {
    case Mishap::none:
      return {};
    case Mishap::no_address:
      return {"no such interface"};
    case Mishap::firewall:
      return {"check the firewall"};
    case Mishap::own_key_damaged:
    case Mishap::parents_key_damaged:
      return {"wrong key"};
    case Mishap::silence:
      return {"silent for", "no answer within", "did not reach"};
    case Mishap::login_refused:
      return {"the login ended"};
    case Mishap::login_lost:
    case Mishap::killed:
      return {"the login ended", "its connection closed"};
  }
  return {};
}

// One that comes after the victim has reported in is the running job's to deal with.
bool may_come_too_late(Mishap mishap) {
  return mishap == Mishap::silence || mishap == Mishap::login_lost || mishap == Mishap::killed;
}

bool damages_a_key(Mishap mishap) {
  return mishap == Mishap::own_key_damaged || mishap == Mishap::parents_key_damaged;
}

bool shows_only_by_silence(Mishap mishap) {
  return mishap == Mishap::silence || mishap == Mishap::firewall;
}

}  // namespace

BootScenario::BootScenario(Random& random)
    : way(random.among({Way::ssh, Way::ssh, Way::srun, Way::outer_launcher})),
      brokers(random.between(2, random.among({4, 8, 8, 20, 48}))),
      options{.fanout = random.among({1, 2, 3, 16})},
      network_latency(random.among<Duration>({100us, 5ms})),
      login_latency(random.among<Duration>({100us, 20ms, 400ms})),
      jump_host(way == Way::ssh && random.one_in(3)),
      strangers(random.among({0, 0, 1, 30})),
      mishap(static_cast<Mishap>(random.between(
          1, static_cast<int>(way == Way::outer_launcher ? Mishap::silence : Mishap::killed)))),
      victim(random.between(1, brokers - 1)),
      strikes_after(random.up_to(5 * login_latency + 2 * network_latency)) {
  if (random.one_in(3)) mishap = Mishap::none;
  if (way != Way::ssh || random.one_in(2)) return;
  // Scaled down, so that a small launch has relays.
  policy = {.at_a_time = random.among<std::size_t>({2, 5, 16}),
            .relays_above = 3,
            .hosts_per_relay = random.among<std::size_t>({2, 5})};
  peer_logins = random.among({PeerLogins::work, PeerLogins::work, PeerLogins::are_refused,
                              PeerLogins::hang, PeerLogins::some_are_refused});
}

const std::map<Mishap, const char*>& mishap_words() {
  static const std::map<Mishap, const char*> words = {
      {Mishap::none, "came up"},
      {Mishap::no_address, "had a host with no address"},
      {Mishap::firewall, "met a firewall"},
      {Mishap::own_key_damaged, "had a child's key damaged"},
      {Mishap::parents_key_damaged, "had a parent's key damaged"},
      {Mishap::silence, "had a host fall silent"},
      {Mishap::login_refused, "were refused a login"},
      {Mishap::login_lost, "lost a login"},
      {Mishap::killed, "had a broker killed"},
  };
  return words;
}

std::string BootScenario::describe() const {
  constexpr const char* ways[] = {"ssh", "srun", "an outer launcher"};
  std::string text = concat(brokers, " brokers at fanout ", options.fanout, ", started by ",
                            ways[static_cast<int>(way)], jump_host ? " through a jump host" : "");
  constexpr const char* peers[] = {"work", "are refused", "hang", "are partly refused"};
  if (policy.relays_above != SIZE_MAX) {
    append(text, ", with relays whose logins ", peers[static_cast<int>(peer_logins)]);
  }
  if (mishap != Mishap::none)
    append(text, ", that ", mishap_words().at(mishap), ": broker ", victim);
  return text;
}

std::string simulated_host(int broker) { return concat("host", 100 + broker); }

void check_outcome(const BootScenario& scenario, const BootOutcome& outcome) {
  const std::string message = outcome.failure.value_or("");
  const auto says = [&](std::string_view words) { return message.find(words) != message.npos; };
  const auto require = [&](bool holds, std::string_view complaint) {
    if (!holds) throw std::runtime_error(concat(complaint, ": ", message));
  };
  const bool names_victim = says(simulated_host(scenario.victim));

  require(!says("a bug in upmi"), "a library's exception ended the launch");
  require(!says("wrong key") || (damages_a_key(scenario.mishap) && names_victim),
          "a sound key was refused");
  require(!outcome.left_running, concat("broker ", outcome.left_running.value_or(0), " hangs"));
  require(scenario.way != Way::ssh || outcome.most_under_way <= scenario.policy.at_a_time,
          "the root made too many logins at a time");
  if (scenario.mishap == Mishap::none) {
    require(!outcome.failure, "a healthy launch failed");
    require(outcome.brokers_up == scenario.brokers, "a broker was left out");
    require(scenario.peer_logins != PeerLogins::work || scenario.jump_host ||
                std::cmp_less_equal(outcome.own_logins,
                                    scenario.policy.most_own_logins(scenario.brokers - 1)),
            "the root made more logins than it has descriptors for");
  } else if (outcome.failure) {
    require(names_victim, "the host is not named");
    require(std::ranges::any_of(words_for(scenario.mishap), says), "the cause is not named");
    require(shows_only_by_silence(scenario.mishap) || scenario.peer_logins == PeerLogins::hang ||
                outcome.failed_after < std::chrono::seconds{10},
            "the launch waited for a timeout");
  } else {
    require(may_come_too_late(scenario.mishap), "a doomed launch succeeded");
  }
}

}  // namespace upmi::sim
