#include "cli/request.hpp"

#include <algorithm>
#include <functional>
#include <utility>

#include "cli/entry.hpp"
#include "cli/own_options.hpp"
#include "cli/spellings/spellings.hpp"
#include "cli/topics.hpp"
#include "libupmi/base/system.hpp"
#include "libupmi/base/text.hpp"
#include "server/hosts/rank_file.hpp"
#include "server/hosts/shell.hpp"
#include "server/hosts/text_file.hpp"
#include "server/job/named_files.hpp"
#include "server/mpi/ulfm.hpp"
#include "server/output/pattern.hpp"
#include "server/process/environment.hpp"

namespace upmi::cli {
namespace {

constexpr std::string_view start_examples = R"(
  upmi start -n 4 ./app                        # 4 ranks on this host
  upmi start -H node1,node2 --ppn 8 ./app      # 8 ranks on each host, over ssh
  upmi start ./app                             # in a Slurm job: all its tasks
  upmi start -n 1 ./server : -n 7 ./worker     # two programs as one job
  upmi start -n 8 --torch python3 train.py     # in place of torchrun
  upmi start -n 4 --deadlock-timeout 1m ./app  # show a deadlock, and end it
)";

constexpr std::string_view start_about = R"(
Start a parallel job: several copies of a program, which are called ranks. If a
rank fails, upmi ends the job, says which rank and why, and exits with that
rank's status. upmiexec is the same command, and takes mpiexec's options.
)";

constexpr std::string_view broker_examples = R"(
  srun -N4 --mpi=pmi2 upmi broker -n 64 ./app       # 64 ranks on 4 hosts
  mpiexec -f hosts -ppn 1 upmi broker --ppn 8 ./app # 8 ranks on each host
  srun -N4 --mpi=pmi2 upmi broker                   # only test the network
)";

constexpr std::string_view broker_about = R"(
Run a job under another launcher, where upmi start cannot reach the hosts by
itself. Have that launcher start one upmi broker on each host. The brokers
connect to each other, and each starts its host's share of the ranks. A failure
then ends the job as under upmi start. With no program, the brokers only
connect, report and exit.
)";

std::string start_epilogue() {
  return concat("More options, with upmi help TOPIC:\n", list_of_topics(),
                "\nThe manual page is upmi-start(1); upmi --help says where the manual is.\n");
}

std::string broker_epilogue() {
  return concat(
      "upmi broker takes every option of upmi start, except those that choose hosts.\n"
      "More options, with upmi help TOPIC:\n",
      list_of_topics("hosts"), "\nThe manual page is upmi-broker(1).\n");
}

OptionTable other_options() {
  return {heading("options", "Other"), {"--version", "", "Show the version.", [](const Given&) {
                                          throw HelpRequest{version_text()};
                                        }}};
}

Command start_command(Draft& draft) {
  return {.name = "upmi start",
          .summary = "Start a job, on this host or on several.",
          .examples = start_examples,
          .usage = "[OPTION...] PROGRAM [ARG...] [: [OPTION...] PROGRAM...]",
          .about = start_about,
          .options = join({job_options(draft), host_options(draft), tree_options(draft),
                           spellings::accepted_options(draft),
                           spellings::accepted_host_options(draft), spellings::refused_options(),
                           spellings::refused_host_options(), other_options()}),
          .epilogue = start_epilogue,
          .runs_program = true};
}

[[noreturn]] void refuse_in_broker(std::string_view what) {
  throw UsageError(
      concat(what, " is an option of upmi start; upmi broker runs wherever its launcher puts it"));
}

Command broker_command(Draft& draft) {
  OptionTable unlisted = join({host_options(draft), spellings::accepted_host_options(draft)});
  for (Option& option : unlisted) {
    option.help = {};
    option.apply = [](const Given& given) { refuse_in_broker(given.name); };
  }
  for (Option option : spellings::refused_host_options()) {
    option.apply = [](const Given& given) {
      throw UsageError(concat(given.name,
                              " is another launcher's option; upmi broker runs wherever ",
                              "its launcher puts it, so leave it out"));
    };
    unlisted.push_back(std::move(option));
  }
  unlisted.push_back({"--placed", "", "", sets(draft.request.placed)});
  return {
      .name = "upmi broker",
      .summary = "Run a job under another launcher, such as srun or mpiexec.",
      .examples = broker_examples,
      .usage = "[OPTION...] [PROGRAM [ARG...] [: ...]]",
      .about = broker_about,
      .options = join({job_options(draft), tree_options(draft), spellings::accepted_options(draft),
                       unlisted, spellings::refused_options(), other_options()}),
      .epilogue = broker_epilogue,
      .runs_program = true};
}

