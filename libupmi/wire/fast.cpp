#include "libupmi/wire/fast.hpp"

namespace upmi::wire::fast {

void append_record(std::string& records, const Record& record) {
  char header[record_header_size];
  store_u32(header, record.key.size());
  store_u32(header + 4, record.value.size());
  records.append(header, sizeof header).append(record.key).append(record.value);
}

std::optional<Record> take_record(std::string_view& records) {
  if (records.size() < record_header_size) return std::nullopt;
  const std::uint64_t key_size = load_u32(records.data());
  const std::uint64_t value_size = load_u32(records.data() + 4);
  if (key_size + value_size > records.size() - record_header_size) return std::nullopt;
  const char* key = records.data() + record_header_size;
  const Record record{{key, key_size}, {key + key_size, value_size}};
  records.remove_prefix(encoded_size(record));
  return record;
}

}  // namespace upmi::wire::fast
