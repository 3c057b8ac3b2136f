// libpmi2.so.0 on top of libupmi's raw namespace.
#include "libupmi/compat/include/pmi2.h"

#include <algorithm>
#include <atomic>

#include "libupmi/client/abort.hpp"
#include "libupmi/compat/pmi1_requests.hpp"

using namespace upmi;
using namespace upmi::compat;
using client::Session;
using plugins::simple::Method;
using wire::pmi2::Frame;

static_assert(Method::key_size == PMI2_MAX_KEYLEN && Method::value_size == PMI2_MAX_VALLEN);

namespace {

using Text = std::optional<std::string>;

bool has_only_pmi1(const Session& session) { return simple_method(session, 1) != nullptr; }

Method& method_for(const Session& session, const Frame& request) {
  if (Method* method = simple_method(session, 2)) return *method;
  throw unsupported(session, concat("serve ", request.command()));
}

// Returns the first of `fields` that a successful reply has, or "".
std::string ask(Session& session, const Frame& request,
                std::initializer_list<std::string_view> fields = {}) {
  return session.converse(request.command(), [&](upmi_deadline deadline) {
    const wire::Fields& reply = method_for(session, request).link().request(request, deadline);
    if (!plugins::simple::succeeded(reply)) throw Result{PMI2_ERR_OTHER};
    for (const std::string_view field : fields) {
      if (const auto text = reply.find(field)) return std::string(*text);
    }
    return std::string();
  });
}

Text look_up(Session& session, const Frame& request) {
  return session.converse(request.command(), [&](upmi_deadline deadline) {
    return Text(method_for(session, request).look_up(request, deadline));
  });
}

std::string_view text_of(const char* text) {
  require(text);
  return text;
}

std::string_view key_of(const char* key) {
  if (text_of(key).size() > UPMI_KEY_MAX) throw Result{PMI2_ERR_INVALID_KEY_LENGTH};
  return key;
}

std::string_view value_of(const char* value) {
  if (text_of(value).size() > PMI2_MAX_VALLEN) throw Result{PMI2_ERR_INVALID_VAL_LENGTH};
  return value;
}

Text job_attribute(Session& session, const char* name) {
  if (simple_method(session, 2) != nullptr) {
    return look_up(session, Frame("info-getjobattr").add("key", key_of(name)));
  }
  if (key_of(name) == "universeSize") return concat(over_pmi1::universe_size(session));
  return key_of(name) == "PMI_process_mapping" ? session.get_raw(name) : std::nullopt;
}

Text node_attribute(Session& session, const char* name, bool wait) {
  if (has_only_pmi1(session)) return over_pmi1::node_attribute(session, key_of(name), wait);
  Frame request("info-getnodeattr");
  return look_up(session, request.add("key", key_of(name)).add("wait", wait ? "TRUE" : "FALSE"));
}

// A caller that does not ask whether it was found learns that from the result.
bool give_found(const Text& text, int* found) {
  if (!text && found == nullptr) throw Result{PMI2_ERR_INVALID_KEY};
  give(found, text ? 1 : 0);
  return text.has_value();
}

void give_text(const Text& text, char* value, int capacity, int* found) {
  if (give_found(text, found)) copy_out(text.value_or(""), value, capacity);
}

void give_numbers(const Text& text, int* array, int capacity, int* count, int* found) {
  require(array);
  give(count, 0);
  if (!give_found(text, found)) return;
  const std::string list = text.value_or("");
  int given = 0;
  for (const std::string_view word : split(list, ',')) {
    const auto number = parse_number<int>(trim(word));
    if (!number) throw Result{PMI2_ERR_INVALID_VAL};
    if (given < capacity) array[given++] = *number;
    give(count, given);
  }
}

Frame name_request(const char* command, const char* service) {
  return Frame(command).add("name", text_of(service));
}

void add_pair(Frame& request, const char* key_field, const char* value_field, int index,
              const MPID_Info* pair) {
  require(pair);
  request.add(concat(key_field, index), text_of(pair->key));
  request.add(concat(value_field, index), text_of(pair->value));
}

}  // namespace

