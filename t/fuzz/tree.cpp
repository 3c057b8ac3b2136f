// What brokers send each other, through the codec and on into real engines.
#include "libupmi/base/text.hpp"
#include "server/broker/boot/greeting.hpp"
#include "server/broker/protocol.hpp"
#include "server/broker/wire_up.hpp"
#include "server/engine/engine.hpp"
#include "server/job/codec.hpp"
#include "t/fuzz/targets.hpp"
#include "t/sim/memory_platform.hpp"

namespace upmi::fuzz {
namespace {

using namespace engine;

constexpr TreeShape tree_of_five{5, 2};

template <class Message>
std::optional<Message> read(std::string_view bytes) {
  auto message = decode<Message>(bytes);
  if (!message) return message;
  const std::string written = encode(*message);
  const auto again = decode<Message>(written);
  require(again && encode(*again) == written, "a message survives the codec");
  return message;
}

void drain(Engine& engine) {
  while (const auto action = engine.next()) {
    if (std::holds_alternative<Inspect>(*action)) engine.ending().inspected();
    if (const auto* order = std::get_if<AwaitBackground>(&*action))
      engine.ending().idle(order->respite);
    if (std::holds_alternative<CleanUp>(*action)) engine.ending().cleaned_up();
    if (const auto* order = std::get_if<SampleStacks>(&*action))
      engine.stacks().sampled(order->unanswered("host"));
    if (const auto* order = std::get_if<FindLines>(&*action))
      engine.stacks().lines_found(order->serial, order->where);
    if (const auto* tell = std::get_if<TellWhere>(&*action)) {
      for (const std::string& line : describe_briefly(tell->where)) {
        require(line.find_first_of("\n\x1b") == line.npos, "names from programs stay text");
      }
      json_members(tell->where);
    }
    if (const auto* end = std::get_if<Conclude>(&*action)) describe(end->verdict);
  }
}

void start(const Job& job) {
  if (job.placement.size > 1000) return;
  int ranks = 0;
  for (int host = 0; host < tree_of_five.hosts; ++host) ranks += job.placement.count_on(host);
  require(ranks == job.placement.size, "a valid placement has a host for every rank");
  Engine engine(job, {tree_of_five, 1});
  drain(engine);
}

}  // namespace

// The input is a series of turns, each with its length in front. A turn's first byte says who
// sends the rest: one of the root's two children, the parent of host 1, or a broker as it boots
// or begins a run.
void tree(std::string_view input) {
  const Job job{.spec = {.programs = {{.count = 2}}}, .placement = {2, {{1, 2, 1}}}};
  sim::MemoryPlatform platform(true);
  Engine root(job, {tree_of_five, 0, "", &platform});
  root.ask_where({});
  drain(root);
  Engine inner(job, {tree_of_five, 1});
  inner.started(0, 100);
  inner.receive(0, "cmd=init pmi_version=1\ncmd=lookup_name service=s\ncmd=barrier_in\n");

  Time now{};
  Decoder turns{input};
  for (std::string turn; turns.get(turn) && !turn.empty();) {
    const int sender = turn[0] & 3;
    const std::string_view bytes = std::string_view(turn).substr(1);
    if (sender == 3) {
      read<broker::Ready>(bytes);
      if (const auto plan = broker::decode_plan(bytes, tree_of_five.hosts)) start(plan->job);
      broker::parse_boot_line(bytes);
      if (const auto boot = read<broker::BootLine>(bytes)) {
        const auto again = broker::parse_boot_line(trim(broker::format_boot_line(*boot)));
        require(again && again->message.index() == boot->message.index(),
                "a message survives as a line");
      }
    } else if (sender != 0) {
      const auto up = read<broker::Upward>(bytes);
      if (up && std::holds_alternative<Up>(*up)) root.from_child(sender, std::get<Up>(*up));
    } else if (const auto down = read<broker::Downward>(bytes)) {
      if (std::holds_alternative<Down>(*down)) inner.from_parent(std::get<Down>(*down));
    }
    root.advance(now += std::chrono::seconds{4});
    drain(root);
    drain(inner);
  }
}

}  // namespace upmi::fuzz
