#include "server/pmix/server.hpp"

#include <sys/eventfd.h>

#include <mutex>
#include <unordered_set>

#include "libupmi/base/system.hpp"
#include "libupmi/base/text.hpp"
#include "server/net/ports.hpp"
#include "server/pmix/environment.hpp"
#include "server/pmix/loader.hpp"
#include "server/pmix/scratch.hpp"

namespace upmi::pmix {
namespace {

// Carries events from libpmix's thread to the supervisor's.
class EventQueue {
 public:
  int descriptor() const { return ready_.get(); }

  std::vector<Event> take() {
    const std::lock_guard lock{mutex_};
    eventfd_t count = 0;
    if (!events_.empty()) eventfd_read(ready_.get(), &count);
    return std::exchange(events_, {});
  }

  Listener listener() {
    using Kind = Event::Kind;
    return {
        .context = this,
        .connected =
            [](void* self, int rank) noexcept {
              push(self, {Kind::connected, rank});
            },
        .finalized =
            [](void* self, int rank) noexcept {
              push(self, {Kind::finalized, rank});
            },
        .disconnected =
            [](void* self, int rank) noexcept {
              push(self, {Kind::disconnected, rank});
            },
        .aborted =
            [](void* self, int rank, int code, Bytes message) noexcept {
              push(self, {Kind::aborted, rank, code, {message.data, message.size}});
            },
        .fence =
            [](void* self, Bytes data) noexcept {
              push(self, {.kind = Kind::fence, .data = {data.data, data.size}});
            },
        .publish =
            [](void* self, int rank, const char* service, const char* port) noexcept {
              push(self, {Kind::publish, rank, 0, service, port});
            },
        .lookup =
            [](void* self, int rank, const char* service) noexcept {
              push(self, {Kind::lookup, rank, 0, service});
            },
        .unpublish =
            [](void* self, int rank, const char* service) noexcept {
              push(self, {Kind::unpublish, rank, 0, service});
            },
    };
  }

 private:
  static void push(void* self, Event event) {
    auto& queue = *static_cast<EventQueue*>(self);
    const std::lock_guard lock{queue.mutex_};
    if (queue.events_.empty()) eventfd_write(queue.ready_.get(), 1);
    queue.events_.push_back(std::move(event));
  }

  Descriptor ready_{check(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "make an eventfd for PMIx")};
  std::mutex mutex_;
  std::vector<Event> events_;
};

// libpmix tells hosts apart by name, up to the first dot, and joins the names with commas.
std::string distinct_name(std::string name, int host, std::unordered_set<std::string>& taken) {
  for (char& letter : name) {
    if (letter == ',' || letter == ';') letter = '-';
  }
  const auto stem = [&] { return name.substr(0, name.find('.')); };
  while (stem().empty() || !taken.insert(stem()).second) name = concat(stem(), "-upmi", host);
  return name;
}

void start_module(const ModuleTable& module, const Job& job, int host, const std::string& directory,
                  const Listener& listener) {
  // PMIx numbers only the hosts that have ranks.
  std::vector<int> host_of_rank(job.placement.size);
  std::vector<std::string> names;
  std::unordered_set<std::string> taken;
  int this_host = 0;
  for (int each = 0; each < std::max<int>(std::ssize(job.host_names), host + 1); ++each) {
    const std::vector<int> ranks = job.placement.ranks_on(each);
    if (ranks.empty()) continue;
    const int number = static_cast<int>(names.size());
    if (each == host) this_host = number;
    for (const int rank : ranks) host_of_rank[rank] = number;
    names.push_back(
        distinct_name(job.host_names.empty() ? host_name() : job.host_names.at(each), each, taken));
  }
  std::vector<const char*> host_names;
  host_names.reserve(names.size());
  for (const std::string& name : names) host_names.push_back(name.c_str());
  std::vector<int> program_sizes;
  program_sizes.reserve(job.spec.programs.size());
  for (const Program& program : job.spec.programs) program_sizes.push_back(program.count);

  const PortRange ports = job.spec.network.ports;
  const net::BoundPort port =
      ports.low == 0 ? net::BoundPort{}
                     : net::bind_port(net::Address::loopback(), ports, net::PortUse::hold);

  const JobShape shape{
      .name = job.name.c_str(),
      .directory = directory.c_str(),
      .size = job.placement.size,
      .host_of_rank = host_of_rank.data(),
      .host_count = static_cast<int>(host_names.size()),
      .host_names = host_names.data(),
      .this_host = this_host,
      .program_count = static_cast<int>(program_sizes.size()),
      .program_sizes = program_sizes.data(),
      .port = port.number,
  };
  const ServerEnvironment environment;
  if (const char* error = module.start(&shape, &listener)) {
    throw std::runtime_error(
        concat("cannot offer PMIx: ", error, "; check any PMIX_MCA_ variables, or use --pmi=pmi"));
  }
}

class ModuleServer final : public Server {
 public:
  ModuleServer(const Job& job, int host) {
    start_module(module_, job, host, scratch_.path(), events_.listener());
  }
  ~ModuleServer() override { module_.halt(); }

  std::vector<std::string> environment(int rank) override {
    std::vector<std::string> variables;
    const AddVariable add = [](void* list, const char* variable) noexcept {
      static_cast<std::vector<std::string>*>(list)->emplace_back(variable);
    };
    if (const char* error = module_.environment(rank, add, &variables)) {
      throw std::runtime_error(concat("cannot offer PMIx to rank ", rank, ": ", error));
    }
    return variables;
  }

  const std::string& directory() const override { return scratch_.path(); }
  int descriptor() const override { return events_.descriptor(); }
  std::vector<Event> take_events() override { return events_.take(); }

  void release_fence(std::string_view data) override {
    module_.release_fence({data.data(), data.size()});
  }

  void answer_name(int rank, bool succeeded, std::string_view port) override {
    module_.answer_name(rank, succeeded, {port.data(), port.size()});
  }

  void halt() override { module_.halt(); }

 private:
  const ModuleTable& module_ = load_module();
  Scratch scratch_;
  EventQueue events_;
};

}  // namespace

std::unique_ptr<Server> start_server(const Job& job, int host) {
  return std::make_unique<ModuleServer>(job, host);
}

}  // namespace upmi::pmix
