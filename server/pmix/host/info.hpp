// libpmix's attribute lists and statuses, in C++.
#pragma once

#include <pmix.h>
#include <pmix_server.h>

#include <cstdint>
#include <cstdlib>
#include <memory>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include "libupmi/base/duration.hpp"
#include "libupmi/base/text.hpp"

namespace upmi::pmix {

inline void expect(pmix_status_t status, const char* call) {
  if (status == PMIX_SUCCESS || status == PMIX_OPERATION_SUCCEEDED) return;
  throw std::runtime_error(concat(call, " failed with ", PMIx_Error_string(status)));
}

inline const pmix_value_t* find_value(std::span<const pmix_info_t> list, std::string_view key) {
  for (const pmix_info_t& info : list) {
    if (key == info.key) return &info.value;
  }
  return nullptr;
}

// An attribute that has no value is true.
inline bool is_true(const pmix_value_t* value) {
  return value != nullptr &&
         (value->type == PMIX_UNDEF || (value->type == PMIX_BOOL && value->data.flag));
}

inline std::optional<std::int64_t> number_in(const pmix_value_t* value) {
  switch (value == nullptr ? PMIX_UNDEF : value->type) {
    case PMIX_INT:
    case PMIX_INT32:
      return value->data.int32;
    case PMIX_UINT:
    case PMIX_UINT32:
      return value->data.uint32;
    case PMIX_SIZE:
    case PMIX_INT64:
    case PMIX_UINT64:
      return value->data.int64;
    default:
      return std::nullopt;
  }
}

inline std::optional<Duration> timeout_in(std::span<const pmix_info_t> list) {
  const std::int64_t seconds = number_in(find_value(list, PMIX_TIMEOUT)).value_or(0);
  if (seconds <= 0 || seconds > INT32_MAX) return std::nullopt;
  return std::chrono::seconds{seconds};
}

// A list that ends in a null pointer, or is one.
inline std::vector<std::string> texts_in(char** list) {
  std::vector<std::string> texts;
  for (; list != nullptr && *list != nullptr; ++list) texts.emplace_back(*list);
  return texts;
}

// Empty if libpmix cannot pack the value.
inline std::string pack(pmix_info_t info) {
  pmix_data_buffer_t buffer{};
  const pmix_status_t status = PMIx_Data_pack(nullptr, &buffer, &info, 1, PMIX_INFO);
  const std::unique_ptr<char, decltype(&std::free)> bytes(buffer.base_ptr, &std::free);
  return status == PMIX_SUCCESS ? std::string(bytes.get(), buffer.bytes_used) : "";
}

// Owns copies of the values that are added.
class InfoList {
 public:
  InfoList() = default;
  InfoList(InfoList&&) = default;
  ~InfoList() {
    for (pmix_info_t& info : items_) PMIX_INFO_DESTRUCT(&info);
  }

  void add(const char* key, const void* value, pmix_data_type_t type) {
    expect(PMIx_Info_load(&items_.emplace_back(), key, value, type), key);
  }
  void add_text(const char* key, const std::string& text) { add(key, text.c_str(), PMIX_STRING); }
  void add_flag(const char* key, bool flag) { add(key, &flag, PMIX_BOOL); }
  void add_short(const char* key, std::uint16_t number) { add(key, &number, PMIX_UINT16); }
  void add_count(const char* key, std::uint32_t number) { add(key, &number, PMIX_UINT32); }
  void add_rank(const char* key, pmix_rank_t rank) { add(key, &rank, PMIX_PROC_RANK); }
  void add_list(const char* key, InfoList list) {
    const pmix_data_array_t array{PMIX_INFO, list.size(), list.data()};
    add(key, &array, PMIX_DATA_ARRAY);
  }
  // `packed` is any number of results of pack(), joined. Stops at one that libpmix cannot read.
  void add_packed(std::string& packed) {
    char* const end = packed.data() + packed.size();
    pmix_data_buffer_t buffer{packed.data(), end, packed.data(), packed.size(), packed.size()};
    while (buffer.unpack_ptr != end) {
      pmix_info_t info{};
      std::int32_t count = 1;
      if (PMIx_Data_unpack(nullptr, &buffer, &info, &count, PMIX_INFO) != PMIX_SUCCESS) return;
      items_.push_back(info);
    }
  }

  pmix_info_t* data() { return items_.data(); }
  std::size_t size() const { return items_.size(); }

 private:
  std::vector<pmix_info_t> items_;
};

}  // namespace upmi::pmix
