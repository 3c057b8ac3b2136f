#include "server/bind/claims.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include <chrono>
#include <cstddef>
#include <set>
#include <thread>

#include "libupmi/base/text.hpp"
#include "server/process/proc.hpp"

namespace upmi::bind {
namespace {

constexpr std::chrono::seconds longest_wait_for_turn{5};

// A process, and its descriptor for the memfd.
using ClaimAddress = std::pair<int, int>;

// The whole name goes on with "PID/DESCRIPTOR/RANDOM".
std::string announcement_prefix() { return concat("upmi/claim/", geteuid(), '/'); }

// Launches heed each other only if they have the same host name and group. The owner's pid keeps a
// false announcement from presenting one claim as two, through a thread or a lock of that claim.
std::string memfd_name(int owner) {
  constexpr std::size_t longest = 249;
  return concat("upmi-claim/", owner, '/', host_name(), '/',
                environment_variable("UPMI_CLAIM_GROUP").value_or(""))
      .substr(0, longest);
}

std::set<ClaimAddress> announced_claims() {
  const std::string mark = " @" + announcement_prefix();
  const std::string table = read_file("/proc/net/unix");
  std::set<ClaimAddress> addresses;
  for (std::size_t at = table.find(mark); at != table.npos; at = table.find(mark, at + 1)) {
    std::string_view rest = std::string_view(table).substr(at + mark.size());
    const auto pid = parse_number<int>(take_until(rest, '/'));
    const auto descriptor = parse_number<int>(take_until(rest, '/'));
    if (pid && descriptor) addresses.emplace(*pid, *descriptor);
  }
  return addresses;
}

std::string path_of(const Descriptor& file) { return concat("/proc/self/fd/", file.get()); }

// Returns no descriptor unless the address holds a claim that this launch must heed. A false
// announcement could name a device or a FIFO, so O_PATH pins the file without opening it.
Descriptor find_claim(const ClaimAddress& address) {
  const std::string path = concat("/proc/", address.first, "/fd/", address.second);
  Descriptor file(open(path.c_str(), O_PATH | O_CLOEXEC));
  if (!file && errno == EMFILE) throw SystemError(concat("open ", path));
  const std::string expected = concat("/memfd:", memfd_name(address.first), " (deleted)");
  std::string name(expected.size() + 1, '\0');
  const ssize_t size = file ? readlink(path_of(file).c_str(), name.data(), name.size()) : 0;
  struct stat status {};
  const bool is_genuine = size == std::ssize(expected) && name.starts_with(expected) &&
                          fstat(file.get(), &status) == 0 && S_ISREG(status.st_mode) &&
                          status.st_uid == geteuid();
  return is_genuine ? std::move(file) : Descriptor{};
}

// By their owners' pids, and open for reading. This process's own claim is among them.
std::map<int, Descriptor> open_claims() {
  std::map<int, Descriptor> claims;
  for (const ClaimAddress& address : announced_claims()) {
    const Descriptor file = find_claim(address);
    if (!file) continue;
    claims[address.first].reset(
        check(open(path_of(file).c_str(), O_RDONLY | O_CLOEXEC), "open a claim"));
  }
  return claims;
}

// A line for each CPU or GPU: "cpu 3", "gpu 0000:07:00.0".
std::string encode_claim(const Claim& claim) {
  std::string text;
  for (const int cpu : claim.cpus) append(text, "cpu ", cpu, '\n');
  for (const std::string& gpu : claim.gpus) append(text, "gpu ", gpu, '\n');
  return text;
}

Claim decode_claim(int pid, std::string_view text) {
  Claim claim{pid};
  for (std::string_view line : split(text, '\n')) {
    const std::string_view kind = take_until(line, ' ');
    if (kind == "gpu") claim.gpus.emplace(line);
    const auto cpu = parse_number<std::uint16_t>(line);
    if (kind == "cpu" && cpu) claim.cpus.insert(*cpu);
  }
  return claim;
}

}  // namespace

std::vector<Claim> read_other_claims() {
  std::vector<Claim> claims;
  for (const auto& [owner, file] : open_claims()) {
    if (!process::descends_from(getpid(), owner))
      claims.push_back(decode_claim(owner, read_file(path_of(file))));
  }
  return claims;
}

OwnClaim::OwnClaim()
    : memory_(check(memfd_create(memfd_name(getpid()).c_str(), MFD_CLOEXEC), "create a memfd")),
      announcement_(check(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0), "create a socket")) {
  if (!process::proc_shows_own_processes()) throw SystemError("find this process in /proc", ENOENT);
  // Nobody can take a name in advance that ends in a random number.
  std::uint64_t random = 0;
  check(getrandom(&random, sizeof random, 0), "name a socket");
  const std::string name =
      concat('\0', announcement_prefix(), getpid(), '/', memory_.get(), '/', random);
  sockaddr_un address{.sun_family = AF_UNIX};
  const socklen_t size =
      offsetof(sockaddr_un, sun_path) + name.copy(address.sun_path, sizeof address.sun_path);
  check(::bind(announcement_.get(), reinterpret_cast<const sockaddr*>(&address), size),
        "name a socket");
}

// A turn is a lock on every announced claim. Of two launches, the one that announced later sees the
// other's claim, so both need that lock. All lock in the same order, which rules out a deadlock.
OwnClaim::Turn OwnClaim::take_turn() const {
  const auto deadline = std::chrono::steady_clock::now() + longest_wait_for_turn;
  Turn turn{open_claims()};
  for (const auto& [owner, lock] : turn.locks) {
    while (flock(lock.get(), LOCK_EX | LOCK_NB) != 0 && !turn.timed_out) {
      if (errno != EWOULDBLOCK) throw SystemError("lock a claim");
      std::this_thread::sleep_for(std::chrono::milliseconds{1});
      turn.timed_out = std::chrono::steady_clock::now() > deadline;
    }
  }
  return turn;
}

void OwnClaim::replace(const Claim& claim) const {
  check(ftruncate(memory_.get(), 0), "write a claim");
  check(lseek(memory_.get(), 0, SEEK_SET), "write a claim");
  if (const int error = write_all(memory_.get(), encode_claim(claim))) {
    throw SystemError("write a claim", error);
  }
}

}  // namespace upmi::bind