int PMI2_Init(int* spawned, int* size, int* rank, int* appnum) {
  return initialize(plugins::simple_table_for_libpmi2, [&](Session& session) {
    const Method* method = simple_method(session, 2);
    give(spawned, method != nullptr && method->was_spawned() ? 1 : 0);
    give(appnum, method != nullptr ? method->appnum() : -1);
    if (appnum != nullptr && has_only_pmi1(session)) *appnum = over_pmi1::appnum(session);
    give(size, session.job().size);
    give(rank, session.job().rank);
  });
}

int PMI2_Initialized() { return is_initialized() ? 1 : 0; }

int PMI2_Finalize() { return finalize(); }

int PMI2_Abort(int whole_job, const char message[]) {
  if (whole_job != 0) abort_all(plugins::simple_table_for_libpmi2, whole_job, message);
  client::abort_job(nullptr, -1, 1, message);
}

int PMI2_Job_GetId(char jobid[], int jobid_size) {
  return with_session([&](Session& session) {
    if (!copy_out(session.job().name, jobid, jobid_size)) throw Result{PMI2_ERR_INVALID_LENGTH};
  });
}

int PMI2_Job_GetRank(int* rank) {
  return answer(rank, [](Session& session) { return session.job().rank; });
}

int PMI2_Info_GetSize(int* size) {
  return answer(size, [](Session& session) { return session.job().size; });
}

int PMI2_KVS_Put(const char key[], const char value[]) {
  return with_session(
      [&](Session& session) { session.put(client::Space::raw, key_of(key), value_of(value)); });
}

int PMI2_KVS_Fence() {
  return with_session([](Session& session) { session.plain_barrier(); });
}

int PMI2_KVS_Get(const char* jobid, int source, const char key[], char value[], int capacity,
                 int* length) {
  return with_session([&](Session& session) {
    Text found;
    if (jobid == nullptr || *jobid == '\0' || jobid == session.job().name) {
      found = session.get_raw(key_of(key));
    } else {
      Frame get("kvs-get");
      found =
          look_up(session, get.add("jobid", jobid).add("srcid", source).add("key", key_of(key)));
    }
    if (!found) throw Result{PMI2_ERR_OTHER};
    const bool fits = copy_out(*found, value, capacity);
    // The sign of the length is all that would tell of the cut.
    if (!fits && length == nullptr) throw Result{PMI2_ERR_INVALID_LENGTH};
    give(length, static_cast<int>(found->size()) * (fits ? 1 : -1));
  });
}

// Through the store, because Hydra has no ring request.
int PMIX_Ring(const char value[], int* rank, int* ranks, char left[], char right[], int capacity) {
  static std::atomic<int> rings{0};
  return with_session([&](Session& session) {
    require(rank, ranks, left, right);
    *rank = session.job().rank;
    *ranks = session.job().size;
    const std::string prefix = concat("upmi-ring-", rings++, '-');
    session.put(client::Space::raw, concat(prefix, *rank), value_of(value));
    session.plain_barrier();
    const auto read_neighbour = [&](int distance, char* out) {
      const Text found = session.get_raw(concat(prefix, (*rank + distance) % *ranks));
      if (!found) throw Result{PMI2_ERR_OTHER};
      if (!copy_out(*found, out, capacity)) throw Result{PMI2_ERR_INVALID_LENGTH};
    };
    read_neighbour(*ranks - 1, left);
    read_neighbour(1, right);
  });
}

int PMI2_Info_GetJobAttr(const char name[], char value[], int capacity, int* found) {
  return with_session(
      [&](Session& session) { give_text(job_attribute(session, name), value, capacity, found); });
}

int PMI2_Info_GetJobAttrIntArray(const char name[], int array[], int capacity, int* count,
                                 int* found) {
  return with_session([&](Session& session) {
    give_numbers(job_attribute(session, name), array, capacity, count, found);
  });
}

