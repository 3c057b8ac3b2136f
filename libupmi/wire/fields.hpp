// What both PMI wires carry: named fields in order, the first of which is the command.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "libupmi/base/text.hpp"

namespace upmi::wire {

struct Field {
  std::string_view name;
  std::string_view value;
};

// Views into the parsed text. Reusing one object for many messages avoids allocation.
class Fields {
 public:
  void clear() { fields_.clear(); }
  void add(std::string_view name, std::string_view value) { fields_.push_back({name, value}); }

  std::string_view command() const { return fields_.empty() ? "" : fields_.front().value; }

  std::optional<std::string_view> find(std::string_view name) const {
    for (const Field& field : fields_) {
      if (field.name == name) return field.value;
    }
    return std::nullopt;
  }

  template <std::integral Number = int>
  std::optional<Number> number(std::string_view name) const {
    return parse_number<Number>(find(name).value_or(""));
  }

  auto begin() const { return fields_.begin(); }
  auto end() const { return fields_.end(); }

 private:
  std::vector<Field> fields_;
};

}  // namespace upmi::wire
