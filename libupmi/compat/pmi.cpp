// libpmi.so.0 on top of libupmi's raw namespace.
#include "libupmi/compat/include/pmi.h"

#include <algorithm>
#include <atomic>
#include <cstring>

#include "libupmi/base/launch.hpp"
#include "libupmi/compat/pmi1_requests.hpp"
#include "libupmi/wire/pmi1.hpp"

using namespace upmi;
using namespace upmi::compat;
using client::Session;
using over_pmi1::one_line;

namespace {

// With the NUL. They are Slurm's, and hold under any launcher: libupmi splits what does not fit.
constexpr int name_max = 256;
constexpr int key_max = UPMI_KEY_MAX + 1;
constexpr int value_max = 1024;
constexpr int port_max = 256;

int answer_with(int* out, int constant) {
  if (out == nullptr) return PMI_ERR_INVALID_ARG;
  *out = constant;
  return PMI_SUCCESS;
}

// A space that PMI_KVS_Create made is a prefix on keys of the job's own.
std::string full_key(const Session& session, const char* kvsname, const char* key) {
  if (kvsname == nullptr) throw Result{PMI_ERR_INVALID_KVS};
  if (key == nullptr) throw Result{PMI_ERR_INVALID_KEY};
  std::string full = kvsname == session.job().name ? key : concat(kvsname, '\n', key);
  if (full.size() >= key_max) throw Result{PMI_ERR_INVALID_KEY_LENGTH};
  return full;
}

const upmi_locality& clique(Session& session) {
  const upmi_locality* locality = session.locality_from_mapping();
  if (locality == nullptr) throw unsupported(session, "tell which ranks share this node");
  return *locality;
}

void append_pairs(std::string& block, const char* kind, const PMI_keyval_t* pairs, int count) {
  if (count > 0) require(pairs);
  append(block, '\n', kind, "_num=", count);
  for (int i = 0; i < count; ++i) {
    append(block, '\n', kind, "_key_", i, '=', one_line(pairs[i].key));
    append(block, '\n', kind, "_val_", i, '=', one_line(pairs[i].val));
  }
}

void append_arguments(std::string& block, const char* const* argv) {
  int count = 0;
  while (argv != nullptr && argv[count] != nullptr) ++count;
  append(block, "\nargcnt=", count);
  for (int i = 0; i < count; ++i) append(block, "\narg", i + 1, '=', one_line(argv[i]));
}

int find_no_options(PMI_keyval_t** keyvals, int* size) {
  if (keyvals == nullptr) return PMI_ERR_INVALID_KEYVALP;
  *keyvals = nullptr;
  return answer_with(size, 0);
}

}  // namespace

int PMI_Init(int* spawned) {
  return initialize(plugins::simple_table_for_libpmi, [&](Session& /*session*/) {
    give(spawned, environment_number("PMI_SPAWNED") > 0 ? PMI_TRUE : PMI_FALSE);
  });
}

int PMI_Initialized(PMI_BOOL* initialized) {
  return answer_with(initialized, is_initialized() ? PMI_TRUE : PMI_FALSE);
}

int PMI_Finalize() { return finalize(); }

int PMI_Abort(int exit_code, const char message[]) {
  abort_all(plugins::simple_table_for_libpmi, exit_code, message);
}

int PMI_Barrier() {
  return with_session([](Session& session) { session.plain_barrier(); });
}

int PMI_Get_rank(int* rank) {
  return answer(rank, [](Session& session) { return session.job().rank; });
}

int PMI_Get_size(int* size) {
  return answer(size, [](Session& session) { return session.job().size; });
}

int PMI_Get_universe_size(int* size) { return answer(size, over_pmi1::universe_size); }

int PMI_Get_appnum(int* appnum) { return answer(appnum, over_pmi1::appnum); }

int PMI_Get_id(char id[], int length) { return PMI_KVS_Get_my_name(id, length); }
int PMI_Get_kvs_domain_id(char id[], int length) { return PMI_KVS_Get_my_name(id, length); }
int PMI_Get_id_length_max(int* length) { return answer_with(length, name_max); }

int PMI_Get_clique_size(int* size) {
  return answer(size, [](Session& session) { return clique(session).local_size; });
}

int PMI_Get_clique_ranks(int ranks[], int length) {
  return with_session([&](Session& session) {
    require(ranks);
    const upmi_locality& locality = clique(session);
    if (length < locality.local_size) throw Result{PMI_ERR_INVALID_LENGTH};
    std::copy_n(locality.local_ranks, locality.local_size, ranks);
  });
}

int PMI_KVS_Get_my_name(char kvsname[], int length) {
  return with_session([&](Session& session) {
    if (!copy_out(session.job().name, kvsname, length)) throw Result{PMI_ERR_INVALID_LENGTH};
  });
}

