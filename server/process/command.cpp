#include "server/process/command.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <climits>
#include <cstdlib>

#include "libupmi/base/system.hpp"
#include "libupmi/base/text.hpp"
#include "server/process/program_path.hpp"

namespace upmi::process {
namespace {

// Shells and other launchers run a script that lacks "#!" with sh.
bool is_bare_script(const std::string& path) {
  char start[128];
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  const ssize_t size = read(file.get(), start, sizeof start);
  const std::string_view text(start, size > 0 ? size : 0);
  return size >= 0 && !text.starts_with("#!") && !text.starts_with("\177ELF") &&
         text.find('\0') == std::string_view::npos;
}

std::string resolve_directory(const std::string& directory) {
  char resolved[PATH_MAX];
  if (realpath(directory.c_str(), resolved) == nullptr ||
      access(concat(resolved, "/.").c_str(), X_OK) != 0) {
    throw StartError(
        usage_status,
        concat(SystemError("enter the working directory " + quote(directory)).what(),
               "; name another with -wdir (in MPI_Comm_spawn, with the info key wdir)"));
  }
  return resolved;
}

// A word that was meant for upmi is taken for the program if it lacks its option.
std::string advice_for_missing(std::string_view name) {
  if (parse_number<unsigned>(name)) return concat("for a number of ranks, use -n ", name);
  const std::size_t slash = name.find('/');
  if (name.find('=') < slash) return concat("to set a variable, use -x ", printable(name, 80));
  return slash == std::string_view::npos ? "check its name and PATH" : "check its path";
}

}  // namespace

void enter_directory(const std::string& directory) {
  check(chdir(resolve_directory(directory).c_str()), "change directory");
}

std::string absolute(const std::string& directory) {
  char here[PATH_MAX];
  if (directory.starts_with('/') || getcwd(here, sizeof here) == nullptr) return directory;
  return directory.empty() ? here : concat(here, '/', directory);
}

Command Command::prepare(const Program& program, Environment environment) {
  Command command{"", program.argv, "", std::move(environment)};
  if (!program.directory.empty()) {
    command.directory = resolve_directory(program.directory);
    if (!look_up(program.environment, "PWD"))
      assign(command.environment, {"PWD=" + command.directory});
  }

  const std::string& name = program.argv.front();
  std::optional<FoundProgram> found;
  for (const std::string_view folder : split(program.search_path, ':')) {
    if (found || name.starts_with('/')) break;
    found = find_program(concat(folder, '/', name), command.directory, std::nullopt);
  }
  if (!found) found = find_program(name, command.directory, look_up(command.environment, "PATH"));
  if (!found) {
    throw StartError(not_found_status,
                     concat("cannot run ", quote(name), ": not found; ", advice_for_missing(name)));
  }
  command.path = found->path;
  if (!found->executable) throw command.exec_failure(EACCES);
  if (is_bare_script(command.path)) {
    command.argv.front() = command.path;
    command.path = "/bin/sh";
    command.argv.insert(command.argv.begin(), "sh");
  }
  return command;
}

StartError Command::exec_failure(int error) const {
  const std::string text = SystemError("run " + quote(argv.front()), error).what();
  if (error == ENOENT) {
    return {not_found_status, text + "; the interpreter or loader that it names is missing"};
  }
  if (error == EACCES) {
    return {not_executable_status,
            concat(text, "; it is not an executable file",
                   argv.front().ends_with(".py") ? ", so put python3 in front" : "")};
  }
  return {error == EAGAIN || error == ENOMEM ? 1 : not_executable_status, text};
}

}  // namespace upmi::process
