#include "server/broker/boot/login.hpp"

#include <algorithm>
#include <csignal>
#include <stdexcept>
#include <vector>

#include "libupmi/base/errors.hpp"
#include "server/hosts/text_file.hpp"

namespace upmi::broker {
namespace {

// What ssh exits with when it fails itself, as opposed to the command that it runs.
constexpr int ssh_failure_status = 255;
constexpr std::string_view own_prefix = "upmi: ";

// What ssh says, at its default LogLevel, when an sshd turns it away.
bool shows_refusal_by_sshd(std::string_view line) {
  return contains_any(line,
                      {"_exchange_identification", "Connection closed by", "Connection reset by"});
}

bool names_lasting_cause(std::string_view line) {
  const bool is_about_settings = contains_any(
      line, {"configuration option", "Bad owner", "Can't open user config", "usage: ssh"});
  const bool is_about_access =
      contains_any(line, {"Host key", "Permission denied", "Access denied",
                          "authentication failures", "Unable to negotiate"});
  // The last two come from a jump host.
  const bool is_about_route =
      contains_any(line, {"Could not resolve", "connect to host", "Connection refused",
                          "No route to host", "timed out", "open failed", "forwarding failed"});
  return is_about_settings || is_about_access || is_about_route;
}

bool is_quiet_ssh(const LoginCommand& command) {
  return command.kind == LoginKind::ssh &&
         std::ranges::any_of(command.argv, [](const std::string& word) {
           return word == "-q" || lower_case(word).ends_with("loglevel=quiet");
         });
}

}  // namespace

Login::Login(io::Loop& loop, process::ProcessCloner& cloner, LoginCommand command, int round,
             Hooks hooks)
    : command_(std::move(command)), first_round_(round), hooks_(std::move(hooks)) {
  try {
    process_.emplace(loop, cloner, command_, std::bind_front(&Login::hear, this));
  } catch (const std::exception& error) {
    throw std::runtime_error(explain_failure(explain(error)));
  }
  command_.environment = process::Environment();
}

Login::Login(Login& relay, LoginCommand command, int round, Hooks hooks)
    : command_(std::move(command)), first_round_(round), hooks_(std::move(hooks)), relay_(&relay) {
  relay.send({std::nullopt, OpenLogin{destination(), command_.argv}});
  command_.environment = process::Environment();
}

// SIGKILL would leave srun no time to cancel its step. A script around ssh that has brought up its
// broker ends by itself once its input closes.
Login::~Login() {
  if (!process_) return;
  if (!has_broker_ || command_.is_srun() || is_ssh(command_.argv)) process_->signal(SIGTERM);
}

void Login::send(const BootLine& line) {
  if (process_) return process_->write(format_boot_line(line));
  relay_->send({std::nullopt, RelayedText{destination(), format_boot_line(line)}});
}

void Login::end() {
  is_ending_ = true;
  if (!process_) return relay_->send({std::nullopt, CloseLogin{destination()}});
  process_->hang_up();
  process_->signal(SIGTERM);
}

void Login::hear(std::string_view line) {
  if (trim(line).empty()) return;
  const std::optional<BootLine> parsed = parse_boot_line(line);
  if (tree_is_up_) note_dying_words(parsed, line);
  if (parsed) {
    has_broker_ |= !std::holds_alternative<Farewell>(parsed->message);
    return hooks_.heard(*this, *parsed);
  }
  if (tree_is_up_) return;
  // srun may wait for its step for any time, and only its own words say why.
  if (command_.is_srun() && line.starts_with("srun: ")) {
    const bool is_about_our_option = line.ends_with("lacks support for cpu binding");
    if (!is_about_our_option) hooks_.show(printable(line));
  } else {
    constexpr std::size_t kept = 8;
    last_words_.push_back(printable(trim(line), 400));
    if (last_words_.size() > kept) last_words_.pop_front();
  }
  // srun says so when one task fails, and goes on waiting for the others. In a later round, the
  // task may be that of a host which has left the lineup.
  if (line.starts_with("srun: error: ") && contains_any(line, {": task"})) {
    hooks_.heard(
        *this, {first_round_,
                BootFailure{
                    "a task of srun failed; check that every node has upmi at the same path, or at "
                    "that of --remote-upmi"}});
  }
}

// Once the tree is up, a broker that is dying has no other way to say why.
void Login::note_dying_words(const std::optional<BootLine>& parsed, std::string_view line) {
  if (!dying_words_.empty()) return;
  if (const auto* failure = parsed ? std::get_if<BootFailure>(&parsed->message) : nullptr) {
    dying_words_ = printable(failure->text, 1024);
  } else if (line.starts_with(own_prefix)) {
    dying_words_ = printable(line.substr(own_prefix.size()));
  }
}

std::string Login::exited(const Exit& exit) {
  running_ = false;
  if (process_) process_->note_exit();
  was_turned_away_ = exit.code == ssh_failure_status && !has_broker_ && may_have_been_turned_away();
  return concat(printable(command_.name), ' ', describe(exit), advice_after(exit));
}

std::string_view Login::advice_after(const Exit& exit) const {
  const auto is_from_upmi = [](const std::string& line) { return line.starts_with(own_prefix); };
  if (std::ranges::any_of(last_words_, is_from_upmi)) return "";
  if (command_.is_srun() && !has_broker_) return "";
  if (has_broker_ && command_.kind != LoginKind::flux_exec)
    return " after its broker had started; a login must stay, and keep its input open (no ssh -n)";
  if (was_turned_away_) {
    return " each time; an sshd may be turning logins away (MaxStartups, PerSourcePenalties), so "
           "try one with ssh -v";
  }
  if (exit.code == ssh_failure_status && last_words_.empty() && is_quiet_ssh(command_)) {
    return "; run it without -q or LogLevel=QUIET to see why";
  }
  const bool no_upmi = exit.code == not_found_status || exit.code == not_executable_status ||
                       exit.code == usage_status;
  if (no_upmi)
    return "; install upmi at the same path there, or check the path that --remote-upmi gives";
  if (command_.kind == LoginKind::qrsh) {
    return "; check that the job's parallel environment has control_slaves TRUE (qconf -sp $PE)";
  }
  if (command_.kind == LoginKind::flux_exec) return "; check the host with flux resource status";
  return "; check that it reaches there, with no prompt";
}

// An sshd that turns a login away gives no reason, and at LogLevel ERROR, ssh has said nothing
// about it since OpenSSH 9.5. So a failure of ssh counts as such a refusal unless ssh names another
// cause. To repeat those would only delay the message, or earn a ban for wrong keys.
bool Login::may_have_been_turned_away() const {
  if (std::ranges::any_of(last_words_, names_lasting_cause)) return false;
  // A script of any name may run ssh, and then only ssh's own words show that.
  if (command_.kind == LoginKind::other)
    return std::ranges::any_of(last_words_, shows_refusal_by_sshd);
  // A quiet ssh is silent about a wrong key too.
  return command_.kind == LoginKind::ssh && !(last_words_.empty() && is_quiet_ssh(command_));
}

bool Login::is_prompting() const {
  if (!process_) return false;
  return std::ranges::any_of(process_->unfinished_lines(), [](std::string_view line) {
    const std::string_view text = trim(line);
    return (text.ends_with(':') || text.ends_with('?')) &&
           contains_any(text, {"assword", "assphrase", "(yes/no"});
  });
}

std::string Login::explain_failure(std::string_view what, std::string_view host) {
  if (process_) {
    for (const std::string_view line : process_->unfinished_lines()) {
      if (!trim(line).empty()) last_words_.push_back(printable(trim(line), 400));
    }
  }
  std::string text(what);
  if (!is_about_a_link(what)) {
    text = concat("cannot start a broker on ",
                  printable(host.empty() ? command_.destination : host), ": ", what);
  }
  if (relay_ != nullptr) {
    append(text, " (the login came from ", printable(relay_->destination()), ')');
  }
  if (!command_.origin.empty()) append(text, " (", command_.origin, " chose this command)");
  for (std::string_view words : last_words_) {
    if (words.starts_with(own_prefix)) words.remove_prefix(own_prefix.size());
    append(text, "\nupmi:   ", words);
  }
  return text;
}

}  // namespace upmi::broker
