// `upmi start --hosts`: the root of the tree places the other brokers and introduces them.

#include <unistd.h>

#include <csignal>
#include <deque>

#include "server/broker/broker.hpp"
#include "server/broker/login.hpp"
#include "server/broker/node.hpp"
#include "server/broker/surroundings.hpp"
#include "server/launch/root.hpp"
#include "server/process/children.hpp"
#include "server/process/descriptor_limit.hpp"

namespace upmi::broker {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t logins_at_a_time = 32;

class Placer {
 public:
  Placer(const TreeOptions& options, Cluster cluster, Job job)
      : cluster_(std::move(cluster)),
        job_(std::move(job)),
        guests_(cluster_.hosts.size()),
        position_{{static_cast<int>(guests_.size()) + 1, options.fanout}, 0, host_name(), options} {
  }

  // Throws only while the job has not begun, or if this process itself is in trouble.
  int run(ReportFile& report) {
    process::reserve_descriptors(3 * static_cast<std::int64_t>(guests_.size()) + 64, "the logins");
    log_in_to_more();
    watch_.start(watch_interval);
    loop_.run_until([&] { return greeted_ == guests_.size(); });
    assign_seats();
    loop_.run_until([&] { return cards_.size() == guests_.size() + 1; });
    introduce();
    const int status = node_.run(report);
    close_logins();
    for (const Login& login : logins_) {
      if (!login.dying_words().empty()) write_all(STDERR_FILENO, login.dying_words() + '\n');
    }
    return status;
  }

 private:
  static constexpr Duration watch_interval = 100ms;

  // Broker N + 1.
  struct Guest {
    Login* login = nullptr;
    std::optional<Greeting> greeting;
    Duration waited{};
  };

  bool under_slurm() const { return cluster_.launcher == Launcher::slurm; }

  void log_in_to_more() {
    while (invited_ < guests_.size() && invited_ - greeted_ < logins_at_a_time) {
      const std::size_t first = invited_;
      Login& login = logins_.emplace_back(
          loop_, cloner_, login_command(cluster_, first),
          [this, first](Login& from, const BootMessage& message) { hear(from, first, message); });
      invited_ = under_slurm() ? guests_.size() : first + 1;
      for (std::size_t i = first; i < invited_; ++i) guests_[i].login = &login;
    }
  }

  std::size_t guest_called(const std::string& node) const {
    for (std::size_t i = 0; i < guests_.size(); ++i) {
      if (cluster_.hosts[i].name == node) return i;
    }
    throw std::runtime_error(concat("srun started a broker on ", quote(node),
                                    ", which is not among "
                                    "the hosts; name them as Slurm does"));
  }

  void hear(Login& login, std::size_t index, const BootMessage& message) {
    if (const auto* greeting = std::get_if<Greeting>(&message)) {
      Guest& guest = guests_[under_slurm() ? guest_called(greeting->slurm_node) : index];
      if (!std::exchange(guest.greeting, *greeting)) ++greeted_;
      log_in_to_more();
    } else if (const auto* offer = std::get_if<Introduction>(&message)) {
      if (offer->broker > 0 && offer->broker < position_.tree.hosts)
        cards_[offer->broker] = offer->card;
    } else if (const auto* failure = std::get_if<Failure>(&message)) {
      login.fail(printable(failure->text), failure->host);
    }
  }

  void watch_logins() {
    watch_.start(watch_interval);
    if (node_.suspended()) return;
    elapsed_ += watch_interval;
    if (const auto timeout = job_.spec.rules.timeout; timeout && elapsed_ >= *timeout) {
      throw StartError(timeout_status,
                       concat("timed out after ", format_duration(*timeout), " (--timeout), with ",
                              greeted_, " of ", guests_.size(), " brokers started"));
    }
    // A step may have to wait its turn, and srun has said nothing wrong so far.
    if (under_slurm() && greeted_ == 0) return;
    for (std::size_t i = 0; i < invited_; ++i) {
      Guest& guest = guests_[i];
      const bool our_turn = guest.greeting && greeted_ < guests_.size();
      if (our_turn || cards_.contains(static_cast<int>(i) + 1)) continue;
      if (!guest.greeting && guest.login->is_prompting())
        guest.login->fail("the login asks a question; set up keys");
      guest.waited += watch_interval;
      if (guest.waited < position_.options.connect_timeout) continue;
      guest.login->fail(
          concat("no answer within ", format_duration(position_.options.connect_timeout),
                 " (--connect-timeout)"),
          cluster_.hosts[i].name);
    }
  }

