// The encoding of what upmi's processes send each other.
//
// A plain struct travels whole, member by member. Any other type lists what travels in fields().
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

// Returns references to the members of `value` that travel. It may be const.
template <class T>
auto fields_of(T& value) {
  using Plain = std::remove_const_t<T>;
  if constexpr (HasFields<Plain>) {
    // fields() serves both directions; nothing is written through it for a const value.
    return const_cast<Plain&>(value).fields();
  } else {
    constexpr std::size_t count = count_members<Plain>();
    static_assert(count <= 17, "add a line below for a struct of this size");
    // A structured binding needs a name for each member.
#define UPMI_BIND(size, ...)       \
  if constexpr (count == (size)) { \
    auto& [__VA_ARGS__] = value;   \
    return std::tie(__VA_ARGS__);  \
  }
    if constexpr (count == 0) return std::tuple();
    UPMI_BIND(1, a)
    UPMI_BIND(2, a, b)
    UPMI_BIND(3, a, b, c)
    UPMI_BIND(4, a, b, c, d)
    UPMI_BIND(5, a, b, c, d, e)
    UPMI_BIND(6, a, b, c, d, e, f)
    UPMI_BIND(7, a, b, c, d, e, f, g)
    UPMI_BIND(8, a, b, c, d, e, f, g, h)
    UPMI_BIND(9, a, b, c, d, e, f, g, h, i)
    UPMI_BIND(10, a, b, c, d, e, f, g, h, i, j)
    UPMI_BIND(11, a, b, c, d, e, f, g, h, i, j, k)
    UPMI_BIND(12, a, b, c, d, e, f, g, h, i, j, k, l)
    UPMI_BIND(13, a, b, c, d, e, f, g, h, i, j, k, l, m)
    UPMI_BIND(14, a, b, c, d, e, f, g, h, i, j, k, l, m, n)
    UPMI_BIND(15, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o)
    UPMI_BIND(16, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p)
    UPMI_BIND(17, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q)
#undef UPMI_BIND
  }
}

template <class T>
concept Record = HasFields<T> || std::is_aggregate_v<T>;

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
  template <Record T>
  void put(const T& value) {
    std::apply([&](const auto&... field) { (this->put(field), ...); }, fields_of(value));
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
  template <Record T>
  bool get(T& value) {
    return std::apply([&](auto&... field) { return (this->get(field) && ...); }, fields_of(value));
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
