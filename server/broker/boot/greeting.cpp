#include "server/broker/boot/greeting.hpp"

#include "libupmi/base/text.hpp"
#include "server/job/codec.hpp"

namespace upmi::broker {
namespace {

constexpr std::string_view mark = "@upmi-broker ";
constexpr std::string_view hex = "0123456789abcdef";

}  // namespace

std::string format_boot_line(const BootLine& boot_line) {
  std::string line = concat('\n', mark, protocol_version, ' ');
  for (const char letter : encode(boot_line)) {
    const auto byte = static_cast<unsigned char>(letter);
    append(line, hex[byte >> 4], hex[byte & 15]);
  }
  return line + '\n';
}

std::optional<BootLine> parse_boot_line(std::string_view line) {
  const std::size_t start = line.find(mark);
  if (start == std::string_view::npos) return std::nullopt;
  line = trim(line.substr(start + mark.size()));
  if (const std::string_view version = take_until(line, ' '); version != protocol_version) {
    return BootLine{{},
                    BootFailure{concat(
                        "upmi is version ", printable(version, 64), " there and ", protocol_version,
                        " here; install the same on both, or name it with --remote-upmi")}};
  }
  std::string bytes;
  for (; line.size() >= 2; line.remove_prefix(2)) {
    bytes += static_cast<char>(hex.find(line[0]) << 4 | hex.find(line[1]));
  }
  return decode<BootLine>(bytes).value_or(BootLine{
      {}, BootFailure{"the login damaged upmi's messages; it must pass whole lines on unchanged"}});
}

}  // namespace upmi::broker
