#include "cli/spellings/options.hpp"

#include "cli/entry.hpp"
#include "cli/own_options.hpp"
#include "cli/spellings/placement.hpp"
#include "cli/spellings/variables.hpp"
#include "libupmi/base/text.hpp"
#include "server/output/pattern.hpp"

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

// apply_variables() finds those that are about placement.
void set_parameter(Draft& draft, const Given& given, std::string_view prefix) {
  draft.common_environment.push_back(
      concat(prefix, assignment(given, given.value, given.second_value)));
  const std::string_view name = given.value;
  const SshWords words{std::string(name), std::string(given.second_value)};
  if (name == "plm_rsh_args" || name == "plm_ssh_args") draft.request.ssh_options = words;
  if (name == "plm_rsh_agent" || name == "plm_ssh_agent" || name == "orte_rsh_agent") {
    draft.request.ssh_agent = words;
  }
}

void export_only(Draft& draft, std::string_view list) {
  auto& names = draft.spec().exported;
  if (!names) names.emplace();
  for (const std::string_view name : split(list, ',')) names->emplace_back(trim(name));
}

std::string hydra_pattern(const Given& given, std::string_view codes) {
  if (output::codes_in(given.value).find_first_not_of(codes) != std::string::npos) {
    given.refuse(concat("a pattern with only %r, %g, %p, %h", codes.ends_with('t') ? ", %t" : "",
                        " and %%"));
  }
  return given.text();
}

std::string file_pattern(const Given& given) {
  std::string pattern = hydra_pattern(given, "rgph");
  // Every host would write to the same file.
  if (output::has_code(pattern, "g") && !output::has_code(pattern, "rph"))
    given.refuse("%r, %h or %p beside its %g");
  return pattern;
}

void copy_to_files(Draft& draft, const std::string& stem, std::string_view out,
                   std::string_view err) {
  OutputOptions& options = draft.spec().output;
  options.out_file = concat(stem, out);
  options.err_file = concat(stem, err);
  options.files_are_copies = true;
}

void copy_to_directory(Draft& draft, std::string_view directory) {
  copy_to_files(draft, output::as_pattern(directory) + "/%j/rank.%R/", "stdout", "stderr");
}

// Open MPI 4's "logs:nocopy,nojobid".
void set_output_directory(Draft& draft, const Given& given) {
  const std::string text = given.text();
  std::string_view rest = text;
  const std::string_view directory = take_until(rest, ':');
  copy_to_directory(draft, directory);
  const std::string qualifiers = lower_case(rest);
  if (contains_any(qualifiers, {"nojobid"})) {
    copy_to_files(draft, output::as_pattern(directory) + "/rank.%r/", "stdout", "stderr");
  }
  for (const std::string_view each : split(qualifiers, ',')) {
    if (each != "nocopy" && each != "nojobid") given.refuse("nocopy or nojobid after its colon");
    if (each == "nocopy") draft.spec().output.files_are_copies = false;
  }
}

// Open MPI 5's "--output tag,timestamp,dir=logs:nocopy".
void set_output(Draft& draft, const Given& given) {
  const std::string text = given.text();
  std::string_view qualifiers = text;
  for (std::string_view value : split(take_until(qualifiers, ':'), ',')) {
    const std::string word = lower_case(take_until(value, '='));
    if (word.starts_with("tag")) {
      draft.labels = true;
    } else if (word.starts_with("time")) {
      draft.timestamps = true;
    } else if (word.starts_with("merge")) {
      draft.spec().output.merged = true;
    } else if (word.starts_with("dir") && !value.empty()) {
      copy_to_directory(draft, value);
    } else if (word.starts_with("file") && !value.empty()) {
      copy_to_files(draft, output::as_pattern(value) + ".%j.%R", ".out", ".err");
    } else {
      given.refuse("tag, timestamp, merge, dir=DIR or file=NAME");
    }
  }
  if (!qualifiers.empty() && lower_case(qualifiers) != "nocopy")
    given.refuse("nocopy after its colon");
  if (!qualifiers.empty()) draft.spec().output.files_are_copies = false;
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
      {"-genvlist, -envlist", "NAMES", "Pass only these variables through ssh.",
       [&](const Given& given) { export_only(draft, given.value); }},
      {"-genvnone, -envnone", "", "Pass none.", [&](const Given&) { export_only(draft, ""); }},
      same_as(own, "-iface", "NAME", "--interface"),
  };
}

OptionTable output_spellings(Draft& draft, const OptionTable& own) {
  OutputOptions& options = draft.spec().output;
  return {
      same_as(own, "-prepend-rank, --tag-output", "", "--label"),
      {"-prepend-pattern", "PATTERN", "Start each line with this; %r is the rank.",
       [&](const Given& given) { options.label = hydra_pattern(given, "rgpht"); }},
      {"--timestamp-output, -prepend-timestamp", "", "Start each line with the time.",
       [&](const Given&) { draft.timestamps = true; }},
      {"--merge-stderr-to-stdout", "", "Send both streams to standard output.",
       [&](const Given&) { options.merged = true; }},
      {"-outfile-pattern", "PATTERN", "Send standard output to these files.",
       [&](const Given& given) { options.out_file = file_pattern(given); }},
      {"-errfile-pattern", "PATTERN", "The same for standard error.",
       [&](const Given& given) { options.err_file = file_pattern(given); }},
      {"--output-filename, --output-directory", "DIR",
       "Copy output to DIR/1/rank.N/stdout and stderr.",
       [&](const Given& given) { set_output_directory(draft, given); }},
      {"--output", "WHAT", "The same, as tag, timestamp, merge, dir=DIR or file=NAME.",
       [&](const Given& given) { set_output(draft, given); }},
      same_as(own, "-s", "RANK", "--stdin"),
      {"-V, -info", "", "--version", [](const Given&) { throw HelpRequest{version_text()}; }},
  };
}

OptionTable harmless_options() {
  const auto nothing = [](const Given&) {};
  return {
      {"--allow-run-as-root, -genvall, -envall, --noprefix, -disable-x", "",
       "Ignored, since upmi always does so.", nothing},
      {"-enable-auto-cleanup, -disable-recovery, -do-not-resolve", "", "The same.", nothing},
      {"--get-stack-traces, --report-state-on-timeout", "", "The same.", nothing},
      {"-demux, -topolib, -rmk", "NAME", "Ignored, since upmi chooses by itself.", nothing},
  };
}

}  // namespace

OptionTable accepted_options(Draft& draft, const OptionTable& own) {
  return join({{heading("Other launchers' spellings (see upmi-mpirun(7))")},
               placement_spellings(draft, own),
               program_spellings(draft, own),
               output_spellings(draft, own),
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
