#include "server/broker/boot/ssh_route.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include "libupmi/base/system.hpp"
#include "libupmi/base/text.hpp"
#include "server/hosts/text_file.hpp"
#include "server/io/signals.hpp"
#include "server/process/capture.hpp"
#include "server/process/program_path.hpp"

namespace upmi::broker {
namespace {

// All logins then meet at one sshd, which other users need too. Each login that is cut short there
// also counts against this host under OpenSSH's PerSourcePenalties.
constexpr std::size_t logins_through_proxy = 32;
// Relays take as long as two of the root's own batches.
constexpr std::size_t most_hosts_without_relays = 256;

enum class Route : std::uint8_t {
  direct,
  renamed,  // Direct, but the host's name is an alias, which may mean another host elsewhere.
  proxied,
};

// A script that is called ssh may not know -G, and log in instead.
bool is_compiled_program(const std::string& name) {
  const auto found = process::find_program(name, "", environment_variable("PATH"));
  if (!found) return false;
  const Descriptor file(open(found->path.c_str(), O_RDONLY | O_CLOEXEC));
  char start[4] = {};
  return read(file.get(), start, sizeof start) > 0 &&
         std::string_view(start, sizeof start) == "\177ELF";
}

// An ssh that does not answer gets the most cautious treatment.
Route ask_for_route(std::vector<std::string> ssh, const std::string& host) {
  if (!is_compiled_program(ssh.front())) return Route::direct;
  ssh.insert(ssh.begin() + 1, "-G");
  ssh.push_back(host);
  const io::Interruptible while_asking;
  const std::optional<std::string> settings =
      process::capture(std::move(ssh), std::chrono::seconds{5});
  if (!settings || contains_any(*settings, {"\nproxyjump ", "\nproxycommand "})) {
    return Route::proxied;
  }
  const std::string same_name = concat("\nhostname ", lower_case(without_user(host)), '\n');
  return contains_any(*settings, {same_name}) ? Route::direct : Route::renamed;
}

// A relay would otherwise log in as its own user to the hosts that name none.
bool have_one_user(const std::vector<Host>& hosts) {
  const auto user_of = [](std::string_view name) { return name.substr(0, name.rfind('@') + 1); };
  return std::ranges::all_of(
      hosts, [&](const Host& host) { return user_of(host.name) == user_of(hosts.front().name); });
}

}  // namespace

LoginPolicy choose_login_policy(const Cluster& cluster, bool may_regroup) {
  // A scheduler's command, such as qrsh, counts its logins and passes on its own environment.
  if (cluster.launcher != Launcher::ssh || !is_ssh(cluster.ssh_command) ||
      cluster.hosts.size() <= logins_through_proxy) {
    return {};
  }
  // The first host is often the launcher's own, or a head node with settings of its own.
  const Route route = ask_for_route(cluster.ssh_command, cluster.hosts.back().name);
  if (route == Route::proxied) return {.at_a_time = logins_through_proxy};
  // A restart calls the roll through the logins, so no host's login may depend on another host.
  if (route == Route::renamed || may_regroup || !have_one_user(cluster.hosts)) return {};
  return {.relays_above = most_hosts_without_relays};
}

}  // namespace upmi::broker
