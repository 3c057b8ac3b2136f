#include "server/job/verdict.hpp"

#include <csignal>

#include "libupmi/base/text.hpp"

namespace upmi {
namespace {

constexpr std::pair<int, std::string_view> signal_names[] = {
    {SIGHUP, "HUP"},   {SIGINT, "INT"},   {SIGQUIT, "QUIT"}, {SIGILL, "ILL"},   {SIGTRAP, "TRAP"},
    {SIGABRT, "ABRT"}, {SIGBUS, "BUS"},   {SIGFPE, "FPE"},   {SIGKILL, "KILL"}, {SIGUSR1, "USR1"},
    {SIGSEGV, "SEGV"}, {SIGUSR2, "USR2"}, {SIGPIPE, "PIPE"}, {SIGALRM, "ALRM"}, {SIGTERM, "TERM"},
    {SIGXCPU, "XCPU"}, {SIGXFSZ, "XFSZ"}, {SIGSYS, "SYS"}};

}  // namespace

std::string describe_signal(int signal) {
  for (const auto& [number, name] : signal_names) {
    if (number == signal) return concat("signal ", signal, " (SIG", name, ')');
  }
  return concat("signal ", signal);
}

std::string describe(const Exit& exit) {
  if (exit.signal != 0) return "died of " + describe_signal(exit.signal);
  return concat("exited with status ", exit.code);
}

std::vector<std::string> describe(const Verdict& verdict) {
  const Cause& cause = verdict.cause;
  if (cause.kind == CauseKind::none || cause.kind == CauseKind::own_verdict ||
      cause.kind == CauseKind::output_closed) {
    return {};
  }
  std::vector<std::string> lines{cause.text};
  if (cause.kind == CauseKind::not_started) return lines;
  if (cause.barrier && !verdict.absent.empty()) {
    lines.push_back(
        concat(describe(verdict.absent), " had not arrived at ", describe(*cause.barrier)));
  }
  if (cause.death) {
    for (std::string& line : describe(*cause.death)) lines.push_back(std::move(line));
  }
  if (!cause.stderr_tail.empty()) lines.emplace_back("its standard error ended with:");
  for (const std::string& line : cause.stderr_tail) lines.push_back("  | " + line);
  for (std::string& line : describe_briefly(verdict.where)) lines.push_back(std::move(line));
  lines.insert(lines.end(), verdict.remarks.begin(), verdict.remarks.end());
  constexpr std::size_t most_shown = 16;
  for (const Killed& killed : verdict.killed) {
    if (verdict.killed.size() > most_shown + 1 && &killed == &verdict.killed[most_shown]) {
      std::int64_t others = 0;
      for (const Killed& each : std::span(verdict.killed).subspan(most_shown))
        others += each.ranks.size();
      lines.push_back(concat("killed ", others, " more ranks"));
      break;
    }
    const std::string ranks = describe(killed.ranks, killed.nspace);
    if (killed.within_grace) {
      lines.push_back(ranks + " got SIGTERM, and exited within --grace");
    } else if (is_from_watch(cause.kind)) {
      // The places say more than that they "were still running".
      lines.push_back("killed " + ranks);
    } else {
      lines.push_back(concat(
          "killed ", ranks, ", which ", killed.ranks.size() == 1 ? "was " : "were ",
          killed.waiting_in ? "waiting in " + describe(*killed.waiting_in) : "still running"));
    }
  }
  return lines;
}

}  // namespace upmi