int PMI2_Info_PutNodeAttr(const char name[], const char value[]) {
  return with_session([&](Session& session) {
    if (has_only_pmi1(session)) {
      return over_pmi1::put_node_attribute(session, key_of(name), value_of(value));
    }
    ask(session, Frame("info-putnodeattr").add("key", key_of(name)).add("value", value_of(value)));
  });
}

int PMI2_Info_GetNodeAttr(const char name[], char value[], int capacity, int* found, int wait) {
  return with_session([&](Session& session) {
    give_text(node_attribute(session, name, wait != 0), value, capacity, found);
  });
}

int PMI2_Info_GetNodeAttrIntArray(const char name[], int array[], int capacity, int* count,
                                  int* found) {
  return with_session([&](Session& session) {
    give_numbers(node_attribute(session, name, false), array, capacity, count, found);
  });
}

int PMI2_Nameserv_publish(const char service[], const MPID_Info* /*info*/, const char port[]) {
  return with_session([&](Session& session) {
    if (has_only_pmi1(session)) return over_pmi1::publish(session, service, port);
    ask(session,
        name_request("name-publish", service).add("port", text_of(port)).add("infokeycount", 0));
  });
}

int PMI2_Nameserv_lookup(const char service[], const MPID_Info* /*info*/, char port[],
                         int capacity) {
  return with_session([&](Session& session) {
    const std::string found =
        has_only_pmi1(session)
            ? over_pmi1::look_up(session, service)
            : ask(session, name_request("name-lookup", service).add("infokeycount", 0),
                  {"value", "port"});
    if (found.empty()) throw Result{PMI2_ERR_OTHER};
    if (!copy_out(found, port, capacity)) throw Result{PMI2_ERR_INVALID_LENGTH};
  });
}

int PMI2_Nameserv_unpublish(const char service[], const MPID_Info* /*info*/) {
  return with_session([&](Session& session) {
    if (has_only_pmi1(session)) return over_pmi1::unpublish(session, service);
    ask(session, name_request("name-unpublish", service).add("infokeycount", 0));
  });
}

int PMI2_Job_Spawn(int count, const char* commands[], int argcs[], const char** argvs[],
                   const int maxprocs[], const int info_sizes[], const MPID_Info* infos[],
                   int preput_size, const MPID_Info* preputs[], char jobid[], int jobid_size,
                   int errors[]) {
  const int result = with_session([&](Session& session) {
    require(commands, maxprocs);
    if (count < 1) throw Result{PMI2_ERR_INVALID_ARG};
    Frame spawn("spawn");
    spawn.add("ncmds", count).add("preputcount", preput_size);
    if (preput_size > 0) require(preputs);
    for (int i = 0; i < preput_size; ++i) add_pair(spawn, "ppkey", "ppval", i, preputs[i]);
    for (int command = 0; command < count; ++command) {
      const int argc = argcs != nullptr && argvs != nullptr ? argcs[command] : 0;
      spawn.add("subcmd", text_of(commands[command])).add("maxprocs", maxprocs[command]);
      spawn.add("argc", argc);
      for (int i = 0; i < argc; ++i) spawn.add(concat("argv", i), text_of(argvs[command][i]));
      const int info_size = info_sizes != nullptr && infos != nullptr ? info_sizes[command] : 0;
      spawn.add("infokeycount", info_size);
      for (int i = 0; i < info_size; ++i) {
        add_pair(spawn, "infokey", "infoval", i, infos[command] + i);
      }
    }
    const std::string id = ask(session, spawn, {"jobid"});
    if (jobid != nullptr) copy_out(id, jobid, jobid_size);
  });
  // Callers differ on whether there is an entry for each command or each process; all have these.
  if (errors != nullptr && count > 0) std::fill_n(errors, count, result);
  return result;
}

int PMI2_Job_Connect(const char*, PMI2_Connect_comm_t*) { return PMI2_FAIL; }
int PMI2_Job_Disconnect(const char*) { return PMI2_FAIL; }