int PMI_KVS_Get_name_length_max(int* length) { return answer_with(length, name_max); }
int PMI_KVS_Get_key_length_max(int* length) { return answer_with(length, key_max); }
int PMI_KVS_Get_value_length_max(int* length) { return answer_with(length, value_max); }

int PMI_KVS_Create(char kvsname[], int length) {
  static std::atomic<int> created{0};
  return with_session([&](Session& session) {
    const std::string name = concat("kvs.", session.job().rank, '.', created++);
    if (!copy_out(name, kvsname, length)) throw Result{PMI_ERR_INVALID_LENGTH};
  });
}

// The launcher keeps every key until the job ends.
int PMI_KVS_Destroy(const char kvsname[]) {
  return with_session([&](Session& /*session*/) { require(kvsname); });
}

int PMI_KVS_Put(const char kvsname[], const char key[], const char value[]) {
  return with_session([&](Session& session) {
    if (value == nullptr) throw Result{PMI_ERR_INVALID_VAL};
    if (std::strlen(value) > value_max) throw Result{PMI_ERR_INVALID_VAL_LENGTH};
    session.put(client::Space::raw, full_key(session, kvsname, key), value);
  });
}

// The puts travel with the barrier.
int PMI_KVS_Commit(const char kvsname[]) {
  return with_session([&](Session& /*session*/) { require(kvsname); });
}

int PMI_KVS_Get(const char kvsname[], const char key[], char value[], int length) {
  return with_session([&](Session& session) {
    const auto found = session.get_raw(full_key(session, kvsname, key));
    if (!found) throw Result{PMI_ERR_INVALID_KEY};
    if (!copy_out(*found, value, length)) throw Result{PMI_ERR_INVALID_LENGTH};
  });
}

int PMI_KVS_Iter_first(const char*, char*, int, char*, int) { return PMI_FAIL; }
int PMI_KVS_Iter_next(const char*, char*, int, char*, int) { return PMI_FAIL; }

int PMI_Publish_name(const char service[], const char port[]) {
  return with_session([&](Session& session) { over_pmi1::publish(session, service, port); });
}

int PMI_Unpublish_name(const char service[]) {
  return with_session([&](Session& session) { over_pmi1::unpublish(session, service); });
}

int PMI_Lookup_name(const char service[], char port[]) {
  return with_session([&](Session& session) {
    const std::string found = over_pmi1::look_up(session, service);
    if (!copy_out(found, port, port_max)) throw Result{PMI_ERR_INVALID_LENGTH};
  });
}

int PMI_Spawn_multiple(int count, const char* commands[], const char** argvs[],
                       const int maxprocs[], const int info_sizes[], const PMI_keyval_t* infos[],
                       int preput_size, const PMI_keyval_t preputs[], int errors[]) {
  const int result = with_session([&](Session& session) {
    require(commands, maxprocs);
    if (count < 1) throw Result{PMI_ERR_INVALID_ARG};
    std::string blocks;
    for (int i = 0; i < count; ++i) {
      append(blocks, wire::pmi1::block_start, "spawn\nnprocs=", maxprocs[i],
             "\nexecname=", one_line(commands[i]), "\ntotspawns=", count, "\nspawnssofar=", i + 1);
      append_arguments(blocks, argvs != nullptr ? argvs[i] : nullptr);
      append_pairs(blocks, "preput", preputs, preput_size);
      append_pairs(blocks, "info", infos != nullptr ? infos[i] : nullptr,
                   info_sizes != nullptr ? info_sizes[i] : 0);
      blocks += wire::pmi1::block_end;
    }
    over_pmi1::ask(session, "spawn", blocks, "spawn_result");
  });
  // Callers differ on whether there is an entry for each command or each process; all have these.
  if (errors != nullptr && count > 0) std::fill_n(errors, count, result);
  return result;
}

int PMI_Parse_option(int /*argc*/, char* /*argv*/[], int* parsed, PMI_keyval_t** keyvals,
                     int* size) {
  if (answer_with(parsed, 0) != PMI_SUCCESS) return PMI_ERR_INVALID_NUM_PARSED;
  return find_no_options(keyvals, size);
}

int PMI_Args_to_keyval(int* /*argc*/, char* (* /*argv*/)[], PMI_keyval_t** keyvals, int* size) {
  return find_no_options(keyvals, size);
}

int PMI_Free_keyvals(PMI_keyval_t /*keyvals*/[], int /*size*/) { return PMI_SUCCESS; }

int PMI_Get_options(char* text, int* length) {
  if (text == nullptr || length == nullptr) return PMI_ERR_INVALID_ARG;
  const bool fits = copy_out("", text, *length);
  *length = 1;
  return fits ? PMI_SUCCESS : PMI_ERR_NOMEM;
}
