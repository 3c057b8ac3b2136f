#include "cli/request.hpp"

#include <algorithm>
#include <unordered_set>
#include <utility>

#include "cli/entry.hpp"
#include "cli/own_options.hpp"
#include "cli/program_file.hpp"
#include "cli/spellings/options.hpp"
#include "cli/spellings/output.hpp"
#include "cli/spellings/placement.hpp"
#include "cli/spellings/variables.hpp"
#include "libupmi/base/launch.hpp"
#include "libupmi/base/system.hpp"
#include "libupmi/base/text.hpp"
#include "server/hosts/rank_file.hpp"
#include "server/hosts/text_file.hpp"
#include "server/job/named_files.hpp"
#include "server/mpi/needs.hpp"
#include "server/output/pattern.hpp"
#include "server/process/environment.hpp"

namespace upmi::cli {
namespace {

constexpr std::string_view start_about = R"(
Start a parallel job and serve PMI to its ranks. A job that can no longer get
through a barrier ends at once, with the rank to blame and that rank's status.
upmiexec is another name for this command. See upmi-start(1).)";

constexpr std::string_view broker_about = R"(
Find the other brokers through the launcher that started them all, form a tree,
and run this host's share of the job. With no program, report in and shut down.
See upmi-broker(1).)";

std::optional<int> slurm_cpus_per_task() {
  const char* name = first_set({"SRUN_CPUS_PER_TASK", "SLURM_CPUS_PER_TASK"});
  if (name == nullptr || !environment_variable("SLURM_JOB_ID")) return std::nullopt;
  const int count = environment_number(name).value_or(0);
  return count > 0 && count <= most_cpus ? std::optional(count) : std::nullopt;
}

// The same options with no effect, to look ahead.
Command without_actions(Command command) {
  for (Option& option : command.options) {
    if (option.values != Option::never_read) option.apply = [](const Given&) {};
  }
  return command;
}

// Null if none is linked with Open MPI. A file of programs may run one program on many lines.
const Program* first_open_mpi_program(const std::vector<Segment>& segments) {
  std::unordered_set<std::string> seen;
  for (const Segment& each : segments) {
    const Program& program = each.program;
    const bool is_new = seen.insert(concat(program.directory, '\0', program.argv.front())).second;
    if (is_new && !mpi::open_mpi_of(program).empty()) return &program;
  }
  return nullptr;
}

// The options' actions refer to the parser's members, so it stays where it was made.
class Parser {
 public:
  explicit Parser(bool as_mpirun = false) { draft_.as_mpirun = as_mpirun; }
  Parser(const Parser&) = delete;
  Parser& operator=(const Parser&) = delete;

  Request start(Arguments arguments);
  Request broker(Arguments arguments);

 private:
  void parse(const Command& command, Arguments arguments);
  void parse_segments(const Command& command, Arguments arguments);
  void parse_program_file(const Command& command);
  void end_segment();
  void settle_hosts();
  void settle_parameters(const OptionTable& options);
  void settle_wishes();
  void settle_environment();
  void settle_output();
  void protect_named_files();

  Draft draft_;
  JobSpec& spec_ = draft_.spec();
  OptionTable own_;
  Segment common_;
  std::vector<Segment> segments_;  // Those that have a program.
};

void Parser::end_segment() {
  Segment& segment = draft_.segment;
  if (segment.short_c && segment.program.count == 0) {
    segment.program.count = *segment.short_c;
  } else if (segment.short_c) {
    draft_.set_cpus(std::min(*segment.short_c, most_cpus));
  }
  segment.program.place = draft_.place;
  if (segment.is_common) common_ = segment;
  if (!segment.program.argv.empty()) segments_.push_back(std::move(segment));
  const auto& bound = common_.asked.bound;
  segment = {.asked = common_.asked,
             .is_common = false,
             .inherits_none = bound && bound->way == CpuWishes::Way::unbound,
             .inherits_cpus = true};
}

