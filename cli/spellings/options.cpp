#include "cli/spellings/options.hpp"

#include "cli/entry.hpp"
#include "cli/own_options.hpp"
#include "cli/spellings/output.hpp"
#include "cli/spellings/placement.hpp"
#include "cli/spellings/variables.hpp"
#include "libupmi/base/text.hpp"
#include "server/hosts/text_file.hpp"

namespace upmi::cli::spellings {
namespace {

// Another name for one of upmi's options. `meaning` is that option, as --help shows it. A value in
// it is fixed, but for a "N", which stands for the one that is given.
Option same_as(const OptionTable& own, std::string_view names, std::string_view values,
               std::string_view meaning) {
  return {names, values, meaning, [&own, meaning](const Given& given) {
            std::string_view fixed = meaning;
            const Option* option = find_option(own, take_until(fixed, ' '));
            std::string value(fixed.empty() ? given.value : fixed);
            if (const std::size_t mark = fixed.find('N'); mark != std::string_view::npos) {
              value.replace(mark, 1, concat(given.number(1, max_ranks)));
            }
            option->apply({given.name, value, given.second_value});
          }};
}

void add_tune_files(Draft& draft, std::string_view paths) {
  for (const std::string_view path : split(paths, ',')) draft.tune_files.emplace_back(path);
}

// The parameter becomes a variable of all ranks, from which Parameters::with_options() reads it.
void set_parameter(Draft& draft, const Given& given, std::string_view prefix) {
  draft.common_environment.push_back(
      concat(prefix, assignment(given, given.value, given.second_value)));
  draft.parameter_places[concat(prefix, given.value)] = draft.place;
  if (given.value == "mca_base_envar_file_prefix") add_tune_files(draft, given.second_value);
}

void export_only(Draft& draft, std::string_view list) {
  auto& names = draft.spec().exported;
  if (!names) names.emplace();
  for (const std::string_view name : split(list, ',')) names->emplace_back(trim(name));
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
  draft.spec().layout.ranks_per_host = given.number(1, max_ranks);
  draft.request.ppn_is_a_limit = true;
}

void set_gpus_in_order(Draft& draft, const Given& given) {
  draft.asked().gpus = given.value == "AUTO" ? std::nullopt : std::optional(given.number(0, 1024));
  draft.asked().gpus_in_order = true;
}

OptionTable placement_spellings(Draft& draft, const OptionTable& own) {
  return {
      {"-N, -npernode", "N", "--ppn",
       [&](const Given& given) { set_ranks_per_host(draft, given); }},
      same_as(own, "-perhost, -grr", "N", "--ppn"),
      same_as(own, "-pernode", "", "--map-by ppr:1:node"),
      same_as(own, "-npersocket", "N", "--map-by ppr:N:package"),
      same_as(own, "-bynode, -rr", "", "--map-by node"),
      same_as(own, "-byslot", "", "--map-by block"),
      same_as(own, "-bycore", "", "--map-by core"),
      same_as(own, "-bysocket", "", "--map-by package"),
      same_as(own, "-nooversubscribe", "", "--map-by :nooversubscribe"),
      same_as(own, "-use-hwthread-cpus", "", "--map-by :hwtcpus"),
      same_as(own, "-bind-to-core", "", "--bind-to core"),
      same_as(own, "-bind-to-socket", "", "--bind-to package"),
      same_as(own, "-bind-to-none", "", "--bind-to none"),
      same_as(own, "-cpus-per-proc", "N", "--cpus-per-rank"),
      same_as(own, "-display-map, -print-rank-map", "", "--report-bindings"),
      same_as(own, "-do-not-launch", "", "--dry-run"),
      {"--ppr", "N:UNIT", "--map-by ppr:N:UNIT",
       [&](const Given& given) {
         map_by(draft, {given.name, concat("ppr:", given.value)});
       }},
      {"--rank-by", "ORDER", "Number the ranks in this order.",
       [&](const Given& given) { rank_by(draft, given); }},
      {"--cpu-set, --cpu-list", "CORES", "Bind within these.",
       [&](const Given& given) { cpu_list(draft, given); }},
      {"-gpus-per-proc", "N", "Give out GPUs by local rank, and bind nothing.",
       [&](const Given& given) { set_gpus_in_order(draft, given); }},
      {"-binding", "SETTINGS", "Set Intel's I_MPI_PIN variables.",
       [&](const Given& given) {
         for (std::string& each : intel_binding_variables(given))
           draft.common_environment.push_back(std::move(each));
       }},
      {"--display", "WHAT", "Show the map, the bindings or the allocation.",
       [&](const Given& given) { set_display(draft, given); }},
  };
}

OptionTable program_spellings(Draft& draft, const OptionTable& own) {
  return {
      {"-configfile, --app", "FILE", "Read the programs and their options from its lines.",
       [&](const Given& given) { draft.program_file = given.text(); }},
      same_as(own, "-wd, --chdir", "DIR", "-wdir"),
      {"-path", "DIR", "Look for the program here first.",
       [&](const Given& given) { draft.segment.program.search_path = given.text(); }},
      {"--prefix", "DIR", "Put its bin and lib first in the ranks' paths.",
       [&](const Given& given) { draft.prefix = given.text(); }},
      {"--mca, --gmca, --omca", "NAME VALUE", "Set a parameter of Open MPI for all ranks.",
       [&](const Given& given) { set_parameter(draft, given, "OMPI_MCA_"); }},
      {"--prtemca", "NAME VALUE", "The same for Open MPI 5's runtime.",
       [&](const Given& given) { set_parameter(draft, given, "PRTE_MCA_"); }},
      {"--pmixmca, --gpmixmca", "NAME VALUE", "The same for PMIx.",
       [&](const Given& given) { set_parameter(draft, given, "PMIX_MCA_"); }},
      {"--tune, -am", "FILES", "Read such parameters, and -x options, from these files.",
       [&](const Given& given) { add_tune_files(draft, given.text()); }},
      {"-genvlist, -envlist", "NAMES", "Pass only these variables through ssh.",
       [&](const Given& given) { export_only(draft, given.value); }},
      {"-genvnone, -envnone", "", "Pass none.", [&](const Given&) { export_only(draft, ""); }},
      {"-genvall, -envall", "", "Pass all, whatever HYDRA_ENV says.",
       [&](const Given&) { draft.exports_all = true; }},
      same_as(own, "-iface", "NAME", "--interface"),
  };
}

OptionTable harmless_options() {
  const auto nothing = [](const Given&) {};
  return {
      {"--allow-run-as-root, --noprefix, -disable-x, -ordered-output", "",
       "Ignored, since upmi always does so.", nothing},
      {"-enable-auto-cleanup, -disable-recovery, -do-not-resolve", "", "The same.", nothing},
      {"--get-stack-traces, --report-state-on-timeout", "", "The same.", nothing},
      {"-demux, -topolib, -rmk", "NAME", "Ignored, since upmi chooses by itself.", nothing},
  };
}

}  // namespace

OptionTable accepted_options(Draft& draft, const OptionTable& own) {
  return join(
      {{heading("Other launchers' spellings (see upmi-mpirun(7))")},
       placement_spellings(draft, own),
       program_spellings(draft, own),
       output_options(draft),
       {same_as(own, "-s", "RANK", "--stdin"),
        {"-V, -info", "", "--version", [](const Given&) { throw HelpRequest{version_text()}; }}},
       harmless_options()});
}

OptionTable accepted_host_options(Draft& draft, const OptionTable& own) {
  Request& request = draft.request;
  return {
      same_as(own, "-machinefile, -machine", "FILE", "--hostfile"),
      same_as(own, "-bootstrap", "KIND", "--launcher"),
      same_as(own, "-nolocal, -skip-launch-node", "", "--map-by :nolocal"),
      {"-rf, --rankfile", "FILE", "Take each rank's host and cores from its lines.",
       [&](const Given& given) { draft.rank_file = given.text(); }},
      {"--display-allocation", "", "Show the hosts and their slots.",
       [&](const Given&) { request.shows_hosts = true; }},
      {"-bootstrap-exec, -launcher-exec", "COMMAND", "Use this where ssh would be used.",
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
