// The encoding of what upmi's processes send each other. A type takes part by listing its fields().
//
// Numbers are varints, and lists and texts start with their length. Brokers of different releases
// refuse each other at bootstrap, so the encoding has no room for change.
#pragma once

#include <chrono>
#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

namespace upmi {

template <class T>
concept HasFields = requires(T& value) {
  value.fields();
};

// Stands for any member in a list of initialisers.
struct AnyMember {
  template <class T>
  operator T&() const&&;
};

// An aggregate has as many members as the longest list that initialises it.
template <class T, class... Members>
consteval std::size_t count_members() {
  if constexpr (requires { T{Members{}..., AnyMember{}}; }) {
    return count_members<T, Members..., AnyMember>();
  } else {
    return sizeof...(Members);
  }
}

// A member that fields() leaves out would work on one host, and be lost on the way to the others.
// So a type must list them all, or say in `local_fields` how many stay behind.
template <class T>
consteval bool lists_every_member() {
  using Fields = decltype(std::declval<T&>().fields());
  if constexpr (!std::is_aggregate_v<T>) {
    // The members of a class cannot be counted, but if it has only one, that is all of its size.
    return std::tuple_size_v<Fields> == 1 && sizeof(std::tuple_element_t<0, Fields>) == sizeof(T);
  } else if constexpr (requires { T::local_fields; }) {
    return std::tuple_size_v<Fields> + T::local_fields == count_members<T>();
  } else {
    return std::tuple_size_v<Fields> == count_members<T>();
  }
}

class Encoder {
 public:
  std::string bytes;

  template <std::integral T>
  void put(T number) {
    auto rest = static_cast<std::uint64_t>(number);
    for (; rest >= 0x80; rest >>= 7) bytes += static_cast<char>(rest | 0x80);
    bytes += static_cast<char>(rest);
  }
  template <class T>
  requires std::is_enum_v<T>
  void put(T value) { put(static_cast<std::uint64_t>(value)); }
  void put(std::chrono::microseconds time) { put(time.count()); }
  void put(const std::string& text) {
    put(text.size());
    bytes += text;
  }
  template <class T>
  void put(const std::vector<T>& items) {
    put(items.size());
    for (const T& item : items) put(item);
  }
  template <class T>
  void put(const std::optional<T>& value) {
    put(value.has_value());
    if (value) put(*value);
  }
  template <class First, class Second>
  void put(const std::pair<First, Second>& pair) {
    put(pair.first);
    put(pair.second);
  }
  template <class... Ts>
  void put(const std::variant<Ts...>& choice) {
    put(choice.index());
    std::visit([this](const auto& value) { this->put(value); }, choice);
  }
  template <HasFields T>
  void put(const T& value) {
    static_assert(lists_every_member<T>(), "add the new member to fields()");
    // fields() serves both directions; nothing is written through it here.
    std::apply([&](const auto&... field) { (this->put(field), ...); },
               const_cast<T&>(value).fields());
  }
};

// Takes any bytes. Each get() returns false if they are not a value of that type.
class Decoder {
 public:
  std::string_view bytes;

  template <std::integral T>
  bool get(T& number) {
    std::uint64_t value = 0;
    for (int shift = 0; shift < 64 && !bytes.empty(); shift += 7) {
      const auto byte = static_cast<unsigned char>(bytes.front());
      bytes.remove_prefix(1);
      value |= std::uint64_t{byte & 0x7fU} << shift;
      if (byte < 0x80) {
        number = static_cast<T>(value);
        return static_cast<std::uint64_t>(number) == value;
      }
    }
    return false;
  }
  template <class T>
  requires std::is_enum_v<T>
  bool get(T& value) {
    std::underlying_type_t<T> number = 0;
    if (!get(number)) return false;
    value = static_cast<T>(number);
    return value <= T::last;
  }
  bool get(std::chrono::microseconds& time) {
    std::int64_t count = 0;
    const bool read = get(count);
    time = std::chrono::microseconds{count};
    return read && count >= 0 && count < std::numeric_limits<std::int64_t>::max() / 4;
  }
  bool get(std::string& text) {
    std::size_t size = 0;
    if (!get(size) || size > bytes.size()) return false;
    text = bytes.substr(0, size);
    bytes.remove_prefix(size);
    return true;
  }
  template <class T>
  bool get(std::vector<T>& items) {
    std::size_t size = 0;
    if (!get(size) || size > bytes.size()) return false;
    items.clear();
    while (items.size() < size) {
      if (!get(items.emplace_back())) return false;
    }
    return true;
  }
  template <class T>
  bool get(std::optional<T>& value) {
    bool present = false;
    value.reset();
    return get(present) && (!present || get(value.emplace(T{})));
  }
  template <class First, class Second>
  bool get(std::pair<First, Second>& pair) {
    return get(pair.first) && get(pair.second);
  }
  template <class... Ts>
  bool get(std::variant<Ts...>& choice) {
    std::size_t index = 0;
    std::size_t each = 0;
    return get(index) && ((each++ == index && get(choice.template emplace<Ts>())) || ...);
  }
  template <HasFields T>
  bool get(T& value) {
    return std::apply([&](auto&... field) { return (this->get(field) && ...); }, value.fields());
  }
};

template <class T>
std::string encode(const T& value) {
  Encoder encoder;
  encoder.put(value);
  return std::move(encoder.bytes);
}

template <class T>
std::optional<T> decode(std::string_view bytes) {
  Decoder decoder{bytes};
  T value{};
  if (!decoder.get(value) || !decoder.bytes.empty()) return std::nullopt;
  return value;
}

}  // namespace upmi
