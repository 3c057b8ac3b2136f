#include "libupmi/compat/pmi1_requests.hpp"

#include <algorithm>
#include <cstring>
#include <thread>

#include "libupmi/base/waiting.hpp"
#include "libupmi/wire/pmi1.hpp"

namespace upmi::compat {
namespace {

using wire::pmi1::line;

std::string_view without(const char* forbidden, const char* text) {
  require(text);
  if (std::strpbrk(text, forbidden) != nullptr) throw Result{invalid_argument};
  return text;
}

// Flux keeps a key with this prefix out of its exchanges. The host's name does the same elsewhere.
std::string node_key(std::string_view name) {
  const std::string label = concat(host_name(), '\n', name);
  return concat("local::", wire::value::FlatKey({client::Space::raw, UPMI_ANY_RANK, label}).text());
}

}  // namespace

std::string_view one_word(const char* text) { return without(" \n", text); }
std::string_view one_line(const char* text) { return without("\n", text); }

plugins::simple::Pmi1Wire& Pmi1Requests::wire_to(const char* what) {
  if (wire_ == nullptr) throw unsupported(session_, what);
  return *wire_;
}

std::string Pmi1Requests::ask(const char* what, const std::string& request,
                              std::string_view reply_command, std::string_view field) {
  plugins::simple::Link& link = wire_to(what).link();
  return session_.converse(what, [&](upmi_deadline deadline) {
    const wire::Fields& reply = link.request(request, reply_command, deadline);
    if (!plugins::simple::succeeded(reply)) throw Result{failure};
    return std::string(plugins::simple::text_in(reply, field));
  });
}

int Pmi1Requests::appnum() {
  if (wire_ == nullptr) return 0;
  if (const auto& offer = wire_->link().offer()) return offer->appnum;
  const std::string text = ask("get the appnum", line("get_appnum"), "appnum", "appnum");
  return std::max(parse_number<int>(text).value_or(0), 0);  // Slurm says -1.
}

int Pmi1Requests::universe_size() {
  if (wire_ == nullptr) return session_.job().size;
  const std::string text =
      ask("get the universe's size", line("get_universe_size"), "universe_size", "size");
  return std::max(parse_number<int>(text).value_or(0), session_.job().size);  // Hydra says -1.
}

void Pmi1Requests::publish(const char* service, const char* port) {
  ask("publish a name", line("publish_name", "service", one_word(service), "port", one_word(port)),
      "publish_result");
}

void Pmi1Requests::unpublish(const char* service) {
  ask("unpublish a name", line("unpublish_name", "service", one_word(service)), "unpublish_result");
}

std::string Pmi1Requests::look_up(const char* service) {
  return ask("look up a name", line("lookup_name", "service", one_word(service)), "lookup_result",
             "port");
}

void Pmi1Requests::put_node_attribute(std::string_view name, std::string_view value) {
  plugins::simple::Pmi1Wire& wire = wire_to("put a node attribute");
  if (value.size() > session_.job().value_max || value.find('\n') != std::string_view::npos) {
    throw Failure(UPMI_ERANGE, "over PMI-1, a node attribute is one line of at most ",
                  session_.job().value_max, " bytes");
  }
  session_.converse("put a node attribute",
                    [&](upmi_deadline deadline) { wire.put(node_key(name), value, deadline); });
}

std::optional<std::string> Pmi1Requests::node_attribute(std::string_view name, bool wait) {
  using std::chrono::milliseconds;
  plugins::simple::Pmi1Wire& wire = wire_to("get a node attribute");
  const std::string key = node_key(name);
  return session_.converse("get a node attribute", [&](upmi_deadline deadline) {
    for (milliseconds pause{1};; pause = std::min(2 * pause, milliseconds{100})) {
      const auto found = wire.get(UPMI_ANY_RANK, key, deadline);
      if (found || !wait) return std::optional<std::string>(found);
      if (deadline_after(pause) > deadline) throw_timed_out();
      std::this_thread::sleep_for(pause);
    }
  });
}

}  // namespace upmi::compat
