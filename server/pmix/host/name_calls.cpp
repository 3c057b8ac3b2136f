// Publishing and looking up values of any type.
#include <algorithm>
#include <cstdlib>
#include <memory>

#include "server/pmix/host/calls.hpp"
#include "server/pmix/host/info.hpp"

namespace upmi::pmix::host {
namespace {

// Text stays text, so that a rank on PMI can look it up too.
std::optional<engine::Name> name_of(const pmix_info_t& item) {
  if (item.value.type == PMIX_STRING && item.value.data.string != nullptr) {
    return engine::Name{item.key, item.value.data.string};
  }
  pmix_data_buffer_t buffer{};
  const pmix_status_t status =
      PMIx_Data_pack(nullptr, &buffer, const_cast<pmix_value_t*>(&item.value), 1, PMIX_VALUE);
  const std::unique_ptr<char, decltype(&std::free)> bytes(buffer.base_ptr, &std::free);
  if (status != PMIX_SUCCESS) return std::nullopt;
  return engine::Name{item.key, std::string(bytes.get(), buffer.bytes_used), true};
}

pmix_status_t load(engine::Name& name, pmix_pdata_t& entry) {
  entry.proc = proc_of(name.publisher.nspace, name.publisher.rank);
  name.key.copy(entry.key, PMIX_MAX_KEYLEN);
  if (!name.packed) return PMIx_Value_load(&entry.value, name.value.c_str(), PMIX_STRING);
  char* bytes = name.value.data();
  const std::size_t size = name.value.size();
  pmix_data_buffer_t buffer{bytes, bytes + size, bytes, size, size};
  std::int32_t count = 1;
  return PMIx_Data_unpack(nullptr, &buffer, &entry.value, &count, PMIX_VALUE);
}

engine::Persistence persistence_in(std::span<const pmix_info_t> info) {
  const pmix_value_t* value = find_value(info, PMIX_PERSISTENCE);
  const int wanted = value == nullptr ? PMIX_PERSIST_SESSION : value->data.persist;
  if (wanted == PMIX_PERSIST_FIRST_READ) return engine::Persistence::first_read;
  const bool ends_early = wanted == PMIX_PERSIST_PROC || wanted == PMIX_PERSIST_APP;
  return ends_early ? engine::Persistence::nspace : engine::Persistence::job;
}

auto passing_status_to(pmix_op_cbfunc_t done, void* token) {
  return [=](pmix_status_t status, engine::Answer& /*answer*/) { done(status, token); };
}

pmix_status_t on_publish(const pmix_proc_t* asker, const pmix_info_t info[], std::size_t info_count,
                         pmix_op_cbfunc_t done, void* token) noexcept {
  engine::Publish wanted{.persistence = persistence_in({info, info_count}), .may_repeat = true};
  for (const pmix_info_t& item : std::span{info, info_count}) {
    if (std::string_view{item.key}.starts_with("pmix.")) continue;  // A directive.
    auto name = name_of(item);
    if (!name) return PMIX_ERR_PACK_FAILURE;
    wanted.names.push_back(std::move(*name));
  }
  return ask(rank_of(*asker), std::move(wanted), {}, passing_status_to(done, token));
}

pmix_status_t on_lookup(const pmix_proc_t* asker, char** keys, const pmix_info_t info[],
                        std::size_t info_count, pmix_lookup_cbfunc_t done, void* token) noexcept {
  engine::Lookup wanted{texts_in(keys)};
  // It is a flag, or the number of keys to wait for, where 0 stands for all.
  const pmix_value_t* wait = find_value({info, info_count}, PMIX_WAIT);
  if (const auto count = number_in(wait); count || is_true(wait)) {
    wanted.awaited = count > 0 ? *count : wanted.keys.size();
  }
  const auto finish = [=](pmix_status_t status, engine::Answer& answer) {
    std::vector<pmix_pdata_t> entries(answer.names.size());
    for (std::size_t i = 0; i < entries.size() && status == PMIX_SUCCESS; ++i) {
      status = load(answer.names[i], entries[i]);
    }
    done(status, entries.data(), status == PMIX_SUCCESS ? entries.size() : 0, token);
    for (pmix_pdata_t& entry : entries) PMIX_VALUE_DESTRUCT(&entry.value);
  };
  return ask(rank_of(*asker), std::move(wanted), timeout_in({info, info_count}), finish);
}

pmix_status_t on_unpublish(const pmix_proc_t* asker, char** keys, const pmix_info_t*, std::size_t,
                           pmix_op_cbfunc_t done, void* token) noexcept {
  return ask(rank_of(*asker), engine::Unpublish{texts_in(keys)}, {},
             passing_status_to(done, token));
}

}  // namespace

void serve_names(pmix_server_module_t& table) {
  table.publish = on_publish;
  table.lookup = on_lookup;
  table.unpublish = on_unpublish;
}

}  // namespace upmi::pmix::host
