// The launcher's own libpmi2: Slurm's or Cray's.
#include <algorithm>
#include <array>
#include <memory>
#include <string>

#include "libupmi/base/launch.hpp"
#include "libupmi/base/waiting.hpp"
#include "plugins/builtin.hpp"
#include "plugins/common/foreign.hpp"
#include "plugins/common/rank_claim.hpp"
#include "plugins/common/table.hpp"

namespace upmi::plugins {
namespace {

constexpr int key_buffer_size = 64;
constexpr int value_buffer_size = 1024;

// Shared with calls that may be abandoned at a deadline.
struct Pmi2Library {
  explicit Pmi2Library(const upmi_host& host)
      : file(host.path != nullptr ? host.path : "libpmi2.so.0") {}

  ForeignLibrary file;
  int (*init)(int*, int*, int*, int*) = file["PMI2_Init"];
  int (*get_id)(char*, int) = file["PMI2_Job_GetId"];
  int (*put)(const char*, const char*) = file["PMI2_KVS_Put"];
  int (*fence)() = file["PMI2_KVS_Fence"];
  int (*get)(const char*, int, const char*, char*, int, int*) = file["PMI2_KVS_Get"];
  int (*get_attribute)(const char*, char*, int, int*) = file["PMI2_Info_GetJobAttr"];
  int (*abort)(int, const char*) = file["PMI2_Abort"];
  int (*finalize)() = file["PMI2_Finalize"];

  int rank = -1;
  int size = -1;
  std::array<char, 257> job_id{};
  std::array<char, value_buffer_size + 1> value{};
  int found = 0;
};

constinit OnlyConnection pmi2_connection("libpmi2");

void join(Pmi2Library& pmi) {
  const std::string& path = pmi.file.path();
  int spawned = 0;
  int appnum = 0;
  if (const int result = pmi.init(&spawned, &pmi.size, &pmi.rank, &appnum); result != 0) {
    throw Failure(UPMI_ENOMETHOD, "PMI2_Init in ", path, " failed with code ", result);
  }
  // Without a launcher Slurm's init succeeds, and only the next call fails.
  if (pmi.get_id(pmi.job_id.data(), static_cast<int>(pmi.job_id.size() - 1)) != 0) {
    pmi.finalize();
    throw Failure(UPMI_ENOMETHOD, path, " finds no launcher");
  }
  pmi2_connection.take();
  pmi.file.require_advertised_place(pmi.rank, pmi.size);
}

class Libpmi2 {
 public:
  static void probe(const upmi_host& host) {
    pmi2_connection.require_available();
    const Pmi2Library loadable(host);
  }

  Libpmi2(const upmi_host& host, upmi_deadline deadline, upmi_job& job)
      : pmi_(std::make_shared<Pmi2Library>(host)) {
    if (pmi_server_is_slurms()) claim_slurm_task();
    call_foreign(deadline, [pmi = pmi_] { join(*pmi); });
    job.rank = pmi_->rank;
    job.rank_count = pmi_->size;
    job.name = pmi_->job_id.data();
    job.key_max = key_buffer_size - 1;
    job.value_max = value_buffer_size - 1;
    describe_foreign_limits(job);
  }

  void exchange(std::span<const upmi_entry> entries, upmi_deadline deadline) {
    pmi2_connection.require_intact();
    call_foreign(deadline, [pmi = pmi_, puts = copy_of(entries)] {
      for (const auto& put : puts) {
        check_pmi("PMI2_KVS_Put", pmi->put(put.first.c_str(), put.second.c_str()));
      }
      check_pmi("PMI2_KVS_Fence", pmi->fence());
    });
  }

  // These libraries answer a miss as they do any other failure.
  std::optional<std::string_view> get(int owner, std::string_view key, upmi_deadline deadline) {
    pmi2_connection.require_intact();
    call_foreign(deadline, [pmi = pmi_, owner, key = std::string(key)] {
      char* const value = pmi->value.data();
      int length = 0;
      // Cray's prints an error for each miss, so ask for the job's own keys where they are kept.
      if (key == "PMI_process_mapping") {
        if (pmi->get_attribute(key.c_str(), value, value_buffer_size, &pmi->found) != 0) {
          pmi->found = 0;
        }
      } else {
        pmi->found = static_cast<int>(pmi->get(pmi->job_id.data(), owner, key.c_str(), value,
                                               value_buffer_size + 1, &length) == 0);
      }
    });
    if (pmi_->found == 0) return std::nullopt;
    return pmi_->value.data();
  }

  // Slurm ignores an abort whose flag is zero, and exits with the flag.
  void abort(int code, const char* message) {
    pmi2_connection.require_intact();
    pmi_->abort(std::max(exit_status(code), 1), message);
  }

  void finalize(upmi_deadline deadline) {
    pmi2_connection.require_intact();
    call_foreign(deadline, [pmi = pmi_] { check_pmi("PMI2_Finalize", pmi->finalize()); });
  }

 private:
  std::shared_ptr<Pmi2Library> pmi_;
};

}  // namespace

constinit const upmi_plugin libpmi2_table = table_for<Libpmi2>();

}  // namespace upmi::plugins
