// What upmi does about each parameter that would steer Open MPI's launcher: it honours the
// parameter, or refuses it by name. The ranks get all parameters, and read their own.
#include <algorithm>

#include "cli/spellings/parameters.hpp"
#include "cli/spellings/spellings.hpp"
#include "libupmi/base/system.hpp"
#include "libupmi/base/text.hpp"
#include "server/hosts/allocation.hpp"
#include "server/hosts/text_file.hpp"

namespace upmi::cli::spellings {
namespace {

// A parameter that stands for an option. A "*" in `value` is the parameter's value. With no "*",
// the parameter is a switch.
struct Translation {
  std::string_view names;
  std::string_view option;
  std::string_view value;
};

constexpr Translation bindings[] = {
    {"hwloc_base_bind_to_core", "--bind-to", "core"},
    {"hwloc_base_bind_to_socket", "--bind-to", "package"},
    {"hwloc_base_binding_policy hwloc_default_binding_policy", "--bind-to", "*"},
    {"hwloc_base_cpu_list hwloc_base_cpu_set hwloc_base_slot_list hwloc_default_cpu_list",
     "--cpu-set", "*"},
};
// A policy comes before the qualifiers that it would undo.
constexpr Translation mappings[] = {
    {"rmaps_base_bycore", "--map-by", "core"},
    {"rmaps_base_bynode", "--map-by", "node"},
    {"rmaps_base_byslot", "--map-by", "slot"},
    {"rmaps_base_mapping_policy rmaps_base_schedule_policy rmaps_default_mapping_policy",
     "--map-by", "*"},
    {"rmaps_base_pernode rmaps_ppr_pernode", "--map-by", "ppr:1:node"},
    {"rmaps_base_n_pernode rmaps_ppr_n_pernode", "--map-by", "ppr:*:node"},
    {"rmaps_base_n_persocket rmaps_ppr_n_persocket", "--map-by", "ppr:*:package"},
    {"rmaps_base_pattern rmaps_ppr_pattern", "--map-by", "ppr:*"},
    {"rmaps_base_cpus_per_proc rmaps_base_cpus_per_rank", "--map-by", ":PE=*"},
    {"rmaps_rank_file_path orte_rankfile", "--rankfile", "*"},
};
constexpr Translation rankings[] = {
    {"rmaps_base_ranking_policy rmaps_default_ranking_policy", "--rank-by", "*"},
};
constexpr Translation qualifiers[] = {
    {"hwloc_base_use_hwthreads_as_cpus", "--map-by", ":hwtcpus"},
    {"rmaps_base_oversubscribe", "--oversubscribe", ""},
    {"rmaps_base_no_schedule_local", "--map-by", ":nolocal"},
    {"rmaps_base_inherit rmaps_default_inherit", "--map-by", ":inherit"},
    {"hwloc_base_report_bindings rmaps_base_display_map", "--report-bindings", ""},
};
constexpr Translation job_switches[] = {
    {"iof_base_redirect_app_stderr_to_stdout", "--merge-stderr-to-stdout", ""},
    {"orte_display_alloc ras_base_display_alloc", "--display-allocation", ""},
    {"orte_do_not_launch", "--dry-run", ""},
};

// These steer the launcher too, but need rules of their own in the functions below.
constexpr std::string_view physical_cpus = "rmaps_rank_file_physical";
constexpr std::string_view ends_on_failure =
    "orte_abort_on_non_zero_status state_base_error_non_zero_exit";
constexpr Translation within_slots{"rmaps_base_no_oversubscribe", "--map-by", ":nooversubscribe"};
constexpr Translation grace{"odls_base_sigkill_timeout", "--grace", "*"};

bool steers_launcher(std::string_view name) {
  // MPI_Init sets variables with this prefix too, so only those that mpirun reads count.
  if (name.starts_with("orte_")) {
    return starts_with_any(
        name.substr(5), {"allowed_exit_without_sync", "fork_agent", "launch_agent", "xml_", "xterm",
                         "max_", "enable_recovery", "daemon_", "server", "report_events",
                         "report_child_jobs", "soft_locations", "display_devel",
                         "set_default_slots_", "set_max_sys_limits", "output_debugger_proctable"});
  }
  return starts_with_any(name, {"rmaps", "ras_", "plm_", "hwloc_", "odls_", "iof_", "state_base_",
                                "oob_tcp_static_"}) ||
         name.ends_with("_forward_signals") || name == "opal_set_max_sys_limits";
}

// upmi's own Slurm step has these options anyway, so asking for them changes nothing.
bool has_only_usual_srun_options(std::string_view words) {
  return std::ranges::all_of(split(words, ' '), [](std::string_view word) {
    return word.empty() || starts_with_any(word, {"--external-launcher", "--overlap", "--mpi=none",
                                                  "--cpu-bind=none", "--cpu_bind=none"});
  });
}

// These tune how mpirun's own daemons work, or are read by the ranks. The job is the same.
bool needs_nothing(const Parameter& parameter) {
  const std::string& name = parameter.name;
  if (name == "plm_slurm_args") return has_only_usual_srun_options(parameter.setting.text);
  if (name.ends_with("_pass_libpath") || name.ends_with("_chdir")) return false;
  return name.ends_with("_verbose") || name.ends_with("_priority") ||
         starts_with_any(name,
                         {"plm_rsh_", "plm_ssh_", "plm_slurm_", "plm_base_", "odls_base_cutoff",
                          "odls_base_max_threads", "odls_base_num_threads", "iof_base_output_limit",
                          "ras_base_launch_orted_on_hn", "hwloc_base_mem_bind_failure_action",
                          "hwloc_default_mem_bind_failure_action", "state_base_check_fds"});
}

bool is_honoured(std::string_view name) {
  const auto has_name = [&](std::string_view names) {
    return std::ranges::count(split(names, ' '), name) > 0;
  };
  const std::span<const Translation> tables[] = {bindings, mappings, rankings, qualifiers,
                                                 job_switches};
  const std::string_view others[] = {physical_cpus, ends_on_failure, grace.names,
                                     within_slots.names};
  return std::ranges::any_of(others, has_name) || std::ranges::any_of(tables, [&](auto table) {
           return std::ranges::any_of(table, has_name, &Translation::names);
         });
}

std::string_view advice_for(std::string_view name) {
  constexpr std::pair<std::string_view, std::string_view> advice[] = {
      {"launch_agent", "upmi start has --remote-upmi and --ssh for that"},
      {"_agent", "put the command in front of the program"},
      {"mem_alloc_policy", "put numactl in front of the program"},
      {"exit_without_sync", "--keep-going lets a rank exit early"},
      {"enable_recovery", "--with-ft ulfm or --max-restarts lets a job survive a failure"},
      {"_ports", "--port-range bounds upmi's ports"},
      {"sys_limits", "ranks inherit the limits that ulimit sets"},
      {"libpath", "-x LD_LIBRARY_PATH=... sets the path"},
      {"xml", "--report writes JSON"},
      {"display", "--report-bindings shows the map"},
      {"rmaps", "--map-by chooses the mapping"},
      {"topo", "HWLOC_XMLFILE describes a machine"},
      {"forward_signals", "upmi-signals(7) lists the signals that upmi passes on"}};
  for (const auto& [part, text] : advice) {
    if (contains_any(name, {part})) return text;
  }
  return "upmi has nothing like it";
}

void refuse_unhonoured(const Parameters& parameters) {
  for (const Parameter& each : parameters.all()) {
    const std::string& name = each.name;
    if (!steers_launcher(name) || parameters.find(name) != &each || !is_on(each.setting.text) ||
        needs_nothing(each) || is_honoured(name)) {
      continue;
    }
    const std::string cancel = each.source == Parameter::Source::option
                                   ? ""
                                   : concat(", or cancel it with --mca ", printable(name), " ''");
    throw UsageError(concat(each.setting.origin,
                            " is a parameter of Open MPI's launcher that upmi cannot honour (",
                            advice_for(name), "); remove it", cancel));
  }
}

// False if the parameter is not set. Throws UsageError for a value that is neither on nor off.
bool is_switched_on(const Parameter* parameter) {
  if (parameter == nullptr) return false;
  const auto& [origin, text] = parameter->setting;
  if (!is_on(text)) return false;
  if (const auto number = parse_number<int>(text)) return *number != 0;
  constexpr std::string_view ons[] = {"t", "true", "y", "yes", "on", "enable", "enabled"};
  if (std::ranges::count(ons, lower_case(text)) > 0) return true;
  throw UsageError(
      concat(origin, " is a switch, and cannot be ", quote(text, 80), "; write 1 or 0"));
}

void translate(const Parameter* parameter, const Translation& rule, Draft& draft) {
  if (parameter == nullptr) return;
  const auto& [origin, text] = parameter->setting;
  std::string value(rule.value);
  const std::size_t mark = value.find('*');
  if (mark == std::string::npos) {
    if (!is_switched_on(parameter)) return;
  } else {
    // A count of 0 is Open MPI's way to say that there is none.
    if (rule.value != "*" && !is_on(text)) return;
    value.replace(mark, 1, text);
  }
  draft.apply(rule.option, {origin, value});
}

// Two parameters of one table may disagree. The one from the stronger source then comes last.
// Returns whether an option, such as --mca, gave any.
bool translate_all(const Parameters& parameters, std::span<const Translation> table, Draft& draft) {
  using enum Parameter::Source;
  bool any_by_option = false;
  for (const Parameter::Source source : {file, tune_file, variable, option}) {
    for (const Translation& rule : table) {
      const Parameter* parameter = parameters.find(rule.names);
      if (parameter == nullptr || parameter->source != source) continue;
      translate(parameter, rule, draft);
      any_by_option |= source == option;
    }
  }
  return any_by_option;
}

void apply_host_parameters(const Parameters& parameters, Request& request) {
  request.host_defaults = {parameters.setting("orte_default_hostfile"),
                           parameters.setting("orte_default_dash_host"),
                           parameters.setting("orte_set_default_slots"),
                           parameters.setting("ras").value_or(Setting{}).text,
                           parameters.setting("plm").value_or(Setting{}).text};
  // Open MPI's component for ssh is also the one that runs qrsh.
  if (environment_variable("PE_HOSTFILE")) {
    const Parameter* avoids_qrsh = parameters.find("plm_rsh_disable_qrsh plm_ssh_disable_qrsh");
    request.host_defaults.starters = is_switched_on(avoids_qrsh) ? "rsh" : "";
  }
  if (!request.ssh_agent)
    request.ssh_agent =
        parameters.setting("plm_rsh_agent plm_ssh_agent orte_rsh_agent orte_ssh_agent");
  const Parameter* words = parameters.find("plm_rsh_args plm_ssh_args");
  if (!request.ssh_options && words != nullptr &&
      (request.ssh_command.empty() || words->source == Parameter::Source::option)) {
    request.ssh_options = words->setting;
  }
  const Parameter* required = parameters.find("orte_allocation_required");
  if (is_switched_on(required) && innermost_allocation_variable() == nullptr) {
    throw UsageError(concat(required->setting.origin,
                            " allows jobs only inside an allocation; ask the scheduler for one"));
  }
}

void apply_job_parameters(const Parameters& parameters, Draft& draft) {
  apply_host_parameters(parameters, draft.request);
  const auto apply = [&](const Translation& rule) {
    translate(parameters.find(rule.names), rule, draft);
  };
  std::ranges::for_each(job_switches, apply);
  Rules& rules = draft.spec().rules;
  if (draft.labels == Format::none) apply({"orte_tag_output", "--tag-output"});
  if (draft.timestamps == Format::none) apply({"orte_timestamp_output", "--timestamp-output"});
  if (rules.grace == Duration{}) apply(grace);
  if (!draft.ports) apply({"oob_tcp_dynamic_ipv4_ports", "--port-range", "*"});
  const auto limit = parameters.setting("orte_startup_timeout");
  if (limit && is_on(limit->text) &&
      draft.request.tree.connect_timeout == TreeOptions{}.connect_timeout)
    draft.apply("--connect-timeout", {limit->origin, limit->text});
  if (const Parameter* ends = parameters.find(ends_on_failure))
    rules.keep_going |= !is_switched_on(ends);
}

}  // namespace

void apply_parameters(Draft& draft) {
  const std::vector<std::string> files = open_mpi_parameter_files(draft.segments);
  const bool is_open_mpi = !files.empty();
  const Parameters common(files, draft.tune_files);
  Layout& layout = draft.spec().layout;
  // mpirun gathers the slots of a host that is named in turns, and so does torchrun.
  draft.request.fills_each_host |= is_open_mpi || draft.spec().torch;
  layout.shares_excess = is_open_mpi;
  apply_job_parameters(
      common.with_options(draft.segments.front().program.environment, draft.parameter_places),
      draft);

  const bool has_rank_file = !draft.request.rank_file.empty();
  const Layout typed = layout;
  for (Segment& each : draft.segments) {
    std::vector<std::string>& environment = each.program.environment;
    const Parameters parameters = common.with_options(environment, draft.parameter_places);
    const std::vector<std::string> exported = parameters.variables_for_ranks();
    environment.insert(environment.begin(), exported.begin(), exported.end());
    refuse_unhonoured(parameters);

    // A parameter gives way to an option. A variable also gives way to a parameter from --mca.
    draft.segment = {.asked = each.asked};
    bool has_binding = has_rank_file || each.asked.asks_for_binding() ||
                       translate_all(parameters, bindings, draft);
    const bool has_mapping =
        has_rank_file || each.asked.mapped || translate_all(parameters, mappings, draft);
    has_binding |= has_mapping && draft.asked().cpus;
    if (!typed.rank_by) translate_all(parameters, rankings, draft);
    translate_all(parameters, qualifiers, draft);
    if (!draft.asked().may_share) translate_all(parameters, {&within_slots, 1}, draft);
    if (const Parameter* physical = parameters.find(physical_cpus))
      draft.rank_file_is_physical = is_switched_on(physical);
    apply_variables(draft, each.program, has_binding, has_mapping);
    if (typed.ranks_per_host > 0) {
      layout.ranks_per_host = typed.ranks_per_host;
      layout.ranks_per_unit = 0;
    }
    settle_ranking(draft);
    each.asked = draft.asked();
  }
}

}  // namespace upmi::cli::spellings
