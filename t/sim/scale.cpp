// scale [RANKS HOSTS]: what a very large job costs each broker, in messages, bytes and memory.
//
// Every host has a real engine, and every message goes through the real codec. Ranks answer at
// once and hosts take turns, so this says nothing about time.
#include <algorithm>
#include <csignal>
#include <cstdio>
#include <deque>
#include <functional>

#include "libupmi/wire/pmi1.hpp"
#include "libupmi/wire/pmi2.hpp"
#include "server/engine/engine.hpp"
#include "server/job/cluster.hpp"
#include "t/sim/heap_meter.hpp"
#include "t/sim/link.hpp"
#include "t/sim/memory_platform.hpp"
#include "t/sim/oracle.hpp"

namespace upmi::sim {
namespace {

using namespace engine;
using wire::pmi2::Frame;

enum class Cards : std::uint8_t { none, per_host, per_rank, ring };

struct Work {
  const char* name;
  Cards cards = Cards::none;
  int status = 0;  // If not 0, the last rank exits with it instead of entering the barrier.
  MapBy map_by = MapBy::block;
  int places = 0;  // If not 0, that many are all that `upmi where` is to find, before the barrier.
};

constexpr std::size_t card_size = 64;

struct Traffic {
  std::size_t messages = 0;
  std::size_t bytes = 0;
};

struct Costs {
  Traffic link;  // Each figure is the largest of any link, or of any broker.
  Traffic broker;
  std::ptrdiff_t heap = 0;  // Of any broker but the root.
  std::ptrdiff_t root_heap = 0;
};

class Cluster {
 public:
  Cluster(const Work& work, int ranks, int hosts)
      : work_(work), tree_{hosts, TreeOptions{}.fanout}, hosts_(hosts) {
    job_.spec.programs = {{.count = ranks}};
    job_.spec.pmi = PmiOffer::pmi;
    job_.placement = place(ranks, std::vector<int>(hosts), {.map_by = work.map_by});
  }

  // Each rank initialises, may put a card, enters a barrier, reads a card, finalizes and exits.
  Costs run() {
    // A host hears of a barrier that another has opened, perhaps before it has started a rank.
    for (int host = 0; host < tree_.hosts; ++host) {
      visit(host, [&] {
        hosts_[host].engine =
            std::make_unique<Engine>(job_, Site{tree_, host, concat("host", host), &platform_});
      });
    }
    for (int host = 0; host < tree_.hosts; ++host) visit(host, [&] { start_ranks(host); });
    if (work_.places > 0) {
      visit(0, [&] { hosts_[0].engine->ask_where({}); });
      deliver_all();
      expect(places_told_ == work_.places, work_.name, ": the root was told of ", places_told_);
    }
    for (int host = 0; host < tree_.hosts; ++host) visit(host, [&] { launch(host); });
    deliver_all();
    expect(status_ == work_.status, work_.name, ": the job did not end as it should");

    Costs costs{.root_heap = hosts_.front().heap.peak};
    const auto raise = [](Traffic& most, const Traffic& each) {
      most = {std::max(most.messages, each.messages), std::max(most.bytes, each.bytes)};
    };
    for (const Host& host : hosts_) {
      raise(costs.link, host.uplink);
      raise(costs.broker, host.all_links);
      if (&host != &hosts_.front()) costs.heap = std::max(costs.heap, host.heap.peak);
    }
    return costs;
  }

 private:
  struct Host {
    std::unique_ptr<Engine> engine;
    std::vector<int> ranks;
    Traffic uplink;
    Traffic all_links;
    HeapAccount heap;
  };

  void deliver_all() {
    while (!in_flight_.empty()) {
      const auto [host, parcel] = std::move(in_flight_.front());
      in_flight_.pop_front();
      deliver(tree_.parent_of(host), host, parcel);
    }
  }

  void start_ranks(int number) {
    Host& host = hosts_[number];
    host.ranks = job_.placement.ranks_on(number);
    for (ProcessId id = 0; id < std::ssize(host.ranks); ++id) host.engine->started(id, 1000 + id);
  }

