#include "libupmi/wire/pmi1.hpp"
#include "server/engine/limits.hpp"
#include "server/engine/pmi_service.hpp"

namespace upmi::engine {

namespace fast = wire::fast;
using wire::pmi1::line;

bool PmiService::serve_pmi1(ConnectionId id) {
  const std::string_view command = fields_.command();
  if (command == "get" || command == "put") return serve_pmi1_store(id);
  if (command == "init") return serve_pmi1_init(id);
  if (command.ends_with("_name")) {
    const std::string_view verb = command.substr(0, command.rfind('_'));
    return serve_names({id, false, concat(verb, "_result")}, verb, "service");
  }

  if (command == "barrier_in") {
    enter_barrier({id});
  } else if (command == fast::barrier_request && platform_ != nullptr) {
    const auto size = fields_.number<std::size_t>("bytes");
    if (!size) return false;
    if (*size > fast::max_batch_size) {
      tracker_.reject(process(id), concat("brought more than ", fast::max_batch_size >> 20,
                                          " MiB of puts to one barrier"));
      return true;
    }
    connection(id).batch_left = *size;
    enter_barrier({id, false, std::string(command)});
  } else if (command == "get_maxes") {
    send(id, line("maxes", "rc", 0, "kvsname_max", limits::advertised_name, "keylen_max",
                  limits::advertised_key, "vallen_max", limits::advertised_value));
  } else if (command == "get_my_kvsname") {
    send(id, line("my_kvsname", "rc", 0, "kvsname", tracker_.kvsname_of(id)));
  } else if (command == "get_appnum") {
    send(id, line("appnum", "rc", 0, "appnum", process(id).appnum));
  } else if (command == "get_universe_size") {
    send(id, line("universe_size", "rc", 0, "size", tracker_.universe_of(process(id))));
  } else if (command == "finalize") {
    if (fields_.number(fast::runtime_field).value_or(0) != 0) tracker_.note_runtime(id);
    tracker_.finalize(id);
    send(id, line("finalize_ack", "rc", 0));
  } else {
    return false;
  }
  return true;
}

bool PmiService::serve_pmi1_init(ConnectionId id) {
  const auto version = fields_.number("pmi_version");
  if (!version) return false;
  if (*version != 1 && *version != 2) {
    send(id, line("response_to_init", "rc", -1, "pmi_version", 1, "pmi_subversion", 1));
    return true;
  }
  Process& sender = process(id);
  // A second init in one session may come from a second library, which has mapped nothing.
  connection(id).mapped_version = 0;
  connection(id).pmi2 = *version == 2;
  tracker_.init(id, sender_);
  if (sender.complaint) return true;

  std::string reply =
      line("response_to_init", "rc", 0, "pmi_version", *version, "pmi_subversion",
           *version == 1 ? 1 : 0, "upmi", 1, "upmi_kvsname", tracker_.kvsname_of(id), "upmi_appnum",
           sender.appnum, "upmi_universe", tracker_.universe_of(process(id)));
  if (platform_ != nullptr) reply.insert(reply.size() - 1, concat(" upmi_fast=", fast::version));
  send(id, std::move(reply));
  return true;
}

bool PmiService::serve_pmi1_store(ConnectionId id) {
  const auto key = fields_.find("key");
  if (!key) return false;
  if (fields_.command() == "put") {
    const auto value = fields_.find("value");
    if (!value) return false;
    tracker_.put(id, {*key, *value});
    if (!process(id).complaint) send(id, line("put_result", "rc", 0));
    return true;
  }
  const auto value = find_key(id, *key);
  if (!value) {
    send(id, line("get_result", "rc", -1, "msg", "key_not_found"));
  } else if (value->find('\n') != std::string_view::npos) {
    send(id, line("get_result", "rc", -1, "msg", "value_holds_a_line_feed"));
  } else {
    send(id, line("get_result", "rc", 0, "value", *value));
  }
  return true;
}

void PmiService::release_pmi1(const Held& request) {
  const ConnectionId id = request.id;
  if (request.command != fast::barrier_request) return send(id, line("barrier_out", "rc", 0));
  Store& store = tracker_.generation_of(id).store;
  try {
    Store::Update update = store.update_since(connection(id).mapped_version, *platform_);
    connection(id).mapped_version = store.version();
    std::string reply =
        line(fast::barrier_reply, "rc", 0, "keep", update.keep, "segments", update.segments.size());
    send(id, std::move(reply), std::move(update.segments));
  } catch (const std::runtime_error& error) {
    outbox_.report(Fact::launcher_failed,
                   {CauseKind::launcher_failed, 1,
                    concat("on ", printable(roster_.host_name), ": ", error.what(),
                           "; UPMI_FAST_PATH=0 does without shared memory"),
                    roster_.host_name});
  }
}

void PmiService::answer_pmi1(const Held& request, std::string_view error, std::string_view port) {
  if (!error.empty()) {
    send(request.id, line(request.command, "rc", 1, "msg", error));
  } else if (port.find('\n') != std::string::npos) {
    send(request.id, line(request.command, "rc", 1, "msg", "port_holds_a_line_feed"));
  } else if (request.command == "lookup_result") {
    send(request.id, line(request.command, "rc", 0, "port", port));
  } else {
    send(request.id, line(request.command, "rc", 0));
  }
}

bool PmiService::serve_pmi1_spawn(ConnectionId id) {
  const auto total = fields_.number("totspawns");
  const auto so_far = fields_.number("spawnssofar");
  if (fields_.command() != "spawn" || !total || !so_far) return false;
  std::unique_ptr<SpawnRequest>& gathered = connection(id).spawn;
  if (!gathered) gathered = std::make_unique<SpawnRequest>();
  gathered->add(fields_);
  if (gathered->wire_size > limits::spawn_request) {
    tracker_.reject(process(id),
                    concat("sent a spawn request of more than ", limits::spawn_request, " bytes"));
  } else if (*so_far >= *total) {
    spawn({id, false, "spawn"}, std::move(gathered->wanted));
    gathered.reset();
  }
  return true;
}

}  // namespace upmi::engine
