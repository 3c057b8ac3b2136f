#include "server/broker/boot/login.hpp"

#include <algorithm>
#include <csignal>

#include "libupmi/base/errors.hpp"
#include "server/io/pipe.hpp"
#include "server/process/child_limits.hpp"
#include "server/process/command.hpp"
#include "server/process/proc.hpp"

namespace upmi::broker {

Login::Login(io::Loop& loop, process::ProcessCloner& cloner, LoginCommand command, int round,
             std::function<void(const BootLine&)> on_line)
    : command_(std::move(command)), first_round_(round), on_line_(std::move(on_line)) {
  io::Pipe in = io::Pipe::open();
  io::Pipe out = io::Pipe::open();
  io::Pipe err = io::Pipe::open();
  try {
    const auto ready =
        process::Command::prepare({.argv = command_.argv}, std::move(command_.environment));
    pid_ = cloner.start({.path = ready.path.c_str(),
                         .argv = process::pointers_to(ready.argv).data(),
                         .environment = process::pointers_to(ready.environment).data(),
                         .streams = {in.reader.get(), out.writer.get(), err.writer.get()},
                         .limits = process::child_limits()});
  } catch (const std::exception& error) {
    throw std::runtime_error(explain_failure(explain(error)));
  }
  cloner.release_descriptors();
  to_.emplace(loop, std::move(in.writer));
  out_.emplace(loop, std::move(out.reader), [this](std::string_view line) { hear(line); });
  err_.emplace(loop, std::move(err.reader), [this](std::string_view line) { hear(line); });
}

// SIGKILL would leave srun no time to cancel its step. A script around ssh that has brought up its
// broker ends by itself once its input closes.
Login::~Login() {
  if (!has_broker_ || command_.is_srun || is_ssh(command_.argv)) signal(SIGTERM);
}

void Login::hang_up() {
  has_hung_up_ = true;
  to_->close();
}

void Login::hear(std::string_view line) {
  if (trim(line).empty()) return;
  const std::optional<BootLine> parsed = parse_boot_line(line);
  if (tree_is_up_) note_dying_words(parsed, line);
  if (parsed) {
    has_broker_ |= !std::holds_alternative<Farewell>(parsed->message);
    return on_line_(*parsed);
  }
  if (tree_is_up_) return;
  // srun may wait for its step for any time, and only its own words say why.
  if (command_.is_srun && line.starts_with("srun: ")) {
    const bool is_about_our_option = line.ends_with("lacks support for cpu binding");
    if (!is_about_our_option) write_all(STDERR_FILENO, printable(line) + '\n');
  } else {
    constexpr std::size_t kept = 8;
    last_words_.push_back(printable(trim(line), 400));
    if (last_words_.size() > kept) last_words_.pop_front();
  }
  // srun says so when one task fails, and goes on waiting for the others. In a later round, the
  // task may be that of a host which has left the lineup.
  if (line.starts_with("srun: error: ") && contains_any(line, {": task"})) {
    on_line_({first_round_,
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
  } else if (constexpr std::string_view prefix = "upmi: "; line.starts_with(prefix)) {
    dying_words_ = printable(line.substr(prefix.size()));
  }
}

std::string Login::exited(const Exit& exit) {
  running_ = false;
  out_->read_some();
  err_->read_some();
  return concat(printable(command_.argv.front()), ' ', describe(exit), advice_after(exit));
}

std::string_view Login::advice_after(const Exit& exit) const {
  if (has_said({"upmi: "}) || (command_.is_srun && !has_broker_)) return "";
  if (has_broker_)
    return " after its broker had started; a login must stay, and keep its input open (no ssh -n)";
  const bool no_upmi = exit.code == not_found_status || exit.code == not_executable_status ||
                       exit.code == usage_status;
  return no_upmi
             ? "; install upmi at the same path there, or check the path that --remote-upmi gives"
             : "; check that it reaches there, with no prompt";
}

bool Login::has_said(std::initializer_list<std::string_view> phrases) const {
  return std::ranges::any_of(last_words_,
                             [&](const std::string& line) { return contains_any(line, phrases); });
}

// ssh ends in the same words when its jump host has failed for a reason that will not pass.
bool Login::was_turned_away() const {
  return has_said({"_exchange_identification", "Connection closed by", "Connection reset by"}) &&
         !has_said({"open failed", "forwarding failed", "Could not resolve", "Permission denied",
                    "Connection refused", "No route to host", "Host key"});
}

void Login::signal(int signal) const {
  // ssh ends its own helpers, and its process group may hold the proxy of a shared connection.
  if (running_) kill(is_ssh(command_.argv) && !process::is_shell(pid_) ? pid_ : -pid_, signal);
}

bool Login::is_prompting() const {
  for (const auto* reader : {&out_, &err_}) {
    const std::string_view text = trim((*reader)->unfinished());
    if (!text.ends_with(':') && !text.ends_with('?')) continue;
    if (contains_any(text, {"assword", "assphrase", "(yes/no"})) return true;
  }
  return false;
}

std::string Login::explain_failure(std::string_view what, std::string_view host) {
  for (const auto* reader : {&out_, &err_}) {
    if (*reader && !trim((*reader)->unfinished()).empty()) {
      last_words_.push_back(printable(trim((*reader)->unfinished()), 400));
    }
  }
  std::string text(what);
  if (!is_about_a_link(what)) {
    text = concat("cannot start a broker on ",
                  printable(host.empty() ? command_.destination : host), ": ", what);
  }
  if (!command_.origin.empty()) append(text, " (", command_.origin, " chose this command)");
  for (const std::string& words : last_words_) append(text, "\nupmi:   ", words);
  return text;
}

}  // namespace upmi::broker
