#include "server/broker/boot/login_environment.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <memory>

#include "libupmi/base/system.hpp"
#include "server/process/environment.hpp"

namespace upmi::broker {
namespace {

// These would be wrong on another host, whose own login sets them.
constexpr std::string_view login_prefixes[] = {"HOSTNAME=",   "HOST=",           "SSH_",
                                               "DISPLAY=",    "XAUTHORITY=",     "XDG_SESSION_",
                                               "KRB5CCNAME=", "XDG_RUNTIME_DIR="};

bool belongs_to_login(const std::string& entry) {
  return std::any_of(std::begin(login_prefixes), std::end(login_prefixes),
                     [&](std::string_view prefix) { return entry.starts_with(prefix); });
}

// As the shell knows it, if that is true: a link such as /home may lead elsewhere on each host.
std::string working_directory() {
  const std::unique_ptr<char, decltype(&std::free)> name(get_current_dir_name(), std::free);
  if (!name) throw SystemError("find the working directory");
  return name.get();
}

}  // namespace

LoginEnvironment own_login_environment() {
  LoginEnvironment own{process::own_environment(), working_directory(), umask(0)};
  umask(own.file_mode_mask);
  std::erase_if(own.environment, belongs_to_login);
  return own;
}

std::string adopt(const LoginEnvironment& login, const JobSpec& spec) {
  umask(login.file_mode_mask);
  for (const std::string& entry : login.environment) {
    const std::string name(process::name_of(entry));
    if (name.size() < entry.size()) setenv(name.c_str(), &entry[name.size() + 1], 1);
  }
  setenv("PWD", login.directory.c_str(), 1);
  const bool needed =
      std::any_of(spec.programs.begin(), spec.programs.end(),
                  [](const Program& each) { return !each.directory.starts_with('/'); });
  return needed || access(login.directory.c_str(), X_OK) == 0 ? login.directory : "";
}

}  // namespace upmi::broker
