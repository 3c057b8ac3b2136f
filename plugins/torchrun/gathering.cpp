#include "plugins/torchrun/gathering.hpp"

#include <poll.h>
#include <sys/socket.h>

#include <cerrno>
#include <list>
#include <map>
#include <utility>

#include "libupmi/base/failure.hpp"
#include "libupmi/base/text.hpp"
#include "plugins/torchrun/message.hpp"
#include "plugins/torchrun/socket.hpp"
#include "plugins/torchrun/tcp_store.hpp"

namespace upmi::plugins::torchrun {
namespace {

// The number is the version of the messages.
constexpr std::string_view mark = "upmi-2 ";
constexpr std::size_t longest_introduction = 4096;

std::string job_of(const Worker& worker) {
  return concat(worker.size, " workers with the run ID ", worker.run_id);
}

// A socket whose buffer is empty has room for a few words, so this never has to wait.
void tell(const Socket& socket, std::string_view bytes) {
  guarded(nullptr, [&] { socket.send(bytes, 0); });
}

class Gathering {
 public:
  Gathering(Descriptor listener, const Credentials& credentials, const Worker& rank_0)
      : listener_(std::move(listener)),
        greeting_(greeting(credentials.listener_id)),
        token_(credentials.token),
        rank_0_(rank_0) {}

  std::vector<Member> run(WaitNotice& notice, upmi_deadline deadline) {
    const std::string place = concat(" to connect to port ", port_of(listener_.get()),
                                     rank_0_.is_on_loopback ? " from this host" : "");
    try {
      while (std::ssize(members_) < rank_0_.size - 1) {
        notice.now_waiting_for(absent_ranks() + place);
        step(deadline);
      }
    } catch (const Failure& failure) {
      const bool is_late = failure.status == UPMI_ETIMEDOUT;
      const std::string reason =
          is_late ? absent_ranks() + " did not join in time" : failure.what();
      for (const auto& [rank, member] : members_) {
        tell(member.socket, encode(Message::Kind::failure, reason));
      }
      throw Failure(failure.status, reason);
    }
    std::vector<Member> members;
    members.reserve(rank_0_.size);
    for (auto& [rank, member] : members_) members.push_back(std::move(member));
    return members;
  }

 private:
  void step(upmi_deadline deadline) {
    std::vector<pollfd> watched;
    watched.reserve(members_.size() + newcomers_.size() + 1);
    for (const auto& [rank, member] : members_) {
      watched.push_back({member.socket.fd(), POLLRDHUP, 0});
    }
    for (const Socket& newcomer : newcomers_) watched.push_back({newcomer.fd(), POLLIN, 0});
    watched.push_back({listener_.get(), POLLIN, 0});
    await_any(watched, deadline);

    auto event = watched.begin();
    for (const auto& [rank, member] : members_) {
      if (event++->revents != 0) throw Failure(UPMI_ELAUNCHER, departure_of(rank, member.host));
    }
    for (auto newcomer = newcomers_.begin(); newcomer != newcomers_.end();) {
      const bool is_settled = event++->revents != 0 && hear(*newcomer);
      newcomer = is_settled ? newcomers_.erase(newcomer) : std::next(newcomer);
    }
    if (event->revents != 0) accept_newcomers();
  }

  void accept_newcomers() {
    while (Descriptor accepted{accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC)}) {
      tell(newcomers_.emplace_back(std::move(accepted), "a worker"), greeting_);
    }
    // Any other error concerns only the connection that was to be accepted.
    if (errno == EMFILE || errno == ENFILE || errno == ENOMEM || errno == ENOBUFS) {
      throw Failure(UPMI_ESYSTEM, "rank 0 needs a descriptor for each of ", rank_0_.size,
                    " workers: ", error_text(errno), "; raise ulimit -n");
    }
  }

  // Returns whether the newcomer has become a member or is to be dropped.
  bool hear(Socket& newcomer) {
    if (!newcomer.receive() || newcomer.unread().size() > longest_introduction) return true;
    std::string_view line = newcomer.unread();
    if (line.find(mark) == std::string_view::npos || !line.ends_with('\n')) return false;
    line.remove_prefix(line.find(mark) + mark.size());
    line.remove_suffix(1);
    if (take_until(line, ' ') != token_) return true;
    const int rank = parse_number<int>(take_until(line, ' ')).value_or(0);
    std::string host(take_until(line, '\t'));
    std::string objection;
    if (line != job_of(rank_0_) || rank < 1 || rank >= rank_0_.size) {
      objection = concat("the rank 0 on ", host_name(), " belongs to a job of ", job_of(rank_0_));
    } else if (const auto twin = members_.find(rank); twin != members_.end()) {
      objection = concat("a process on ", printable(twin->second.host), " is rank ", rank, " too");
    } else {
      newcomer.consume(newcomer.unread().size());
      members_.emplace(rank, Member{rank, std::move(host), std::move(newcomer)});
      while (members_.contains(first_absent_)) ++first_absent_;
      return true;
    }
    objection += "; check RANK and WORLD_SIZE, and give each job a MASTER_PORT of its own";
    tell(newcomer, encode(Message::Kind::failure, objection));
    return true;
  }

  std::string absent_ranks() const {
    const auto others = rank_0_.size - 2 - std::ssize(members_);
    return concat("rank ", first_absent_, others > 0 ? concat(" and ", others, " more") : "");
  }

  Descriptor listener_;
  std::string greeting_;
  std::string token_;
  const Worker& rank_0_;
  std::list<Socket> newcomers_;
  std::map<int, Member> members_;
  int first_absent_ = 1;
};

}  // namespace

std::string greeting(std::string_view listener_id) {
  std::string text = concat(mark, listener_id);
  text.resize(probe_reply_size, ' ');
  return text;
}

std::string introduction(const Worker& worker, std::string_view token) {
  return concat(mark, token, ' ', worker.rank, ' ', printable(host_name()), '\t', job_of(worker),
                '\n');
}

std::vector<Member> accept_workers(Descriptor listener, const Credentials& credentials,
                                   const Worker& rank_0, WaitNotice& notice,
                                   upmi_deadline deadline) {
  return Gathering(std::move(listener), credentials, rank_0).run(notice, deadline);
}

}  // namespace upmi::plugins::torchrun