  void assign_seats() {
    const std::string network = network_id();
    const bool all_here = std::all_of(guests_.begin(), guests_.end(), [&](const Guest& guest) {
      return guest.greeting && guest.greeting->network == network;
    });
    position_.reach = all_here ? Reach::this_host : Reach::elsewhere;
    cards_[0] = node_.listen(position_);
    job_.host_labels = {position_.host};
    for (std::size_t i = 0; i < guests_.size(); ++i) {
      const std::string& name = cluster_.hosts[i].name;
      const std::string& label = job_.host_labels.emplace_back(name.substr(name.find('@') + 1));
      guests_[i].login->send(Assignment{under_slurm() ? name : "", static_cast<int>(i) + 1,
                                        position_.tree.hosts, label, position_.options,
                                        position_.reach});
    }
  }

  void introduce() {
    node_.connect(cards_);
    TreePosition position = position_;
    for (Login& login : logins_) {
      ++position.self;
      if (under_slurm()) {
        for (const auto& [number, card] : cards_) login.send(Introduction{number, card});
      } else {
        for (const int number : position.neighbours())
          login.send(Introduction{number, cards_[number]});
      }
      login.send(Go{});
    }
  }

  Start plan(std::vector<std::string> names) {
    watch_.stop();
    for (Login& login : logins_) login.settle();
    launch::add_host_names(job_, std::move(names));
    // srun has exported the environment, with what Slurm sets for each node.
    return {job_, under_slurm() ? std::nullopt : std::optional{own_login_environment()}};
  }

  void login_exited(int pid, const Exit& exit) {
    for (Login& login : logins_) {
      if (login.running() && login.pid() == pid) return login.exited(exit);
    }
  }

  // The brokers are gone. A login to a host that was cut off would never notice.
  void close_logins() {
    for (Login& login : logins_) login.hang_up();
    io::Timer patience(loop_, [] {});
    for (const int signal : {0, SIGTERM, SIGKILL}) {
      for (const Login& login : logins_) login.signal(signal);
      patience.start(under_slurm() ? 2s : 500ms);
      loop_.run_until([&] {
        return !patience.running() ||
               std::none_of(logins_.begin(), logins_.end(), std::mem_fn(&Login::running));
      });
    }
  }

  Cluster cluster_;
  Job job_;
  std::vector<Guest> guests_;
  TreePosition position_;
  std::size_t invited_ = 0;
  std::size_t greeted_ = 0;
  Duration elapsed_{};
  std::map<int, Card> cards_;

  process::ProcessCloner cloner_;
  io::Loop loop_;
  std::deque<Login> logins_;
  io::Timer watch_{loop_, [this] { watch_logins(); }};
  Node node_{
      loop_,
      {.plan = [this](std::vector<std::string> names) { return plan(std::move(names)); },
       .other_child_exited = [this](int pid, const Exit& exit) { login_exited(pid, exit); }}};
};

// Hosts that get no rank need no broker.
Placement place_on(Cluster& cluster, JobSpec& spec) {
  std::vector<int> slots;
  slots.reserve(cluster.hosts.size());
  for (const Host& host : cluster.hosts) slots.push_back(host.slots);
  Placement placement = place_ranks(spec, slots, 1);
  while (placement.count_on(static_cast<int>(cluster.hosts.size())) == 0) cluster.hosts.pop_back();
  return placement;
}

}  // namespace

int run_placing(const TreeOptions& options, Cluster cluster, JobSpec spec) {
  Placement placement = place_on(cluster, spec);
  const Job job = launch::make_job(std::move(spec), std::move(placement));
  ReportFile report(job.spec.report_path);
  if (const auto status = launch::fork_root_supervisor(job, report)) return *status;
  process::raise_descriptor_limit();

  Cause cause{CauseKind::not_started, 1};
  try {
    return Placer(options, std::move(cluster), job).run(report);
  } catch (const StartError& error) {
    cause.status = error.status;
    cause.text = error.what();
    if (error.status == timeout_status) cause.kind = CauseKind::timeout;
    if (error.status > signal_status_base) cause.kind = CauseKind::interrupted;
  } catch (const std::runtime_error& error) {
    cause.text = error.what();
  }
  // The logins have been told to end, and a broker whose login ends this early exits.
  process::await_children(1s);
  process::kill_descendants();
  io::Loop loop;
  output::Console console(loop, [] {});
  console.hurry(cause);
  console.ranks_gone();
  return launch::deliver_verdict(loop, console, report, job, {cause});
}

}  // namespace upmi::broker
