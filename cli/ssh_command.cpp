#include "cli/ssh_command.hpp"

#include "libupmi/base/launch.hpp"
#include "libupmi/base/system.hpp"
#include "libupmi/base/text.hpp"
#include "server/hosts/shell.hpp"
#include "server/process/program_path.hpp"

namespace upmi::cli {
namespace {

using Words = std::vector<std::string>;
using Variables = std::initializer_list<const char*>;

// Slurm sets Hydra's variables for srun, and says so in another.
std::optional<Setting> hydras_ssh_variable(Variables names) {
  const char* kind = first_set({"HYDRA_LAUNCHER", "HYDRA_BOOTSTRAP", "I_MPI_HYDRA_BOOTSTRAP"});
  const bool is_for_ssh =
      kind == nullptr || environment_variable(kind) == "ssh" || environment_variable(kind) == "rsh";
  const char* name = first_set(names);
  if (name == nullptr || !is_for_ssh) return std::nullopt;
  return Setting{name, std::string(environment_variable(name).value_or(""))};
}

Words words_in(std::string_view text, std::string_view origin) {
  auto words = split_shell_words(text);
  if (!words) throw UsageError(concat(origin, " has a quote that is not closed: ", quote(text)));
  return std::move(*words);
}

// Open MPI takes a list of choices, "ssh : rsh" or "ssh:rsh".
Words first_installed(const Setting& agent) {
  std::vector<Words> choices(1);
  for (std::string& word : words_in(agent.text, agent.origin)) {
    if (word == ":") {
      choices.emplace_back();
    } else if (choices.back().empty() && !is_installed({word})) {
      for (const std::string_view name : split(word, ':')) choices.push_back({std::string(name)});
    } else {
      choices.back().push_back(std::move(word));
    }
  }
  for (const Words& choice : choices) {
    if (is_installed(choice)) return choice;
  }
  std::erase(choices, Words{});
  if (choices.empty()) throw UsageError(agent.origin + " needs a command, such as ssh");
  return choices.front();
}

}  // namespace

void choose_ssh_command(Cluster& cluster, const Request& request, const Words& schedulers_login) {
  Words& command = cluster.ssh_command = request.ssh_command;
  const bool is_complete = !command.empty();
  std::optional<Setting> agent = request.ssh_agent;
  std::optional<Setting> options = request.ssh_options;
  if (!is_complete && !agent) {
    agent = hydras_ssh_variable(
        {"HYDRA_LAUNCHER_EXEC", "HYDRA_BOOTSTRAP_EXEC", "I_MPI_HYDRA_BOOTSTRAP_EXEC"});
  }
  if (!is_complete && !options) {
    options = hydras_ssh_variable({"HYDRA_LAUNCHER_EXTRA_ARGS", "HYDRA_LAUNCH_EXTRA_ARGS",
                                   "I_MPI_HYDRA_BOOTSTRAP_EXEC_EXTRA_ARGS"});
  }
  if (!is_complete && !agent && !options && is_installed(schedulers_login)) {
    command = schedulers_login;
    return;
  }
  if (!is_complete && agent) cluster.ssh_origin = agent->origin;

  if (!is_complete) command = agent ? first_installed(*agent) : Words{"ssh"};
  if (options) {
    const Words added = words_in(options->text, options->origin);
    command.insert(command.end(), added.begin(), added.end());
  }
  // ssh takes the first value that it is given, so ours come last.
  if (!is_complete && is_ssh(command)) {
    command.insert(command.end(), {"-x", "-T", "-o", "BatchMode=yes", "-o", "ConnectTimeout=10"});
  }
}

bool is_installed(const Words& command) {
  return !command.empty() &&
         process::find_program(command.front(), "", environment_variable("PATH")).has_value();
}

}  // namespace upmi::cli