  // A few ranks, spread over the job, are each in a place of their own.
  StackReport look(const SampleStacks& order, int host) const {
    const int spacing = job_.placement.size / work_.places;
    StackReport report{order.query.serial};
    for (const SampleStacks::Subject& each : order.subjects) {
      const int own = each.rank.rank % spacing == 0 ? each.rank.rank / spacing : 0;
      const StackFrame frame{"exchange_halo", "/home/user/solver/build/solver", 1,
                             static_cast<std::uint64_t>(0x1000 + own % work_.places)};
      report.where.add({.activity = Activity::waiting,
                        .call = "MPI_Allreduce",
                        .frames = {4, frame},
                        .host = concat("host", host),
                        .ranks = Members(each.rank)});
    }
    return report;
  }

  void launch(int number) {
    Host& host = hosts_[number];
    const auto count = static_cast<ProcessId>(host.ranks.size());
    for (ProcessId id = 0; id < count; ++id) {
      if (work_.cards == Cards::ring) {
        const std::string card(card_size, 'c');
        host.engine->receive(id, "cmd=init pmi_version=2\n");
        host.engine->receive(id,
                             Frame("ring").add("ring-left", card).add("ring-right", card).bytes());
        continue;
      }
      const int rank = host.ranks[id];
      host.engine->receive(id, wire::pmi1::init_request);
      if (work_.cards == Cards::per_rank || (work_.cards == Cards::per_host && id == 0)) {
        host.engine->receive(id, wire::pmi1::line("put", "key", concat("card", rank), "value",
                                                  std::string(card_size, 'c')));
      }
      if (work_.status != 0 && rank == job_.placement.size - 1) {
        host.engine->exited(id, {.code = work_.status});
      } else {
        host.engine->receive(id, "cmd=barrier_in\n");
      }
    }
  }

  void answer(Engine& engine, const Reply& reply) const {
    expect(reply.bytes.find("rc=0") != std::string::npos, "a rank got ", quote(reply.bytes));
    if (reply.bytes.starts_with("cmd=barrier_out")) {
      if (work_.cards != Cards::none) engine.receive(reply.process, "cmd=get key=card0\n");
      engine.receive(reply.process, "cmd=finalize\n");
    } else if (reply.bytes.find("ring-response") != std::string::npos) {
      engine.receive(reply.process, "cmd=finalize\n");
    } else if (reply.bytes.starts_with("cmd=finalize_ack")) {
      engine.exited(reply.process, {});
    }
  }

  // Gives a host its turn. What it sends down is delivered depth first, so that only one host at
  // a time holds the store.
  void visit(int number, const std::function<void()>& input) {
    Host& host = hosts_[number];
    std::vector<Parcel<Down>> going_down;
    const Overloaded obey{
        [&](const Reply& reply) { answer(*host.engine, reply); },
        [&](const Inspect&) { host.engine->ending().inspected(); },
        [&](const Kill&) {
          for (ProcessId id = 0; id < std::ssize(host.ranks); ++id) {
            if (host.engine->process(id).running()) host.engine->exited(id, {.signal = SIGKILL});
          }
        },
        [&](const SampleStacks& order) { host.engine->stacks().sampled(look(order, number)); },
        [&](const FindLines& order) {
          Whereabouts where = order.where;
          for (Place& place : where.places) {
            for (StackFrame& frame : place.frames) {
              frame.build = 0;
              frame.file = "/home/user/solver/src/solver.c";
              frame.line = static_cast<int>(frame.address);
            }
          }
          host.engine->stacks().lines_found(order.serial, std::move(where));
        },
        [&](const TellWhere& tell) { places_told_ = static_cast<int>(tell.where.places.size()); },
        [&](const AwaitBackground& order) { host.engine->ending().idle(order.respite); },
        [&](const CleanUp&) { host.engine->ending().cleaned_up(); },
        [&](const ToParent& up) {
          const Charge to_nobody(nullptr);
          in_flight_.emplace_back(number, up.message);
        },
        [&](const ToChildren& down) {
          const Charge to_nobody(nullptr);
          going_down.emplace_back(down.message);
        },
        [&](const Conclude& end) { status_ = end.verdict.cause.status; },
        [](const auto&) {},
    };
    {
      const Charge charge(&host.heap);
      input();
      while (const auto action = host.engine->next()) std::visit(obey, *action);
    }
    for (const Parcel<Down>& parcel : going_down) {
      for (int child = tree_.first_child(number); child < tree_.first_child(number + 1); ++child) {
        deliver(number, child, parcel);
      }
    }
  }