void Parser::parse_segments(const Command& command, Arguments arguments) {
  for (bool first = true, more = true; more; first = false) {
    arguments = command.parse_until_operand(arguments);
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
void Parser::parse_program_file(const Command& command) {
  const std::string path = std::exchange(draft_.program_file, {});
  spec_.named_files.push_back(path);
  if (!segments_.empty()) {
    throw UsageError(
        concat("the programs are in ", quote(path), ", so the command line can have none"));
  }
  const Command look_ahead = without_actions(command);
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
    parse_segments(command, words);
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
void Parser::settle_hosts() {
  Request& request = draft_.request;
  request.host_sources = common_.hosts;
  const auto has_own = [](const Segment& each) { return !each.is_common && !each.hosts.empty(); };
  if (std::ranges::none_of(segments_, has_own)) return;
  const auto is_jobs = [](const HostSource& each) {
    return each.is_file || each.option.ends_with("-hosts");
  };
  if (segments_.front().is_common) {
    std::erase_if(segments_.front().hosts, is_jobs);
    std::erase_if(request.host_sources, std::not_fn(is_jobs));
  }
  for (const Segment& each : segments_) request.program_hosts.push_back(each.hosts);
}

void Parser::settle_environment() {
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

// Other launchers' parameters and variables fill in what the options have left open.
void Parser::settle_parameters(const OptionTable& options) {
  const Program* of_open_mpi = first_open_mpi_program(segments_);
  const auto common = spellings::Parameters::of_job(of_open_mpi, draft_.tune_files);
  // mpirun gathers the slots of a host that is named in turns, and so does torchrun.
  draft_.request.fills_each_host |= of_open_mpi != nullptr || spec_.torch;
  spec_.layout.shares_excess = of_open_mpi != nullptr;
  spellings::apply_job_parameters(
      common.with_options(segments_.front().program.environment, draft_.parameter_places), options,
      draft_);

  const bool has_rank_file = !draft_.rank_file.empty();
  const Layout typed_layout = spec_.layout;
  for (Segment& each : segments_) {
    std::vector<std::string>& environment = each.program.environment;
    const spellings::Parameters parameters =
        common.with_options(environment, draft_.parameter_places);
    const std::vector<std::string> exported = parameters.variables_for_ranks();
    environment.insert(environment.begin(), exported.begin(), exported.end());

    spellings::Typed typed{.binding = each.asked.asks_for_binding() || has_rank_file,
                           .mapping = each.asked.mapped || has_rank_file,
                           .ranking = typed_layout.rank_by.has_value()};
    draft_.segment = {.asked = each.asked};
    typed = spellings::apply_program_parameters(parameters, options, draft_, typed);
    spellings::apply_variables(draft_, typed, environment);
    if (typed_layout.ranks_per_host > 0) {
      spec_.layout.ranks_per_host = typed_layout.ranks_per_host;
      spec_.layout.ranks_per_unit = 0;
    }
    each.asked = draft_.asked();
    spellings::settle_ranking(draft_, each.asked);
  }
}

void Parser::settle_wishes() {
  if (!draft_.rank_file.empty()) {
    const auto unit =
        draft_.rank_file_is_physical ? std::nullopt : std::optional(segments_.front().asked.cpu());
    RankFile file = parse_rank_file(read_text_file(draft_.rank_file), draft_.rank_file, unit);
    for (std::size_t rank = 0; rank < file.cpus.size(); ++rank)
      file.cpus[rank].line = file.hosts[rank].line;
    draft_.request.rank_file = draft_.rank_file;
    draft_.request.rank_hosts = std::move(file.hosts);
    for (Segment& each : segments_) {
      const bool unbound = each.asked.bound && each.asked.bound->way == CpuWishes::Way::unbound;
      if (!unbound)
        each.asked.bound = {
            .way = CpuWishes::Way::list_by_rank, .lists = file.cpus, .rank_file = draft_.rank_file};
    }
  }
  for (Segment& each : segments_) {
    Wishes& wishes = each.program.wishes;
    wishes =
        at_place(each.program.place, [&] { return to_wishes(each.asked, slurm_cpus_per_task()); });
    if (each.asked.near_gpus && each.asked.gpus == 1 && &each == &segments_.front()) {
      draft_.request.notices.emplace_back(
          "with --near-gpus, --gpus-per-rank hides no GPU; without it, ranks are near their GPUs "
          "too");
    }
    if (!spec_.torch) continue;
    const bool has_own_cores = each.asked.cpus && !wishes.cpus.widen_to;
    if (has_own_cores)
      wishes.cpus.openmp = std::max(wishes.cpus.openmp, CpuWishes::OpenMp::threads);
    if (wishes.gpus.count > 0 && wishes.gpus.hides_others && &each == &segments_.front() &&
        !draft_.quiet) {
      draft_.request.notices.emplace_back(
          "each rank sees only its own GPUs, numbered from 0; if the script chooses device "
          "LOCAL_RANK, use --near-gpus instead");
    }
  }
}

void Parser::settle_output() {
  OutputOptions& output = spec_.output;
  output.label = spellings::label_pattern(draft_);
  if (output.directory.empty()) return;
  if (!output.out_file.empty() || !output.err_file.empty()) {
    throw UsageError(
        "--output-dir and another option both name files for the output; leave one out");
  }
  // Ranks that write to their files by themselves would get no timestamps.
  if (draft_.timestamps != Format::none) {
    const std::string stem = output::as_pattern(std::exchange(output.directory, {})) + "/%r";
    output.out_file = stem + ".out";
    output.err_file = stem + ".err";
  }
}

// Each host checks the files of its own ranks.
void Parser::protect_named_files() {
  if (!draft_.rank_file.empty()) spec_.named_files.push_back(draft_.rank_file);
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

void Parser::parse(const Command& command, Arguments arguments) {
  parse_segments(command, arguments);
  if (!draft_.program_file.empty()) parse_program_file(command);
  if (!segments_.empty()) {
    settle_hosts();
    settle_environment();
    settle_parameters(command.options);
    settle_wishes();
    settle_output();
  }
  for (Segment& each : segments_) spec_.programs.push_back(std::move(each.program));
  protect_named_files();
  apply_defaults(draft_);
}

Request Parser::start(Arguments arguments) {
  own_ = join({program_options(draft_), job_options(draft_), placement_options(draft_),
               stream_options(draft_), verdict_options(draft_), host_options(draft_),
               tree_options(draft_)});
  const OptionTable other{heading("Other"),
                          {"--version", "", "Show the version.",
                           [](const Given&) { throw HelpRequest{version_text()}; }}};
  parse(
      {"upmi start", "[OPTION...] PROGRAM [ARG...] [: [OPTION...] PROGRAM...]", start_about,
       join({own_, spellings::accepted_options(draft_, own_),
             spellings::accepted_host_options(draft_, own_), spellings::refused_options(), other})},
      arguments);
  if (spec_.programs.empty()) throw UsageError("no program to start; see upmi start --help");
  return std::move(draft_.request);
}

Request Parser::broker(Arguments arguments) {
  const auto refuse = [](std::string_view what) {
    throw UsageError(concat(
        what, " is an option of upmi start; upmi broker runs wherever its launcher puts it"));
  };
  OptionTable unlisted =
      join({host_options(draft_), spellings::accepted_host_options(draft_, own_)});
  for (Option& option : unlisted) {
    option.help = {};
    option.apply = [&](const Given& given) { refuse(given.name); };
  }
  unlisted.push_back({"--placed", "", "", [this](const Given&) { draft_.request.placed = true; }});
  own_ = join({tree_options(draft_), program_options(draft_), job_options(draft_),
               placement_options(draft_), stream_options(draft_), verdict_options(draft_)});
  parse({"upmi broker", "[OPTION...] [PROGRAM [ARG...] [: ...]]", broker_about,
         join({own_,
               spellings::accepted_options(draft_, own_),
               unlisted,
               spellings::refused_options(),
               {heading("Other")}})},
        arguments);
  const Request& request = draft_.request;
  if (request.sequential || request.avoids_this_host || !request.rank_hosts.empty()) {
    refuse("--map-by with seq, rankfile or nolocal");
  }
  if (request.shows_hosts) refuse("--display allocation");
  if (spec_.programs.empty() && (common_.program.count != 0 || request.dry_run)) {
    throw UsageError("no program to start; see upmi broker --help");
  }
  return std::move(draft_.request);
}

}  // namespace

Request parse_start(Arguments arguments) { return Parser{}.start(arguments); }

Request parse_broker(Arguments arguments) { return Parser{}.broker(arguments); }

Request parse_mpirun(Arguments arguments) { return Parser{true}.start(arguments); }

}  // namespace upmi::cli
