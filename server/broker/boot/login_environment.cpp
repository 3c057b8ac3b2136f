#include "server/broker/boot/login_environment.hpp"

#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <functional>
#include <memory>

#include "libupmi/base/system.hpp"
#include "libupmi/base/text.hpp"
#include "server/broker/boot/host_values.hpp"
#include "server/hosts/slurm_step.hpp"
#include "server/process/affinity.hpp"
#include "server/process/child_limits.hpp"
#include "server/process/environment.hpp"

namespace upmi::broker {
namespace {

// These would be wrong on another host, whose own login sets them.
bool belongs_to_login(const std::string& entry) {
  return starts_with_any(entry,
                         {"HOSTNAME=", "HOST=", "SSH_", "DISPLAY=", "XAUTHORITY=", "XDG_SESSION_",
                          "KRB5CCNAME=", "XDG_RUNTIME_DIR=", "FLUX_URI=local://"}) ||
         describes_one_node(entry);
}

// As the shell knows it, if that is true: a link such as /home may lead elsewhere on each host.
std::string working_directory() {
  const std::unique_ptr<char, decltype(&std::free)> name(get_current_dir_name(), std::free);
  if (!name) throw SystemError("find the working directory");
  return name.get();
}

}  // namespace

LoginEnvironment own_login_environment(const Cluster& cluster, const JobSpec& spec) {
  const Launcher launcher = cluster.launcher;
  LoginEnvironment own{process::own_environment(), working_directory(), umask(0)};
  umask(own.file_mode_mask);
  std::erase_if(own.environment, belongs_to_login);
  if (const auto& names = spec.exported; names && launcher == Launcher::ssh) {
    std::erase_if(own.environment, [&](const std::string& entry) {
      return std::ranges::count(*names, process::name_of(entry)) == 0;
    });
  }
  // A user who lists the variables to pass on has chosen.
  if (launcher == Launcher::flux || (launcher == Launcher::ssh && !spec.exported)) {
    const HostValues& values = schedulers_host_values();
    for (const std::string& entry : values.devices) std::erase(own.environment, entry);
    for (const std::string& entry : values.task) std::erase(own.environment, entry);
    for (const std::string& entry : values.folders) {
      if (std::erase(own.environment, entry) > 0) own.folders.push_back(entry);
    }
  }
  if (launcher == Launcher::flux) {
    for (const std::string& entry : schedulers_host_values().all())
      own.from_flux_broker.emplace_back(process::name_of(entry));
  }
  own.after_srun = launcher == Launcher::slurm;
  if (cluster.is_own_slurm_node()) {
    own.kept_environment = process::own_environment();
    std::erase_if(own.kept_environment, [](const auto& each) { return each.starts_with("SLURM"); });
    own.kept_cpus = process::allowed_cpus();
    own.kept_niceness = getpriority(PRIO_PROCESS, 0);
  }
  if (own.after_srun) {
    std::erase_if(own.environment, std::not_fn(is_hidden_from_srun));
  } else {
    // srun passes on the limits that the site allows.
    own.limits = process::soft_limits();
  }
  return own;
}

supervisor::Workplace adopt(const LoginEnvironment& login, const JobSpec& spec) {
  umask(login.file_mode_mask);
  process::Environment under = values_of_flux_broker(login.from_flux_broker);
  process::assign(under, process::own_environment());
  process::Environment over = login.environment;
  if (login.after_srun) {
    std::erase_if(under, repeats_srun_option);
    std::swap(under, over);
  }
  for (const std::string& entry : login.folders) {
    const std::string_view name = process::name_of(entry);
    if (!process::look_up(under, name) && access(entry.substr(name.size() + 1).c_str(), W_OK) == 0)
      over.push_back(entry);
  }
  process::assign(over, login.kept_environment);
  if (!login.kept_cpus.empty()) process::keep_to_cpus(login.kept_cpus);
  if (login.kept_niceness > 0) setpriority(PRIO_PROCESS, 0, login.kept_niceness);
  over.push_back("PWD=" + login.directory);
  process::assign(under, over);
  process::replace_own_environment(std::move(under));

  const bool needed = std::ranges::any_of(
      spec.programs, [](const Program& each) { return !each.directory.starts_with('/'); });
  return {needed || access(login.directory.c_str(), X_OK) == 0 ? login.directory : "",
          process::set_child_limits(login.limits)};
}

}  // namespace upmi::broker
