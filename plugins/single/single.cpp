// A job of one rank, with no launcher.
#include <unistd.h>

#include <map>
#include <string>

#include "plugins/builtin.hpp"
#include "plugins/common/table.hpp"

namespace upmi::plugins {
namespace {

class Single {
 public:
  Single(const upmi_host& /*host*/, upmi_deadline /*deadline*/, upmi_job& job) {
    job.rank_count = 1;
    job.name = name_.c_str();
    job.key_max = UPMI_KEY_MAX;
    job.value_max = UPMI_VALUE_MAX;
    job.flags = UPMI_JOB_HIDES_PUTS;
  }

  void exchange(std::span<const upmi_entry> entries, upmi_deadline /*deadline*/) {
    for (const upmi_entry& entry : entries) store_[entry.key.data] = view(entry.value);
  }

  std::optional<std::string_view> get(int /*owner*/, std::string_view key,
                                      upmi_deadline /*deadline*/) const {
    const auto found = store_.find(key);
    if (found == store_.end()) return std::nullopt;
    return found->second;
  }

  // There is nobody to tell.
  void abort(int /*code*/, const char* /*message*/) {}
  void finalize(upmi_deadline /*deadline*/) {}

 private:
  std::string name_ = concat("single-", getpid());
  std::map<std::string, std::string, std::less<>> store_{
      {"PMI_process_mapping", "(vector,(0,1,1))"}};
};

}  // namespace

constinit const upmi_plugin single_table = table_for<Single>();

}  // namespace upmi::plugins