std::optional<int> slurm_cpus_per_task() {
  const auto given = given_variable({"SRUN_CPUS_PER_TASK", "SLURM_CPUS_PER_TASK"});
  if (!given || !environment_variable("SLURM_JOB_ID")) return std::nullopt;
  const int count = parse_number<int>(given->value).value_or(0);
  return count > 0 && count <= most_cpus ? std::optional(count) : std::nullopt;
}

// A comment starts a word, outside of quotes.
std::string_view without_comment(std::string_view line) {
  char open_quote = 0;
  for (std::size_t i = 0; i < line.size(); ++i) {
    const char letter = line[i];
    if (letter == '\\' && open_quote != '\'') {
      ++i;
    } else if (letter == open_quote) {
      open_quote = 0;
    } else if (open_quote == 0 && (letter == '"' || letter == '\'')) {
      open_quote = letter;
    } else if (open_quote == 0 && letter == '#' &&
               (i == 0 || line[i - 1] == ' ' || line[i - 1] == '\t')) {
      return line.substr(0, i);
    }
  }
  return line;
}

// A word processor puts these in place of a hyphen, a space and quotes, and they look the same.
void refuse_lookalikes(std::string_view line) {
  if (line.find('\0') != std::string_view::npos)
    throw UsageError("this is not text; save the file as UTF-8 or ASCII");
  if (contains_any(line, {"\u00a0", "\u200b", "\u201c", "\u2018", " \u2013", " \u2014"}) ||
      starts_with_any(line, {"\u2013", "\u2014"})) {
    throw UsageError(concat(
        quote(line, 80), " has a typographic dash, quote or space; type it again in plain text"));
  }
}

// Gives the words and the number of each line in a file of -configfile or --app. Quotes hold as in
// a shell, "#" starts a comment, and a backslash joins two lines.
void for_each_program_line(std::string_view text, std::string_view file_name,
                           const std::function<void(Arguments, std::size_t)>& take) {
  std::string joined;
  // The line feeds end a last line that has a backslash.
  for_each_line(concat(text, "\n\n"), file_name, [&](std::string_view line, std::size_t number) {
    line = trim(without_comment(line));
    refuse_lookalikes(line);
    joined += line;
    if (line.ends_with('\\') && !line.ends_with("\\\\")) {
      joined.back() = ' ';
      return;
    }
    auto words = split_shell_words(std::exchange(joined, {}));
    if (!words) throw UsageError("a quote is left open; close it");
    // The end of a line separates programs anyway, so a colon there adds nothing.
    if (!words->empty() && words->back() == ":") words->pop_back();
    if (!words->empty() && words->front() == ":") words->erase(words->begin());
    if (!words->empty()) take(std::vector<std::string_view>(words->begin(), words->end()), number);
  });
}

// Reads one command line into a Draft, and then settles what its options mean together. The
// options' actions refer to the draft, so a parser is never copied.
class Parser {
 public:
  explicit Parser(bool as_mpirun = false) { draft_.as_mpirun = as_mpirun; }
  Parser(const Parser&) = delete;
  Parser& operator=(const Parser&) = delete;

  Request start(Arguments arguments) {
    draft_.command = start_command(draft_);
    parse(arguments);
    if (spec_.programs.empty()) throw UsageError("no program to start; see upmi start --help");
    return std::move(request_);
  }

  Request broker(Arguments arguments) {
    draft_.command = broker_command(draft_);
    parse(arguments);
    if (request_.sequential || request_.avoids_this_host || !request_.rank_hosts.empty()) {
      refuse_in_broker("--map-by with seq, rankfile or nolocal");
    }
    if (request_.shows_hosts) refuse_in_broker("--display allocation");
    if (spec_.programs.empty() && (common_.program.count != 0 || request_.dry_run)) {
      throw UsageError("no program to start; see upmi broker --help");
    }
    return std::move(request_);
  }

