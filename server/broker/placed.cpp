// `upmi broker --placed`: bootstrap over the standard streams.

#include <sys/stat.h>
#include <unistd.h>

#include "server/broker/broker.hpp"
#include "server/broker/greeting.hpp"
#include "server/broker/node.hpp"
#include "server/io/line_reader.hpp"
#include "server/io/pipe.hpp"
#include "server/launch/front.hpp"
#include "server/launch/root.hpp"
#include "server/process/descriptor_limit.hpp"

namespace upmi::broker {
namespace {

void tell_launcher(const BootMessage& message) {
  write_all(STDOUT_FILENO, format_boot_line(message));
}

class Placed {
 public:
  int run() {
    try {
      tell_launcher(Greeting{slurm_node_, network_id()});
      loop_.run_until([&] { return node_.tree_is_up() || launcher_.ended(); });
      if (!node_.tree_is_up()) return 1;
      ReportFile none("");
      return node_.run(none);
    } catch (const std::runtime_error& error) {
      if (node_.tree_is_up()) throw;
      tell_launcher(Failure{error.what(), position_ ? position_->host : slurm_node_});
      return 1;
    }
  }

 private:
  void hear(std::string_view line) {
    const auto message = parse_boot_line(line);
    if (!message) return;
    std::visit(Overloaded{
                   [&](const Assignment& assignment) { take_seat(assignment); },
                   [&](const Introduction& other) {
                     if (std::count(neighbours_.begin(), neighbours_.end(), other.broker) > 0) {
                       cards_[other.broker] = other.card;
                     }
                   },
                   [&](const Go& /*go*/) { node_.connect(cards_); },
                   [&](const Failure& failure) { throw std::runtime_error(failure.text); },
                   [&](const Greeting& /*greeting*/) {},
               },
               *message);
  }

  void take_seat(const Assignment& given) {
    if (!given.slurm_node.empty() && given.slurm_node != slurm_node_) return;
    position_ = {
        {given.brokers, given.options.fanout}, given.self, given.host, given.options, given.reach};
    neighbours_ = position_->neighbours();
    tell_launcher(Introduction{given.self, node_.listen(*position_)});
  }

  std::string slurm_node_{environment_variable("SLURMD_NODENAME").value_or("")};
  std::optional<TreePosition> position_;
  std::vector<int> neighbours_;
  std::map<int, Card> cards_;
  io::Loop loop_;
  Node node_{loop_, {}};
  io::LineReader launcher_{loop_, io::copy_of_stdin(),
                           [this](std::string_view line) { hear(line); }};
};

}  // namespace

int run_placed() {
  struct stat input {};
  if (fstat(STDIN_FILENO, &input) != 0 || !(S_ISFIFO(input.st_mode) || S_ISSOCK(input.st_mode))) {
    throw UsageError("--placed is for upmi start to use, through a login without a terminal");
  }
  if (const auto status = launch::fork_supervisor(false)) return *status;
  process::raise_descriptor_limit();
  return Placed().run();
}

}  // namespace upmi::broker
