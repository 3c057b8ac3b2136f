// The launcher's own libpmi: Slurm's, Cray's or Flux's.
#include <algorithm>
#include <string>

#include "plugins/builtin.hpp"
#include "plugins/common/rank_claim.hpp"
#include "plugins/foreign/foreign.hpp"

namespace upmi::plugins {
namespace {

constexpr const char* slurm_symbol = "slurm_api_version";

std::string path_for(const upmi_host& host) {
  if (host.path != nullptr) return host.path;
  return std::string(trusted_variable("FLUX_PMI_LIBRARY_PATH").value_or("libpmi.so.0"));
}

int ask(const char* function, int (*getter)(int*)) {
  int answer = 0;
  check_pmi(function, getter(&answer));
  return answer;
}

std::string buffer_of(int size) { return std::string(std::clamp(size, 1, 1 << 20), '\0'); }

struct Libpmi {
  explicit Libpmi(const upmi_host& host) : file(path_for(host)) {}

  static void probe(const upmi_host& host) {
    const Libpmi pmi(host);
    connection.require_available(!pmi.is_slurms);
    // Outside a step it pretends to work, and its abort kills the caller's process group.
    if (pmi.is_slurms && !in_slurm_step()) {
      throw Failure(UPMI_ENOMETHOD, pmi.file.path(), " is Slurm's, and works only under srun");
    }
  }

  void join() {
    if (is_slurms) claim_slurm_task();
    // Slurm's library loads plugins that expect its internals among the global symbols.
    file.expose_library_of(slurm_symbol);
    int spawned = 0;
    if (const int result = init(&spawned); result != 0) {
      throw Failure(UPMI_ENOMETHOD, "PMI_Init in ", file.path(), " failed with code ", result);
    }
    connection.take(!is_slurms);
    job.rank = ask("PMI_Get_rank", get_rank);
    job.rank_count = ask("PMI_Get_size", get_size);
    file.require_advertised_place(job.rank, job.rank_count);
    job.key_max = std::max(ask("PMI_KVS_Get_key_length_max", get_key_max), 1) - 1;
    value = buffer_of(ask("PMI_KVS_Get_value_length_max", get_value_max));
    job.value_max = value.size() - 1;
    name = buffer_of(ask("PMI_KVS_Get_name_length_max", get_name_max));
    check_pmi("PMI_KVS_Get_my_name", get_name(name.data(), static_cast<int>(name.size())));
    job.name = name.c_str();
  }

  void exchange(const Puts& puts) const {
    for (const auto& [key, text] : puts) {
      check_pmi("PMI_KVS_Put", put(job.name, key.c_str(), text.c_str()));
    }
    if (!puts.empty()) check_pmi("PMI_KVS_Commit", commit(job.name));
    check_pmi("PMI_Barrier", barrier());
  }

  bool fetch(int /*owner*/, const std::string& key) {
    // Cray's would print an error if it had no mapping, and host names serve as well.
    if (key == "PMI_process_mapping" && cray_evidence() != nullptr) return false;
    return get(job.name, key.c_str(), value.data(), static_cast<int>(value.size())) == 0;
  }

  // Slurm's PMI_Abort asks the controller to kill the step. Unlike the barrier and the commit, it
  // does not first load Slurm's configuration and plugins, which it needs from 23.11 on.
  void abort_job(int status, const char* message) const {
    if (slurm_init != nullptr) slurm_init(nullptr);
    abort(status, message);
  }

  void leave() const { check_pmi("PMI_Finalize", finalize()); }

  static inline constinit OnlyConnection connection{"libpmi"};

  ForeignLibrary file;
  bool is_slurms = file.has(slurm_symbol);
  int (*init)(int*) = file["PMI_Init"];
  int (*get_rank)(int*) = file["PMI_Get_rank"];
  int (*get_size)(int*) = file["PMI_Get_size"];
  int (*get_name_max)(int*) = file["PMI_KVS_Get_name_length_max"];
  int (*get_key_max)(int*) = file["PMI_KVS_Get_key_length_max"];
  int (*get_value_max)(int*) = file["PMI_KVS_Get_value_length_max"];
  int (*get_name)(char*, int) = file["PMI_KVS_Get_my_name"];
  int (*put)(const char*, const char*, const char*) = file["PMI_KVS_Put"];
  int (*commit)(const char*) = file["PMI_KVS_Commit"];
  int (*barrier)() = file["PMI_Barrier"];
  int (*get)(const char*, const char*, char*, int) = file["PMI_KVS_Get"];
  int (*abort)(int, const char*) = file["PMI_Abort"];
  int (*finalize)() = file["PMI_Finalize"];
  void (*slurm_init)(const char*) = file.optional("slurm_init");

  upmi_job job{};
  std::string name;
  std::string value;
  bool found = false;
};

}  // namespace

constinit const upmi_plugin libpmi_table = table_for<ForeignMethod<Libpmi>>();

}  // namespace upmi::plugins
