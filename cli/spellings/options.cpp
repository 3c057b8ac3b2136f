#include "cli/entry.hpp"
#include "cli/own_options.hpp"
#include "cli/spellings/spellings.hpp"
#include "libupmi/base/text.hpp"
#include "server/hosts/text_file.hpp"

namespace upmi::cli::spellings {
namespace {

void add_tune_files(Draft& draft, std::string_view paths) {
  for (const std::string_view path : split(paths, ',')) draft.tune_files.emplace_back(path);
}

void export_only(Draft& draft, const Given& given) {
  auto& names = draft.spec().exported;
  if (!names) names.emplace();
  for (const std::string_view name : split(given.value, ',')) names->emplace_back(trim(name));
}

void set_display(Draft& draft, const Given& given) {
  const std::string text = lower_case(given.text());
  for (const std::string_view word : split(text, ',')) {
    if (!starts_with_any(word, {"map", "bind", "alloc"}))
      given.refuse("map, bindings or allocation");
    (word.starts_with("alloc") ? draft.request.shows_hosts : draft.spec().report_bindings) = true;
  }
}

void set_ranks_per_host(Draft& draft, const Given& given) {
  draft.spec().layout.ranks_per_host = given.rank_count();
  draft.request.ppn_is_a_limit = true;
}

void set_gpus_in_order(Draft& draft, const Given& given) {
  draft.asked().gpus = given.value == "AUTO" ? std::nullopt : std::optional(given.number(0, 1024));
  draft.asked().gpus_in_order = true;
}

// Another name for one of upmi's options. `meaning` is that option, as --help shows it. If
// `meaning` has a value, an "N" in it stands for the number that the user gives.
Option same_as(Draft& draft, std::string_view names, std::string_view values,
               std::string_view meaning) {
  return {names, values, meaning, [&draft, meaning](const Given& given) {
            std::string_view fixed = meaning;
            const std::string_view option = take_until(fixed, ' ');
            std::string value(fixed.empty() ? given.value : fixed);
            if (const std::size_t mark = fixed.find('N'); mark != std::string_view::npos) {
              value.replace(mark, 1, concat(given.rank_count()));
            }
            draft.apply(option, {given.name, value, given.second_value});
          }};
}

// The parameter becomes a variable of all ranks, from which Parameters::with_options() reads it.
Action sets_parameter(Draft& draft, std::string_view prefix) {
  return [&draft, prefix](const Given& given) {
    draft.common_environment.push_back(
        concat(prefix, assignment(given, given.value, given.second_value)));
    draft.parameter_places[concat(prefix, given.value)] = draft.place;
    if (given.value == "mca_base_envar_file_prefix") add_tune_files(draft, given.second_value);
  };
}

}  // namespace

OptionTable accepted_options(Draft& draft) {
  const OptionTable placement_and_programs{
      heading("mpirun", "Options of other launchers"),
      {"-N, -npernode", "N", "--ppn", draft.calls(set_ranks_per_host)},
      same_as(draft, "-perhost, -grr", "N", "--ppn"),
      same_as(draft, "-pernode", "", "--map-by ppr:1:node"),
      same_as(draft, "-npersocket", "N", "--map-by ppr:N:package"),
      same_as(draft, "-bynode, -rr", "", "--map-by node"),
      same_as(draft, "-byslot", "", "--map-by block"),
      same_as(draft, "-bycore", "", "--map-by core"),
      same_as(draft, "-bysocket", "", "--map-by package"),
      same_as(draft, "-nooversubscribe", "", "--map-by :nooversubscribe"),
      same_as(draft, "-use-hwthread-cpus", "", "--map-by :hwtcpus"),
      same_as(draft, "-bind-to-core", "", "--bind-to core"),
      same_as(draft, "-bind-to-socket", "", "--bind-to package"),
      same_as(draft, "-bind-to-none", "", "--bind-to none"),
      same_as(draft, "-cpus-per-proc", "N", "--cpus-per-rank"),
      same_as(draft, "-display-map, -print-rank-map", "", "--report-bindings"),
      same_as(draft, "-do-not-launch", "", "--dry-run"),
      {"--ppr", "N:UNIT", "--map-by ppr:N:UNIT",
       [&](const Given& given) {
         map_by(draft, {given.name, concat("ppr:", given.value)});
       }},
      {"--rank-by", "ORDER", "Number the ranks by slot, node, fill or span.", draft.calls(rank_by),
       one_of("slot node fill span")},
      {"--cpu-set, --cpu-list", "CORES", "Bind the ranks within these cores: 0-3,8.",
       draft.calls(cpu_list)},
      {"-gpus-per-proc", "N", "Give out GPUs by local rank, and bind nothing.",
       draft.calls(set_gpus_in_order)},
      {"-binding", "SETTINGS", "Set Intel's I_MPI_PIN variables.", draft.calls(set_intel_binding)},
      {"--display", "WHAT", "Show the map, the bindings or the allocation.",
       draft.calls(set_display), one_of("map bindings allocation")},

      {"-configfile, --app", "FILE", "Read the programs and their options from this file.",
       stores(draft.program_file, &Given::text)},
      same_as(draft, "-wd, --chdir", "DIR", "-wdir"),
      {"-path", "DIR", "Look for the program here first.",
       stores(draft.segment.program.search_path, &Given::text)},
      {"--prefix", "DIR", "Put DIR/bin and DIR/lib first in the ranks' paths.",
       stores(draft.prefix, &Given::text)},
      {"--mca, --gmca, --omca", "NAME VALUE", "Set a parameter of Open MPI for all ranks.",
       sets_parameter(draft, "OMPI_MCA_")},
      {"--prtemca", "NAME VALUE", "Set a parameter of Open MPI 5's runtime.",
       sets_parameter(draft, "PRTE_MCA_")},
      {"--pmixmca, --gpmixmca", "NAME VALUE", "Set a parameter of PMIx.",
       sets_parameter(draft, "PMIX_MCA_")},
      {"--initial-errhandler", "NAME", "Set Open MPI 5's first error handler: mpi_errors_return.",
       [&](const Given& given) {
         draft.apply("--mca", {given.name, "mpi_initial_errhandler", given.text()});
       }},
      {"--tune, -am", "FILES", "Read parameters and -x options from these files.",
       [&](const Given& given) { add_tune_files(draft, given.text()); }},
      {"-genvlist, -envlist", "NAMES", "Pass only these variables through ssh.",
       draft.calls(export_only)},
      {"-genvnone, -envnone", "", "Pass no variables through ssh.", draft.calls(export_only)},
      {"-genvall, -envall", "", "Pass all variables, whatever HYDRA_ENV says.",
       sets(draft.exports_all)},
      same_as(draft, "-iface", "NAME", "--interface"),
  };
  constexpr std::string_view always_so = "Ignored, since upmi always does so.";
  const auto nothing = [](const Given&) {};
  const OptionTable others{
      same_as(draft, "-s", "RANK", "--stdin"),
      {"-V, -info", "", "--version", [](const Given&) { throw HelpRequest{version_text()}; }},
      {"--allow-run-as-root, --noprefix, -disable-x, -ordered-output", "", always_so, nothing},
      {"-enable-auto-cleanup, -disable-recovery, -do-not-resolve", "", always_so, nothing},
      {"--get-stack-traces, --report-state-on-timeout", "", always_so, nothing},
      {"-demux, -topolib, -rmk", "NAME", "Ignored, since upmi chooses by itself.", nothing},
  };
  return join({placement_and_programs, output_options(draft), others});
}

OptionTable accepted_host_options(Draft& draft) {
  Request& request = draft.request;
  return {
      same_as(draft, "-machinefile, -machine", "FILE", "--hostfile"),
      same_as(draft, "-bootstrap", "KIND", "--launcher"),
      same_as(draft, "-nolocal, -skip-launch-node", "", "--map-by :nolocal"),
      {"-rf, --rankfile", "FILE", "Take each rank's host and cores from this file.",
       stores(request.rank_file, &Given::text)},
      {"--display-allocation", "", "Show the hosts and their slots.", sets(request.shows_hosts)},
      {"-bootstrap-exec, -launcher-exec", "COMMAND", "Use this command where ssh would be used.",
       [&](const Given& given) {
         request.ssh_agent = {std::string(given.name), given.text()};
       }},
      {"-bootstrap-exec-args", "OPTIONS", "Give ssh these options.",
       [&](const Given& given) {
         request.ssh_options = {std::string(given.name), std::string(given.value)};
       }},
  };
}

}  // namespace upmi::cli::spellings
