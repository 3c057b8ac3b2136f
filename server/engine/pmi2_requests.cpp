#include "libupmi/wire/segment.hpp"
#include "server/engine/limits.hpp"
#include "server/engine/pmi_service.hpp"

namespace upmi::engine {

using wire::pmi2::Frame;

Frame PmiService::response(const Held& request, int rc) {
  Frame frame(request.command + "-response");
  if (!request.thread.empty()) frame.add("thrid", request.thread);
  frame.add("rc", rc);
  return frame;
}

void PmiService::send_found(const Held& request, std::optional<std::string_view> value) {
  Frame frame = response(request);
  frame.add("found", value ? "TRUE" : "FALSE");
  if (value) frame.add("value", *value);
  send(request.id, frame.bytes());
}

bool PmiService::serve_pmi2(ConnectionId id) {
  const std::string_view command = fields_.command();
  const Held request{id, true, std::string(command),
                     std::string(fields_.find("thrid").value_or(""))};
  if (command.starts_with("info-")) return serve_pmi2_attributes(request);
  if (command.starts_with("name-")) return serve_names(request, command.substr(5), "name");
  if (command == "ring") return serve_pmi2_ring(request);

  Process& sender = process(id);
  const auto key = fields_.find("key");
  const auto value = fields_.find("value");
  if (command == "kvs-get" && key) {
    send_found(request, find_key(id, *key));
  } else if (command == "kvs-put" && key && value) {
    tracker_.put(id, {*key, *value});
    if (!sender.complaint) send(id, response(request).bytes());
  } else if (command == "kvs-fence") {
    enter_barrier(request);
  } else if (command == "fullinit") {
    const Namespace& nspace = tracker_.nspace(sender.id.nspace);
    Frame frame = response(request);
    frame.add("pmi-version", 2).add("pmi-subversion", 0LL).add("rank", sender.id.rank);
    frame.add("size", nspace.size()).add("appnum", sender.appnum);
    frame.add("debugged", "FALSE").add("pmiverbose", "FALSE");
    if (nspace.plan.parent) frame.add("spawner-jobid", nspace.plan.parents_kvsname);
    send(id, frame.bytes());
  } else if (command == "job-getid") {
    send(id, response(request).add("jobid", tracker_.kvsname_of(id)).bytes());
  } else if (command == "job-connect" || command == "job-disconnect") {
    send(id, response(request, 1).add("errmsg", "jobs cannot read each other's keys").bytes());
  } else if (command == "spawn") {
    SpawnRequest gathered;
    gathered.add(fields_);
    spawn(request, std::move(gathered.wanted));
  } else if (command == "finalize") {
    tracker_.finalize(id);
    send(id, response(request).bytes());
  } else {
    return false;
  }
  return true;
}

bool PmiService::serve_pmi2_attributes(const Held& request) {
  const auto key = fields_.find("key");
  const auto value = fields_.find("value");
  if (!key) return false;
  const Namespace::Generation& generation = tracker_.generation_of(request.id);
  if (request.command == "info-getjobattr") {
    if (*key == "universeSize") {
      send_found(request, concat(tracker_.universe_of(process(request.id))));
    } else {
      send_found(request, key->starts_with("PMI_") ? find_key(request.id, *key) : std::nullopt);
    }
  } else if (request.command == "info-putnodeattr" && value) {
    put_node_attribute(request, *key, *value);
  } else if (request.command == "info-getnodeattr") {
    const auto found = generation.node_attributes.find(*key);
    const std::string_view wait = fields_.find("wait").value_or("");
    if (found != generation.node_attributes.end()) {
      send_found(request, found->second);
    } else if (wait != "TRUE" && wait != "true") {
      send_found(request, std::nullopt);
    } else if (hold(request)) {
      attribute_waits_.push_back(request);
      attribute_waits_.back().key = *key;
    }
  } else {
    return false;
  }
  return true;
}

void PmiService::put_node_attribute(const Held& request, std::string_view key,
                                    std::string_view value) {
  Process& sender = process(request.id);
  Namespace::Generation& generation = tracker_.generation_of(request.id);
  if (!limits::fit(key, value) ||
      tracker_.nspace(sender.id.nspace).count_node_attributes() >= limits::node_attributes) {
    return tracker_.reject(
        sender, concat("put the node attribute ", quote(key), " past a limit: a host keeps ",
                       limits::node_attributes, ", with keys of ", limits::key,
                       " bytes and values of ", limits::value));
  }
  generation.node_attributes.insert_or_assign(std::string(key), std::string(value));
  send(request.id, response(request).bytes());
  std::erase_if(attribute_waits_, [&](const Held& wait) {
    if (wait.key != key || &tracker_.generation_of(wait.id) != &generation) return false;
    --connection(wait.id).open_requests;
    send_found(wait, value);
    return true;
  });
}

void PmiService::answer_pmi2(const Held& request, std::string_view error, std::string_view port) {
  Frame frame = response(request, error.empty() ? 0 : 1);
  if (!error.empty()) {
    frame.add("errmsg", error);
  } else if (request.command == "name-lookup") {
    // Slurm's client reads one, and MVAPICH crashes without the other.
    frame.add("found", "TRUE").add("value", port).add("port", port);
  }
  send(request.id, frame.bytes());
}

// A ring is a barrier to which each rank brings a value for either neighbour.
bool PmiService::serve_pmi2_ring(const Held& request) {
  const auto left = fields_.find("ring-left");
  const auto right = fields_.find("ring-right");
  if (!left || !right) return false;
  Process& sender = process(request.id);
  if (std::max(left->size(), right->size()) > limits::value) {
    tracker_.reject(sender, concat("sent a ring value of more than ", limits::value, " bytes"));
    return true;
  }
  Namespace::Generation& generation = tracker_.generation_of(request.id);
  const Namespace& nspace = tracker_.nspace(sender.id.nspace);
  // A host's processes are in the order of their ranks, so a local neighbour is next to the sender.
  const auto offer = [&](char side, int step, std::string_view value) {
    const int place = (sender.index - nspace.first + nspace.local_size + step) % nspace.local_size;
    const int neighbour = (sender.id.rank + nspace.size() + step) % nspace.size();
    const bool is_local = process(nspace.first + place).id.rank == neighbour;
    wire::fast::append_record(is_local ? generation.local_ring : generation.ring,
                              {concat(side, sender.id.rank), value});
  };
  offer('<', -1, *left);
  offer('>', 1, *right);
  enter_barrier(request);
  return true;
}

void PmiService::release_pmi2(const Held& request, std::string_view ring) {
  if (request.command != "ring") return send(request.id, response(request).bytes());
  const RankId id = process(request.id).id;
  const int size = tracker_.nspace(id.nspace).size();
  const auto left = wire::segment::find(ring, concat('>', (id.rank + size - 1) % size));
  const auto right = wire::segment::find(ring, concat('<', (id.rank + 1) % size));
  Frame frame = response(request, left && right ? 0 : 1);
  if (left && right) {
    frame.add("ring-count", id.rank).add("ring-left", *left).add("ring-right", *right);
  } else {
    frame.add("errmsg", "a neighbour entered a fence instead of the ring");
  }
  send(request.id, frame.bytes());
}

}  // namespace upmi::engine
