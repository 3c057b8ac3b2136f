// What ranks send, through the parsers and on into a real engine.
#include <csignal>

#include "libupmi/wire/pmi1.hpp"
#include "libupmi/wire/pmi2.hpp"
#include "server/engine/engine.hpp"
#include "t/fuzz/targets.hpp"
#include "t/sim/memory_platform.hpp"

namespace upmi::fuzz {
namespace {

using namespace engine;

bool is_one_reply(std::string_view bytes) {
  wire::Fields fields;
  if (bytes.starts_with("cmd=")) {
    return bytes.find('\n') == bytes.size() - 1 && wire::pmi1::parse_line(bytes, fields);
  }
  const std::size_t header = wire::pmi2::header_size;
  std::string body(bytes.substr(header));
  return wire::pmi2::parse_header(bytes.substr(0, header)) == body.size() &&
         wire::pmi2::parse_body(body, fields);
}

Job two_ranks() {
  Job job{.placement = Placement::on_one_host(2), .name = "job"};
  job.spec.programs = {{.count = 2}};
  job.spec.rules.keep_going = true;
  job.spec.trace = true;
  return job;
}

// The least supervisor that can see a job through.
class Host {
 public:
  Host() : engine_(two_ranks(), {.host_name = "host", .platform = &platform_}) { start(2); }

  void send(ProcessId id, std::string_view bytes) {
    if (id < processes() && running_[id]) engine_.receive(id, bytes);
    drain();
  }

  void exit(ProcessId id, const Exit& exit) {
    if (id >= processes() || !running_[id]) return;
    running_[id] = false;
    engine_.exited(id, exit);
  }

  void finish() {
    for (ProcessId id = 0; id < processes(); ++id) exit(id, {});
    drain();
    require(verdicts_ == 1, "a job whose ranks are gone has one verdict");
  }

 private:
  int processes() const { return static_cast<int>(running_.size()); }

  void start(int count) {
    for (; count > 0; --count) {
      engine_.started(processes(), 100 + processes());
      running_.push_back(true);
    }
  }

  void spawn(int nspace) {
    const Namespace& added = engine_.roster().namespaces.at(nspace);
    const bool small = added.first == processes() && added.end() <= 8;
    if (small) start(added.local_size);
    engine_.launched(nspace, small ? "" : "too many");
  }

  void drain() {
    const Overloaded act{
        [](const Reply& reply) { require(is_one_reply(reply.bytes), "replies are well-formed"); },
        [](const Notice& notice) { require(is_printable(notice.text), "notices are printable"); },
        [&](const StartNamespace& each) { spawn(each.nspace); },
        [&](const Inspect&) { engine_.ending().inspected(); },
        [&](const Kill&) {
          for (ProcessId id = 0; id < processes(); ++id) exit(id, {.signal = SIGKILL});
        },
        [&](const AwaitBackground& order) { engine_.ending().idle(order.respite); },
        [&](const CleanUp&) { engine_.ending().cleaned_up(); },
        [&](const Conclude& end) {
          ++verdicts_;
          for (const std::string& line : describe(end.verdict)) {
            require(is_printable(line), "verdicts are printable");
          }
        },
        [](const auto&) {},
    };
    while (const auto action = engine_.next()) std::visit(act, *action);
  }

  sim::MemoryPlatform platform_;
  Engine engine_;
  std::vector<bool> running_;
  int verdicts_ = 0;
};

// The input is a series of turns, separated by "|". A turn's first byte is a digit, for the process
// that sends the rest, or a letter, for one that exits. `wrap` makes a request of the rest.
void converse(std::string_view input, std::string_view greeting,
              std::string (*wrap)(std::string_view)) {
  Host host;
  host.send(0, greeting);
  host.send(1, greeting);
  for (const std::string_view turn : split(input, '|')) {
    if (turn.empty()) continue;
    const ProcessId id = turn[0] & 3;
    if (turn[0] < '@') {
      host.send(id, wrap(turn.substr(1)));
    } else {
      host.exit(id, {.code = turn[0] & 4});
    }
  }
  host.finish();
}

std::string as_it_is(std::string_view bytes) { return std::string(bytes); }

// Mutations would seldom keep a length right, so add it unless the turn starts with "!".
std::string as_frame(std::string_view body) {
  if (body.starts_with('!')) return std::string(body.substr(1));
  std::string header = concat(body.size());
  header.resize(wire::pmi2::header_size, ' ');
  return header.append(body);
}

std::string as_batch(std::string_view records) {
  if (records.starts_with('!')) return std::string(records.substr(1));
  return wire::pmi1::line(wire::fast::barrier_request, "bytes", records.size()).append(records);
}

}  // namespace

void pmi1(std::string_view input) {
  wire::Fields fields;
  wire::pmi1::parse_line(input, fields);
  wire::pmi1::parse_block(input, fields);
  converse(input, wire::pmi1::init_request, as_it_is);
}

void pmi2(std::string_view input) {
  wire::Fields fields;
  std::string body = wire::pmi2::Frame("echo").add("value", input).add("after", 1).bytes();
  body.erase(0, wire::pmi2::header_size);
  require(wire::pmi2::parse_body(body, fields) && fields.find("value") == input,
          "any value survives a frame");
  converse(input, "cmd=init pmi_version=2 pmi_subversion=0\n", as_frame);
}

void fast(std::string_view input) { converse(input, wire::pmi1::init_request, as_batch); }

}  // namespace upmi::fuzz
