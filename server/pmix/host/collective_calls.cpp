// The calls by which libpmix exchanges its ranks' data with other hosts.
#include <cstdlib>
#include <memory>
#include <span>
#include <string>

#include "server/pmix/host/calls.hpp"
#include "server/pmix/host/info.hpp"

namespace upmi::pmix::host {
namespace {

// libpmix reads the data later, and then hands it back.
void hand_over(pmix_modex_cbfunc_t done, void* token, pmix_status_t status, std::string data) {
  std::string* kept = std::make_unique<std::string>(std::move(data)).release();
  done(
      status, kept->empty() ? nullptr : kept->data(), kept->size(), token,
      [](void* used) { delete static_cast<std::string*>(used); }, kept);
}

pmix_status_t on_fence(const pmix_proc_t*, std::size_t, const pmix_info_t*, std::size_t, char* data,
                       std::size_t size, pmix_modex_cbfunc_t done, void* token) noexcept {
  const std::unique_ptr<char, decltype(&std::free)> ours(data, &std::free);
  const std::uint64_t call = begin_call([=](ToServer& outcome) {
    auto& end = std::get<Complete>(outcome);
    hand_over(done, token, status_of(end.outcome), std::move(end.data));
  });
  tell_gate(Collected{call, size == 0 ? "" : std::string(data, size)});
  return PMIX_SUCCESS;
}

// The gate passes these on only when all members are in them.
pmix_status_t on_connect(const pmix_proc_t*, std::size_t, const pmix_info_t*, std::size_t,
                         pmix_op_cbfunc_t, void*) noexcept {
  return PMIX_OPERATION_SUCCEEDED;
}

// A member may bring values to a group, as Open MPI does its own number for the communicator. Up to
// version 5, libpmix packs them with the members' other data. Later versions leave that to us.
bool packs_group_info_itself() {
  const std::string version = library_version();
  return parse_number<int>(version.substr(0, version.find('.'))).value_or(0) <= 5;
}

// libpmix would never answer the group if it got back a list that does not begin with its owner.
// A client before version 6 sends such lists.
bool is_group_info_with_owner(const pmix_info_t& info) {
  if (std::string_view(info.key) != PMIX_GROUP_INFO || info.value.type != PMIX_DATA_ARRAY) {
    return false;
  }
  const pmix_data_array_t* list = info.value.data.darray;
  if (list == nullptr || list->type != PMIX_INFO || list->size == 0) return false;
  const pmix_info_t& first = *static_cast<const pmix_info_t*>(list->array);
  return std::string_view(first.key) == PMIX_PROCID && first.value.type == PMIX_PROC;
}

// What this host's members bring to a group. The engine joins the bytes of all hosts.
std::string data_for_group(std::span<const pmix_info_t> info) {
  if (packs_group_info_itself()) {
    const pmix_value_t* data = find_value(info, PMIX_GROUP_ENDPT_DATA);
    const bool found = data != nullptr && data->type == PMIX_BYTE_OBJECT && data->data.bo.size > 0;
    return found ? std::string(data->data.bo.bytes, data->data.bo.size) : "";
  }
  std::string packed;
  for (const pmix_info_t& each : info) {
    if (is_group_info_with_owner(each)) packed += pack(each);
  }
  return packed;
}

void finish_group(std::vector<pmix_proc_t>& members, Complete& end, pmix_info_cbfunc_t done,
                  void* token) {
  auto results = std::make_unique<InfoList>();
  // Open MPI counts its own numbers up from 0.
  const std::size_t context = UINT32_MAX - end.serial;
  const pmix_data_array_t list{PMIX_PROC, members.size(), members.data()};
  const pmix_byte_object_t data{end.data.data(), end.data.size()};
  results->add(PMIX_GROUP_CONTEXT_ID, &context, PMIX_SIZE);
  results->add(PMIX_GROUP_MEMBERSHIP, &list, PMIX_DATA_ARRAY);
  if (!packs_group_info_itself()) {
    results->add_packed(end.data);
  } else if (data.size > 0) {
    results->add(PMIX_GROUP_ENDPT_DATA, &data, PMIX_BYTE_OBJECT);
  }
  InfoList* kept = results.release();
  done(
      status_of(end.outcome), kept->data(), kept->size(), token,
      [](void* used) { delete static_cast<InfoList*>(used); }, kept);
}

pmix_status_t on_group(pmix_group_operation_t operation, char*, const pmix_proc_t procs[],
                       std::size_t count, const pmix_info_t info[], std::size_t info_count,
                       pmix_info_cbfunc_t done, void* token) noexcept {
  if (operation != PMIX_GROUP_CONSTRUCT) return PMIX_OPERATION_SUCCEEDED;
  const std::uint64_t call =
      begin_call([=, members = std::vector(procs, procs + count)](ToServer& outcome) mutable {
        finish_group(members, std::get<Complete>(outcome), done, token);
      });
  tell_gate(Collected{call, data_for_group({info, info_count})});
  return PMIX_SUCCESS;
}

pmix_status_t on_read(const pmix_proc_t* owner, const pmix_info_t info[], std::size_t info_count,
                      pmix_modex_cbfunc_t done, void* token) noexcept {
  return ask({}, engine::Read{.owner = rank_of(*owner), .with_data = true},
             timeout_in({info, info_count}), [=](pmix_status_t status, engine::Answer& answer) {
               hand_over(done, token, status, std::move(answer.text));
             });
}

}  // namespace

void serve_collectives(pmix_server_module_t& table) {
  table.fence_nb = on_fence;
  table.connect = on_connect;
  table.disconnect = on_connect;
  table.group = on_group;
  table.direct_modex = on_read;
}

void fetch(const Fetch& wanted) {
  const auto on_data = [](pmix_status_t status, char* data, std::size_t size,
                          void* token) noexcept {
    const std::unique_ptr<Fetch> asked(static_cast<Fetch*>(token));
    const bool found = status == PMIX_SUCCESS && size > 0;
    tell_gate(engine::Answer{asked->host, asked->ticket,
                             found ? engine::Outcome::done : engine::Outcome::not_found,
                             found ? std::string(data, size) : ""});
  };
  const pmix_proc_t owner = proc_of(wanted.owner.nspace, wanted.owner.rank);
  expect(PMIx_server_dmodex_request(&owner, on_data, std::make_unique<Fetch>(wanted).release()),
         "PMIx_server_dmodex_request");
}

}  // namespace upmi::pmix::host
