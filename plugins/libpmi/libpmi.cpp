// The launcher's own libpmi: Slurm's, Cray's or Flux's.
#include <algorithm>
#include <memory>
#include <string>

#include "libupmi/base/launch.hpp"
#include "libupmi/base/system.hpp"
#include "libupmi/base/waiting.hpp"
#include "plugins/builtin.hpp"
#include "plugins/common/foreign.hpp"
#include "plugins/common/rank_claim.hpp"
#include "plugins/common/table.hpp"

namespace upmi::plugins {
namespace {

constexpr const char* slurm_symbol = "slurm_api_version";

std::string path_for(const upmi_host& host) {
  if (host.path != nullptr) return host.path;
  return std::string(trusted_variable("FLUX_PMI_LIBRARY_PATH").value_or("libpmi.so.0"));
}

// Shared with calls that may be abandoned at a deadline.
struct Pmi1Library {
  explicit Pmi1Library(const upmi_host& host) : file(path_for(host)) {}

  ForeignLibrary file;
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

  int rank = -1;
  int size = -1;
  int key_buffer_size = 0;
  std::string name;
  std::string value;
  bool found = false;
};

constinit OnlyConnection pmi1_connection("libpmi");

int ask(const char* function, int (*getter)(int*)) {
  int answer = 0;
  check_pmi(function, getter(&answer));
  return answer;
}

std::string buffer_of(int size) { return std::string(std::clamp(size, 1, 1 << 20), '\0'); }

void join(Pmi1Library& pmi) {
  // Slurm's library loads plugins that expect its internals among the global symbols.
  pmi.file.expose_library_of(slurm_symbol);
  int spawned = 0;
  if (const int result = pmi.init(&spawned); result != 0) {
    throw Failure(UPMI_ENOMETHOD, "PMI_Init in ", pmi.file.path(), " failed with code ", result);
  }
  pmi1_connection.take(!pmi.file.has(slurm_symbol));
  pmi.rank = ask("PMI_Get_rank", pmi.get_rank);
  pmi.size = ask("PMI_Get_size", pmi.get_size);
  pmi.file.require_advertised_place(pmi.rank, pmi.size);
  pmi.key_buffer_size = ask("PMI_KVS_Get_key_length_max", pmi.get_key_max);
  pmi.value = buffer_of(ask("PMI_KVS_Get_value_length_max", pmi.get_value_max));
  pmi.name = buffer_of(ask("PMI_KVS_Get_name_length_max", pmi.get_name_max));
  check_pmi("PMI_KVS_Get_my_name",
            pmi.get_name(pmi.name.data(), static_cast<int>(pmi.name.size())));
}

class Libpmi {
 public:
  static void probe(const upmi_host& host) {
    const Pmi1Library pmi(host);
    pmi1_connection.require_available(!pmi.file.has(slurm_symbol));
    // Outside a step it pretends to work, and its abort kills the caller's process group.
    if (pmi.file.has(slurm_symbol) && !in_slurm_step()) {
      throw Failure(UPMI_ENOMETHOD, pmi.file.path(), " is Slurm's, and works only under srun");
    }
  }

  Libpmi(const upmi_host& host, upmi_deadline deadline, upmi_job& job)
      : pmi_(std::make_shared<Pmi1Library>(host)) {
    if (pmi_->file.has(slurm_symbol)) claim_slurm_task();
    call_foreign(deadline, [pmi = pmi_] { join(*pmi); });
    job.rank = pmi_->rank;
    job.rank_count = pmi_->size;
    job.name = pmi_->name.c_str();
    job.key_max = static_cast<std::size_t>(std::max(pmi_->key_buffer_size, 1) - 1);
    job.value_max = pmi_->value.size() - 1;
    describe_foreign_limits(job);
  }

  void exchange(std::span<const upmi_entry> entries, upmi_deadline deadline) {
    pmi1_connection.require_intact();
    call_foreign(deadline, [pmi = pmi_, puts = copy_of(entries)] {
      const char* const name = pmi->name.c_str();
      for (const auto& put : puts) {
        check_pmi("PMI_KVS_Put", pmi->put(name, put.first.c_str(), put.second.c_str()));
      }
      if (!puts.empty()) check_pmi("PMI_KVS_Commit", pmi->commit(name));
      check_pmi("PMI_Barrier", pmi->barrier());
    });
  }

  // These libraries do not agree on a code for a miss.
  std::optional<std::string_view> get(int /*owner*/, std::string_view key, upmi_deadline deadline) {
    // Cray's would print an error if it had none, and host names serve as well.
    if (key == "PMI_process_mapping" && cray_evidence() != nullptr) return std::nullopt;
    pmi1_connection.require_intact();
    call_foreign(deadline, [pmi = pmi_, key = std::string(key)] {
      pmi->found = pmi->get(pmi->name.c_str(), key.c_str(), pmi->value.data(),
                            static_cast<int>(pmi->value.size())) == 0;
    });
    if (!pmi_->found) return std::nullopt;
    return pmi_->value.c_str();
  }

  void abort(int code, const char* message) {
    pmi1_connection.require_intact();
    pmi_->abort(exit_status(code), message);
  }

  void finalize(upmi_deadline deadline) {
    pmi1_connection.require_intact();
    call_foreign(deadline, [pmi = pmi_] { check_pmi("PMI_Finalize", pmi->finalize()); });
  }

 private:
  std::shared_ptr<Pmi1Library> pmi_;
};

}  // namespace

constinit const upmi_plugin libpmi_table = table_for<Libpmi>();

}  // namespace upmi::plugins
