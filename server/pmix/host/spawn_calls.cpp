// What passes between ranks and the launcher itself: spawns, events, and what upmi does not do.
#include <algorithm>

#include "server/pmix/host/calls.hpp"
#include "server/pmix/host/info.hpp"

namespace upmi::pmix::host {
namespace {

// These say what upmi does anyway, or are the library's own bookkeeping.
bool needs_no_action(std::string_view key) {
  return starts_with_any(key, {PMIX_PERSONALITY, "pmix.fwd.", PMIX_USERID, PMIX_GRPID, PMIX_SPAWNED,
                               PMIX_PARENT_ID, "pmix.req.", PMIX_TIMEOUT});
}

std::string_view as_the_user_wrote(std::string_view key) {
  constexpr std::pair<std::string_view, std::string_view> open_mpis[] = {
      {PMIX_HOSTFILE, "hostfile"}, {PMIX_ADD_HOST, "add-host"}, {PMIX_ADD_HOSTFILE, "add-hostfile"},
      {PMIX_MAPBY, "map_by"},      {PMIX_RANKBY, "rank_by"},    {PMIX_BINDTO, "bind_to"},
      {PMIX_PREFIX, "ompi_prefix"}};
  for (const auto& [translated, original] : open_mpis) {
    if (key == translated) return original;
  }
  return key;
}

void heed(std::span<const pmix_info_t> info, Program& program, std::vector<std::string>& unheeded) {
  for (const pmix_info_t& item : info) {
    const std::string_view key = item.key;
    const char* text = item.value.type == PMIX_STRING ? item.value.data.string : nullptr;
    const pmix_envar_t& variable = item.value.data.envar;
    if (key == PMIX_WDIR && text != nullptr) {
      program.directory = text;
    } else if (key == PMIX_HOST && text != nullptr) {
      program.hosts = text;
    } else if (key == PMIX_SET_ENVAR && item.value.type == PMIX_ENVAR &&
               variable.envar != nullptr) {
      program.environment.push_back(
          concat(variable.envar, '=', variable.value == nullptr ? "" : variable.value));
    } else if (!needs_no_action(key)) {
      unheeded.emplace_back(as_the_user_wrote(key));
    }
  }
}

pmix_status_t on_spawn(const pmix_proc_t* asker, const pmix_info_t info[], std::size_t info_count,
                       const pmix_app_t apps[], std::size_t app_count, pmix_spawn_cbfunc_t done,
                       void* token) noexcept {
  // Open MPI 4 calls itself that, and 5 adds its number.
  const pmix_value_t* personality = find_value({info, info_count}, PMIX_PERSONALITY);
  engine::Spawn wanted{.fails_only_at_root = personality != nullptr &&
                                             personality->type == PMIX_STRING &&
                                             personality->data.string != nullptr &&
                                             std::string_view{personality->data.string} == "ompi"};
  for (const pmix_app_t& app : std::span{apps, app_count}) {
    Program program{app.maxprocs, texts_in(app.argv), app.cwd == nullptr ? "" : app.cwd,
                    texts_in(app.env)};
    if (program.argv.empty()) program.argv.emplace_back();
    if (app.cmd != nullptr) program.argv.front() = app.cmd;
    heed({info, info_count}, program, wanted.unheeded);
    heed({app.info, app.ninfo}, program, wanted.unheeded);
    // That is how Open MPI tells a child where its parent is blocked, waiting for it.
    wanted.awaited |= std::ranges::any_of(program.environment, [](std::string_view entry) {
      return entry.starts_with("OMPI_PARENT_PORT=");
    });
    wanted.programs.push_back(std::move(program));
  }
  return ask(
      rank_of(*asker), std::move(wanted), {}, [=](pmix_status_t status, engine::Answer& answer) {
        pmix_proc_t children = status == PMIX_SUCCESS ? proc_of(answer.nspace, 0) : pmix_proc_t{};
        done(status == PMIX_SUCCESS ? status : PMIX_ERR_JOB_FAILED_TO_LAUNCH, children.nspace,
             token);
      });
}

pmix_status_t unserved(const pmix_proc_t* asker, const char* what) noexcept {
  tell_gate(Unserved{rank_of(*asker), what});
  return PMIX_ERR_NOT_SUPPORTED;
}

// libpmix has delivered the event on this host.
template <class... Rest>
pmix_status_t on_event(pmix_status_t, const pmix_proc_t* source, pmix_data_range_t range,
                       Rest... /*rest*/) {
  const bool stays_here = range == PMIX_RANGE_LOCAL || range == PMIX_RANGE_PROC_LOCAL;
  if (!stays_here && setup.host_names.size() > 1 && source != nullptr &&
      rank_of(*source).nspace >= 0) {
    unserved(source, "an event for other hosts");
  }
  return PMIX_OPERATION_SUCCEEDED;
}

}  // namespace

// Open MPI takes this event for a failed process, whatever it died of. Unlike mpirun, upmi tells
// the ranks of all namespaces, so that none relies on its network to notice. Ranks that start later
// never meet the dead rank, so libpmix need not keep the event for them.
void announce_death(const RankId& rank) {
  const pmix_proc_t dead = proc_of(rank.nspace, rank.rank);
  InfoList info;
  info.add(PMIX_EVENT_AFFECTED_PROC, &dead, PMIX_PROC);
  info.add_flag(PMIX_EVENT_DO_NOT_CACHE, true);
  expect(PMIx_Notify_event(PMIX_ERR_PROC_TERM_WO_SYNC, &dead, PMIX_RANGE_LOCAL, info.data(),
                           info.size(), nullptr, nullptr),
         "PMIx_Notify_event");
}

void serve_spawns(pmix_server_module_t& table) {
  table.spawn = on_spawn;
  // libpmix itself takes the files that ranks register for removal with this call.
  table.job_control = [](auto* asker, auto...) { return unserved(asker, "job control"); };
  table.allocate = [](auto* asker, auto...) {
    return unserved(asker, "a change of the allocation");
  };
  table.monitor = [](auto* asker, auto...) { return unserved(asker, "monitoring"); };
  table.notify_event = on_event;
}

}  // namespace upmi::pmix::host