 private:
  void parse(Arguments arguments) {
    parse_segments(arguments);
    if (!draft_.program_file.empty()) parse_program_file();
    if (!segments_.empty()) {
      settle_hosts();
      settle_environment();
      spellings::apply_parameters(draft_);
      if (!request_.rank_file.empty()) read_rank_file();
      settle_wishes();
      spellings::settle_output(draft_);
    }
    for (Segment& each : segments_) spec_.programs.push_back(std::move(each.program));
    protect_named_files();
    apply_defaults(draft_);
    if (spec_.rules.ulfm) mpi::require_ulfm(spec_);
  }

  void end_segment() {
    Segment& segment = draft_.segment;
    if (segment.short_c && segment.program.count == 0) {
      segment.program.count = *segment.short_c;
    } else if (segment.short_c) {
      draft_.set_cpus(std::min(*segment.short_c, most_cpus));
    }
    segment.program.place = draft_.place;
    if (segment.is_common) common_ = segment;
    if (!segment.program.argv.empty()) segments_.push_back(std::move(segment));
    segment = {.asked = common_.asked,
               .is_common = false,
               .inherits_none = common_.asked.is_unbound(),
               .inherits_cpus = true};
  }

  void parse_segments(Arguments arguments) {
    for (bool first = true, more = true; more; first = false) {
      arguments = draft_.command.parse_until_operand(arguments);
      const bool verbatim = !arguments.empty() && arguments.front() == "--";
      if (verbatim) arguments = arguments.subspan(1);
      const auto end =
          verbatim ? arguments.end() : std::find(arguments.begin(), arguments.end(), ":");
      more = end != arguments.end();
      if (end == arguments.begin() && (more || !first))
        throw UsageError("\":\" needs a program on each side");
      draft_.segment.program.argv.assign(arguments.begin(), end);
      end_segment();
      if (more) arguments = {end + 1, arguments.end()};
    }
  }

  // The options of the command line, and of lines that have no program, hold for all programs.
  void parse_program_file() {
    const std::string path = std::exchange(draft_.program_file, {});
    spec_.named_files.push_back(path);
    if (!segments_.empty()) {
      throw UsageError(
          concat("the programs are in ", quote(path), ", so the command line can have none"));
    }
    const Command look_ahead = without_actions(draft_.command);
    for_each_program_line(read_text_file(path), path, [&](Arguments words, std::size_t line) {
      draft_.place = place_of_line(path, line);
      const bool has_program = !look_ahead.parse_until_operand(words).empty();
      const Program& common = common_.program;
      const auto before = std::tuple(common.count, common.directory);
      if (has_program) {
        draft_.segment.program = common;
      } else {
        draft_.segment = common_;
      }
      parse_segments(words);
      if (!has_program &&
          (!segments_.empty() || before != std::tie(common.count, common.directory))) {
        throw UsageError(
            "this line names no program; add one, or if its options are for all programs, put it "
            "first and leave out -n and -wdir");
      }
      if (!draft_.program_file.empty()) throw UsageError("a file of programs cannot name another");
    });
    if (segments_.empty()) throw UsageError(concat(printable(path), ": the file names no program"));
  }

  // Hosts are the whole job's, unless a later program has its own. Then the first program's are
  // those that it names with -H or -host.
  void settle_hosts() {
    request_.host_sources = common_.hosts;
    const auto has_own = [](const Segment& each) { return !each.is_common && !each.hosts.empty(); };
    if (std::ranges::none_of(segments_, has_own)) return;
    const auto is_jobs = [](const HostSource& each) {
      return each.is_file || each.option.ends_with("-hosts");
    };
    if (segments_.front().is_common) {
      std::erase_if(segments_.front().hosts, is_jobs);
      std::erase_if(request_.host_sources, std::not_fn(is_jobs));
    }
    for (const Segment& each : segments_) request_.program_hosts.push_back(each.hosts);
  }