  template <class Message>
  void deliver(int parent, int child, const Parcel<Message>& parcel) {
    for (Traffic* each :
         {&hosts_[child].uplink, &hosts_[child].all_links, &hosts_[parent].all_links}) {
      ++each->messages;
      each->bytes += parcel.size();
    }
    const int to = std::is_same_v<Message, Up> ? parent : child;
    visit(to, [&] {
      if constexpr (std::is_same_v<Message, Up>) {
        hosts_[to].engine->from_child(child, parcel.open());
      } else {
        hosts_[to].engine->from_parent(parcel.open());
      }
    });
  }

  Work work_;
  Job job_;
  TreeShape tree_;
  MemoryPlatform platform_{work_.places > 0};
  std::vector<Host> hosts_;
  std::deque<std::pair<int, Parcel<Up>>> in_flight_;
  std::optional<int> status_;
  int places_told_ = 0;
};

// Fails if a cost is out of proportion to a host's own ranks and the data that the job exchanges.
void report(const Work& work, int ranks, int hosts) {
  const Costs costs = Cluster(work, ranks, hosts).run();
  std::printf("%-24s %8d %6d %9zu %11zu %11zu %13zu %9td %9td\n", work.name, ranks, hosts,
              costs.link.messages, costs.link.bytes, costs.broker.messages, costs.broker.bytes,
              costs.heap >> 10, costs.root_heap >> 10);
  std::fflush(stdout);

  const int cards[] = {0, hosts, ranks, 2 * hosts};
  std::size_t data = cards[static_cast<int>(work.cards)] * (card_size + 24);
  // Ranks that are dealt out in turn form a range for each round, in the list of the killed.
  if (work.map_by == MapBy::node) data += std::size_t{32} * (ranks / hosts);
  data += std::size_t{400} * work.places;
  expect(costs.link.messages <= 16, "a link carries too many messages");
  expect(costs.link.bytes <= 2 * data + 1024, "a link carries too many bytes");
  const auto heap = static_cast<std::ptrdiff_t>(8 * data + 2048 * (ranks / hosts + 32));
  expect(costs.heap <= heap, "a broker takes too much memory");
  // Only the root knows each host's names and slots, for the ranks that may be spawned there.
  expect(costs.root_heap <= heap + std::ptrdiff_t{96} * hosts, "the root takes too much memory");
}

}  // namespace
}  // namespace upmi::sim

int main(int argc, char** argv) {
  using namespace upmi;
  using namespace upmi::sim;
  const int ranks = argc == 3 ? parse_number<int>(argv[1]).value_or(0) : 1 << 20;
  const int hosts = argc == 3 ? parse_number<int>(argv[2]).value_or(0) : 8192;
  if ((argc != 1 && argc != 3) || hosts < 1 || ranks < hosts || ranks > max_ranks) {
    std::fputs("usage: scale [RANKS HOSTS]\n", stderr);
    return 2;
  }
  std::printf("%-24s %8s %6s %9s %11s %11s %13s %9s %9s\n", "simulated", "ranks", "hosts",
              "msgs/link", "bytes/link", "msgs/broker", "bytes/broker", "heap KiB", "root KiB");
  try {
    report({"a barrier"}, ranks, hosts);
    report({"a failure", Cards::none, 3}, ranks, hosts);
    report({"a failure, by node", Cards::none, 3, MapBy::node}, ranks, hosts);
    report({.name = "where, 2 places", .places = 2}, ranks, hosts);
    report({.name = "where, 64 places", .places = std::min(ranks, 64)}, ranks, hosts);
    report({"a card for each host", Cards::per_host}, ranks, hosts);
    report({"a PMI-2 ring", Cards::ring}, ranks, hosts);
    // Every host indexes every card, here all on one core, so this job is smaller.
    report({"a card for each rank", Cards::per_rank}, (ranks + 15) / 16, (hosts + 15) / 16);
  } catch (const std::exception& error) {
    std::puts(error.what());
    return 1;
  }
}
