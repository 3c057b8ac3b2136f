// The launcher's own libpmi2: Slurm's or Cray's.
#include <algorithm>
#include <array>
#include <string>

#include "plugins/builtin.hpp"
#include "plugins/common/rank_claim.hpp"
#include "plugins/foreign/foreign.hpp"

namespace upmi::plugins {
namespace {

constexpr int key_buffer_size = 64;
constexpr int value_buffer_size = 1024;

struct Libpmi2 {
  explicit Libpmi2(const upmi_host& host)
      : file(host.path != nullptr ? host.path : "libpmi2.so.0") {}

  static void probe(const upmi_host& host) {
    connection.require_available();
    const Libpmi2 loadable(host);
  }

  void join() {
    if (pmi_server_is_slurms()) claim_slurm_task();
    int spawned = 0;
    int appnum = 0;
    if (const int result = init(&spawned, &job.rank_count, &job.rank, &appnum); result != 0) {
      throw Failure(UPMI_ENOMETHOD, "PMI2_Init in ", file.path(), " failed with code ", result);
    }
    // Without a launcher Slurm's init succeeds, and only the next call fails.
    if (get_id(name.data(), static_cast<int>(name.size() - 1)) != 0) {
      finalize();
      throw Failure(UPMI_ENOMETHOD, file.path(), " finds no launcher");
    }
    connection.take();
    file.require_advertised_place(job.rank, job.rank_count);
    job.name = name.data();
    job.key_max = key_buffer_size - 1;
    job.value_max = value_buffer_size - 1;
  }

  void exchange(const Puts& puts) const {
    for (const auto& [key, text] : puts) check_pmi("PMI2_KVS_Put", put(key.c_str(), text.c_str()));
    check_pmi("PMI2_KVS_Fence", fence());
  }

  bool fetch(int owner, const std::string& key) {
    // Cray's prints an error for each miss, so ask for the job's own keys where they are kept.
    if (key == "PMI_process_mapping") {
      int is_set = 0;
      return get_attribute(key.c_str(), value.data(), value_buffer_size, &is_set) == 0 &&
             is_set != 0;
    }
    int length = 0;
    return get(job.name, owner, key.c_str(), value.data(), value_buffer_size + 1, &length) == 0;
  }

  // Slurm ignores an abort whose flag is zero, and exits with the flag.
  void abort_job(int status, const char* message) const { abort(std::max(status, 1), message); }

  void leave() const { check_pmi("PMI2_Finalize", finalize()); }

  static inline constinit OnlyConnection connection{"libpmi2"};

  ForeignLibrary file;
  int (*init)(int*, int*, int*, int*) = file["PMI2_Init"];
  int (*get_id)(char*, int) = file["PMI2_Job_GetId"];
  int (*put)(const char*, const char*) = file["PMI2_KVS_Put"];
  int (*fence)() = file["PMI2_KVS_Fence"];
  int (*get)(const char*, int, const char*, char*, int, int*) = file["PMI2_KVS_Get"];
  int (*get_attribute)(const char*, char*, int, int*) = file["PMI2_Info_GetJobAttr"];
  int (*abort)(int, const char*) = file["PMI2_Abort"];
  int (*finalize)() = file["PMI2_Finalize"];

  upmi_job job{};
  std::array<char, 257> name{};
  std::array<char, value_buffer_size + 1> value{};
  bool found = false;
};

}  // namespace

constinit const upmi_plugin libpmi2_table = table_for<ForeignMethod<Libpmi2>>();

}  // namespace upmi::plugins
