#include "server/engine/pmi_service.hpp"

#include <algorithm>

#include "libupmi/wire/pmi1.hpp"
#include "libupmi/wire/segment.hpp"
#include "server/engine/limits.hpp"

namespace upmi::engine {

PmiService::Connection& PmiService::connection(ConnectionId id) {
  if (id.process >= std::ssize(connections_)) connections_.resize(id.process + 1);
  std::vector<Connection>& own = connections_[id.process];
  if (id.number >= std::ssize(own)) own.resize(id.number + 1);
  return own[id.number];
}

// The answer to a question of the last connection must not reach this one.
void PmiService::open(ConnectionId id) {
  std::erase_if(asked_, [&](const auto& each) {
    return each.second.id.process == id.process && each.second.id.number == id.number;
  });
  connection(id) = {};
}

void PmiService::receive(ConnectionId id, std::string_view bytes, int sender_pid) {
  sender_ = sender_pid;
  const Process& sender = process(id);
  Connection& link = connection(id);
  std::string joined = std::move(link.unread);
  link.unread.clear();
  if (!joined.empty()) bytes = joined.append(bytes);

  // After an abort, some libraries send text that is not PMI.
  while (!sender.complaint && !roster_.session(id).closed) {
    const std::size_t used = link.batch_left > 0 ? take_batch(id, bytes) : take_request(id, bytes);
    if (used == 0) {
      link.unread = bytes;
      break;
    }
    bytes.remove_prefix(used);
  }
}

std::size_t PmiService::take_request(ConnectionId id, std::string_view bytes) {
  const Framed request = next_request(bytes, connection(id).pmi2);
  if (request.kind == Framed::Kind::oversized) {
    tracker_.reject(process(id),
                    concat("sent a PMI request that is too long (the limits are ", limits::line,
                           " bytes for a line, ", wire::pmi2::max_body_size, " for a frame and ",
                           limits::spawn_request, " for a spawn): ", quote(request.body, 80)));
  } else if (request.kind != Framed::Kind::incomplete) {
    dispatch(id, request);
  }
  return request.size;
}

// Records are staged as they come, so that a large batch is never held twice.
std::size_t PmiService::take_batch(ConnectionId id, std::string_view bytes) {
  Connection& link = connection(id);
  const std::string_view batch = bytes.substr(0, link.batch_left);
  std::string_view rest = batch;
  while (const auto record = wire::fast::take_record(rest)) tracker_.put(id, *record);

  const std::size_t used = batch.size() - rest.size();
  constexpr std::size_t largest = wire::fast::record_header_size + limits::key + limits::value;
  if (!rest.empty() && (batch.size() == link.batch_left || rest.size() > largest)) {
    tracker_.reject(process(id), "sent a malformed or oversized put with its barrier request: " +
                                     quote(rest, 80));
  }
  link.batch_left -= used;
  if (link.batch_left == 0 && !process(id).complaint) tracker_.enter_barrier(id);
  return used;
}

void PmiService::dispatch(ConnectionId id, const Framed& request) {
  using Kind = Framed::Kind;
  trace(id, "sent", request.body);
  if (request.kind == Kind::frame) frame_ = request.body;
  const bool parsed =
      (request.kind == Kind::line && wire::pmi1::parse_line(request.body, fields_)) ||
      (request.kind == Kind::block && wire::pmi1::parse_block(request.body, fields_)) ||
      (request.kind == Kind::frame && wire::pmi2::parse_body(frame_, fields_));
  const auto reject = [&](std::string_view what) {
    tracker_.reject(process(id), concat("sent ", what, ": ", quote(request.body)));
  };
  if (!parsed) return reject("something that is not a PMI request");

  const std::string_view command = fields_.command();
  if (command == "abort") return abort(id);
  const Session& session = roster_.session(id);
  if (session.waiting) {
    return reject("a request while in " + describe(process(id).current_barrier(session)));
  }
  if (!session.active() && command != "init" && command != "finalize") {
    return reject(session.state == Session::State::fresh ? "a PMI request before init"
                                                         : "a PMI request after finalize");
  }
  const bool served = request.kind == Kind::line    ? serve_pmi1(id)
                      : request.kind == Kind::block ? serve_pmi1_spawn(id)
                                                    : serve_pmi2(id);
  if (!served) reject("an unknown or incomplete PMI request");
}

void PmiService::abort(ConnectionId id) {
  auto code = fields_.number<long long>("exitcode");
  if (!code) code = fields_.number<long long>("exit_code");
  std::string_view message;
  for (const std::string_view name : {"message", "msg", "error_msg"}) {
    message = fields_.find(name).value_or(message);
  }
  // MPICH 5 sends this word when it has nothing to say.
  tracker_.abort(process(id), code, message == "abort" ? "" : message);
}

void PmiService::enter_barrier(Held request) {
  const ConnectionId id = request.id;
  connection(id).barrier = std::move(request);
  if (connection(id).batch_left == 0) tracker_.enter_barrier(id);
}

void PmiService::release(const std::vector<ConnectionId>& ids, std::string_view ring) {
  const std::string local = std::exchange(tracker_.generation_of(ids[0]).local_ring, {});
  const std::string_view runs[] = {local, ring};
  const std::string ring_values = local.empty() && ring.empty() ? "" : wire::segment::build(runs);
  for (const ConnectionId id : ids) {
    const Held& request = connection(id).barrier;
    if (request.pmi2) {
      release_pmi2(request, ring_values);
    } else {
      release_pmi1(request);
    }
  }
}

bool PmiService::hold(const Held& request) {
  if (++connection(request.id).open_requests <= limits::open_requests) return true;
  tracker_.reject(process(request.id), concat("has more than ", limits::open_requests,
                                              " PMI requests open; read each reply first"));
  return false;
}

void PmiService::ask(const Held& request, Question question) {
  if (!hold(request)) return;
  asked_[tracker_.requests().ask(process(request.id), Protocol::pmi, std::move(question))] =
      request;
}

bool PmiService::serve_names(const Held& request, std::string_view verb,
                             std::string_view service_field) {
  const auto service = fields_.find(service_field);
  const auto port = fields_.find("port");
  if (!service) return false;
  if (verb == "lookup") {
    ask(request, Lookup{{std::string(*service)}});
  } else if (verb == "unpublish") {
    ask(request, Unpublish{{std::string(*service)}});
  } else if (verb != "publish" || !port) {
    return false;
  } else if (limits::fit(*service, *port)) {
    ask(request, Publish{{{std::string(*service), std::string(*port)}}});
  } else {
    answer_name(request, "service_or_port_too_long");
  }
  return true;
}

void PmiService::answer(const Answer& answer) {
  const auto open = asked_.extract(answer.ticket);
  if (open.empty()) return;
  const Held& request = open.mapped();
  --connection(request.id).open_requests;
  if (request.command == "spawn") return answer_spawn(request, answer);
  if (answer.outcome == Outcome::taken) return answer_name(request, "service_already_published");
  if (answer.outcome == Outcome::refused) return answer_name(request, "too_many_names");
  if (answer.outcome != Outcome::done) return answer_name(request, "service_not_found");
  if (answer.names.empty()) return answer_name(request, "");
  const Name& found = answer.names.front();
  const bool is_port = !found.packed && found.value.size() <= limits::value;
  answer_name(request, is_port ? "" : "value_is_not_a_port", found.value);
}

void PmiService::answer_name(const Held& request, std::string_view error, std::string_view port) {
  if (request.pmi2) return answer_pmi2(request, error, port);
  answer_pmi1(request, error, port);
}

void PmiService::spawn(const Held& request, Spawn wanted) {
  if (std::exchange(connection(request.id).spawning, true)) {
    return tracker_.reject(process(request.id), "asked for a spawn before its last was answered");
  }
  wanted.parents_kvsname = tracker_.kvsname_of(request.id);
  ask(request, std::move(wanted));
}

void PmiService::answer_spawn(const Held& request, const Answer& answer) {
  connection(request.id).spawning = false;
  const int rc = answer.outcome == Outcome::done ? 0 : 1;
  if (!request.pmi2) return send(request.id, wire::pmi1::line("spawn_result", "rc", rc));
  wire::pmi2::Frame frame = response(request, rc);
  if (rc == 0) frame.add("jobid", tracker_.name_of(answer.nspace));
  if (rc != 0) frame.add("errmsg", answer.text);
  send(request.id, frame.bytes());
}

void PmiService::forget(const Namespace& nspace) {
  const auto is_its = [&](const Held& held) {
    return nspace.first <= held.id.process && held.id.process < nspace.end();
  };
  std::erase_if(asked_, [&](const auto& each) { return is_its(each.second); });
  std::erase_if(attribute_waits_, is_its);
  const auto end = std::min<ProcessId>(nspace.end(), static_cast<ProcessId>(connections_.size()));
  for (ProcessId id = nspace.first; id < end; ++id) connections_[id].clear();
}

std::optional<std::string_view> PmiService::find_key(ConnectionId id, std::string_view key) {
  const auto value = tracker_.generation_of(id).store.find(key);
  // Each rank of MPICH would find the topology again. One that is alone can do that as fast.
  if (value || key != "PMI_hwloc_xmlfile" || platform_ == nullptr || roster_.processes.size() < 2) {
    return value;
  }
  if (!topology_file_) topology_file_ = platform_->topology_file();
  return *topology_file_;
}

void PmiService::check_starvation() {
  if (attribute_waits_.empty()) return;
  std::erase_if(attribute_waits_, [&](const Held& wait) {
    if (roster_.session(wait.id).open()) return false;
    --connection(wait.id).open_requests;
    return true;
  });
  std::vector<bool> waits(roster_.processes.size());
  for (const Held& wait : attribute_waits_) waits[wait.id.process] = true;

  std::optional<std::pair<int, std::uint32_t>> checked;
  for (const Held& wait : attribute_waits_) {
    const Process& waiter = process(wait.id);
    const std::pair where(waiter.id.nspace, roster_.session(wait.id).generation);
    if (checked == where) continue;
    checked = where;
    if (anyone_may_put(wait.id, waits)) continue;
    return outbox_.report(
        Fact::ranks_stuck,
        roster_.accuse(waiter, CauseKind::starved, 1,
                       concat("waits for the node attribute ", quote(wait.key),
                              ", and every other rank of its host is gone or waiting too")));
  }
}

bool PmiService::anyone_may_put(ConnectionId waiter, const std::vector<bool>& waits) {
  const Namespace& nspace = tracker_.nspace(process(waiter).id.nspace);
  const Session& own = roster_.session(waiter);
  for (ProcessId id = nspace.first; id < nspace.end(); ++id) {
    if (waits[id] || process(id).has_left(Protocol::pmi, own.generation)) continue;
    const Session* other = process(id).active_in(Protocol::pmi, own.generation);
    // A barrier can still open if another thread of the waiter has entered it.
    if (other == nullptr || !other->waiting || own.waiting) return true;
  }
  return false;
}

void PmiService::send(ConnectionId id, std::string bytes,
                      std::vector<std::shared_ptr<const SharedBytes>> attachments) {
  trace(id, "got", bytes);
  outbox_.actions.emplace_back(
      Reply{id.process, std::move(bytes), std::move(attachments), id.number});
}

void PmiService::trace(ConnectionId id, std::string_view arrow, std::string_view bytes) {
  if (!trace_) return;
  if (bytes.ends_with('\n')) bytes.remove_suffix(1);
  outbox_.actions.emplace_back(
      Notice{concat(describe(process(id).id), ' ', arrow, ": ", printable(bytes))});
}

}  // namespace upmi::engine
