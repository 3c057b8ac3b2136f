#include "libupmi/compat/pmi1_requests.hpp"

#include <algorithm>
#include <cstring>
#include <thread>

#include "libupmi/base/waiting.hpp"
#include "libupmi/wire/pmi1.hpp"

namespace upmi::compat::over_pmi1 {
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

std::string_view one_word(const char* text) { return without(" \n", text); }

plugins::simple::Method& method_to(const Session& session, const char* what) {
  if (auto* const method = simple_method(session, 1)) return *method;
  throw unsupported(session, what);
}

}  // namespace

std::string_view one_line(const char* text) { return without("\n", text); }

std::string ask(Session& session, const char* what, const std::string& request,
                std::string_view reply_command, std::string_view field) {
  plugins::simple::Link& link = method_to(session, what).link();
  return session.converse(what, [&](upmi_deadline deadline) {
    const wire::Fields& reply = link.request(request, reply_command, deadline);
    if (!plugins::simple::succeeded(reply)) throw Result{failure};
    return std::string(plugins::simple::text_in(reply, field));
  });
}

int appnum(Session& session) {
  auto* const method = simple_method(session, 1);
  if (method == nullptr) return 0;
  if (const auto& offer = method->link().offer()) return offer->appnum;
  const std::string text = ask(session, "get the appnum", line("get_appnum"), "appnum", "appnum");
  return std::max(parse_number<int>(text).value_or(0), 0);  // Slurm says -1.
}

int universe_size(Session& session) {
  if (simple_method(session, 1) == nullptr) return session.job().size;
  const std::string text =
      ask(session, "get the universe's size", line("get_universe_size"), "universe_size", "size");
  return std::max(parse_number<int>(text).value_or(0), session.job().size);  // Hydra says -1.
}

void publish(Session& session, const char* service, const char* port) {
  ask(session, "publish a name",
      line("publish_name", "service", one_word(service), "port", one_word(port)), "publish_result");
}

void unpublish(Session& session, const char* service) {
  ask(session, "unpublish a name", line("unpublish_name", "service", one_word(service)),
      "unpublish_result");
}

std::string look_up(Session& session, const char* service) {
  return ask(session, "look up a name", line("lookup_name", "service", one_word(service)),
             "lookup_result", "port");
}

void put_node_attribute(Session& session, std::string_view name, std::string_view value) {
  auto& method = method_to(session, "put a node attribute");
  if (value.size() > session.job().value_max || value.find('\n') != std::string_view::npos) {
    throw Failure(UPMI_ERANGE, "over PMI-1, a node attribute is one line of at most ",
                  session.job().value_max, " bytes");
  }
  session.converse("put a node attribute",
                   [&](upmi_deadline deadline) { method.put(node_key(name), value, deadline); });
}

std::optional<std::string> node_attribute(Session& session, std::string_view name, bool wait) {
  using std::chrono::milliseconds;
  auto& method = method_to(session, "get a node attribute");
  const std::string key = node_key(name);
  return session.converse("get a node attribute", [&](upmi_deadline deadline) {
    for (milliseconds pause{1};; pause = std::min(2 * pause, milliseconds{100})) {
      const auto found = method.get(UPMI_ANY_RANK, key, deadline);
      if (found || !wait) return std::optional<std::string>(found);
      if (deadline_after(pause) > deadline) throw_timed_out();
      std::this_thread::sleep_for(pause);
    }
  });
}

}  // namespace upmi::compat::over_pmi1