  void settle_environment() {
    // Each line of a file of programs may repeat a setting, and every program gets them all.
    process::Environment common;
    process::assign(common, draft_.common_environment);
    for (const auto& [name, folder] :
         {std::pair("PATH", "/bin"), std::pair("LD_LIBRARY_PATH", "/lib")}) {
      if (draft_.prefix.empty()) break;
      const std::string_view rest =
          process::look_up(common, name).value_or(environment_variable(name).value_or(""));
      common.push_back(concat(name, '=', draft_.prefix, folder, rest.empty() ? "" : ":", rest));
    }
    for (Segment& each : segments_) {
      std::vector<std::string>& own = each.program.environment;
      own.insert(own.begin(), common.begin(), common.end());
    }
  }

  void read_rank_file() {
    const std::string& path = request_.rank_file;
    const auto unit =
        draft_.rank_file_is_physical ? std::nullopt : std::optional(segments_.front().asked.cpu());
    RankFile file = parse_rank_file(read_text_file(path), path, unit);
    request_.rank_hosts = std::move(file.hosts);
    for (Segment& each : segments_) {
      if (each.asked.is_unbound()) continue;
      each.asked.bound = {
          .way = CpuWishes::Way::list_by_rank, .lists = file.cpus, .rank_file = path};
    }
  }

  void settle_wishes() {
    for (Segment& each : segments_) {
      Wishes& wishes = each.program.wishes;
      wishes = at_place(each.program.place,
                        [&] { return to_wishes(each.asked, slurm_cpus_per_task()); });
      if (each.asked.near_gpus && each.asked.gpus == 1 && &each == &segments_.front()) {
        request_.notices.emplace_back(
            "with --near-gpus, --gpus-per-rank hides no GPU; without it, ranks are near their GPUs "
            "too");
      }
      if (!spec_.torch) continue;
      const bool has_own_cores = each.asked.cpus && !wishes.cpus.widen_to;
      if (has_own_cores)
        wishes.cpus.openmp = std::max(wishes.cpus.openmp, CpuWishes::OpenMp::threads);
      if (wishes.gpus.count > 0 && wishes.gpus.hides_others && &each == &segments_.front() &&
          !draft_.quiet) {
        request_.notices.emplace_back(
            "each rank sees only its own GPUs, numbered from 0; if the script chooses device "
            "LOCAL_RANK, use --near-gpus instead");
      }
    }
  }

  // Refuses a report or an output file that would overwrite a file of the command line. Files that
  // are named by rank or by host are checked later, on each host.
  void protect_named_files() {
    if (!request_.rank_file.empty()) spec_.named_files.push_back(request_.rank_file);
    spec_.named_files.insert(spec_.named_files.end(), draft_.tune_files.begin(),
                             draft_.tune_files.end());
    std::vector<HostSource> sources = common_.hosts;
    for (const Segment& each : segments_)
      sources.insert(sources.end(), each.hosts.begin(), each.hosts.end());
    for (const HostSource& source : sources) {
      if (source.is_file) spec_.named_files.push_back(source.text);
    }
    if (!spec_.report_path.empty()) {
      require_not_named(spec_, spec_.report_path, "the report");
      spec_.named_files.push_back(spec_.report_path);
    }
    for (const std::string& pattern : {spec_.output.out_file, spec_.output.err_file}) {
      if (const auto path = output::file_of_whole_job(pattern))
        require_not_named(spec_, *path, "the output");
    }
  }

  Draft draft_;
  Request& request_ = draft_.request;
  JobSpec& spec_ = request_.spec;
  std::vector<Segment>& segments_ = draft_.segments;
  Segment common_;  // The options that hold for all programs.
};

}  // namespace

Command describe_start() {
  Draft unused;
  return without_actions(start_command(unused));
}

Command describe_broker() {
  Draft unused;
  return without_actions(broker_command(unused));
}

Request parse_start(Arguments arguments) { return Parser{}.start(arguments); }

Request parse_broker(Arguments arguments) { return Parser{}.broker(arguments); }

Request parse_mpirun(Arguments arguments) { return Parser{true}.start(arguments); }

}  // namespace upmi::cli
