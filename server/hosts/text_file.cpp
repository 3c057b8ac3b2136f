#include "server/hosts/text_file.hpp"

#include <cctype>

#include "libupmi/base/system.hpp"
#include "libupmi/base/text.hpp"
#include "server/job/errors.hpp"

namespace upmi {
namespace {

constexpr std::string_view byte_order_mark = "\xef\xbb\xbf";

// A line ends in LF, CRLF or CR.
std::string_view take_line(std::string_view& text) {
  const std::string_view line = text.substr(0, text.find_first_of("\r\n"));
  text.remove_prefix(line.size());
  if (text.starts_with('\r')) text.remove_prefix(1);
  if (text.starts_with('\n')) text.remove_prefix(1);
  return line;
}

}  // namespace

std::string read_text_file(const std::string& path) try {
  return read_file(path, max_text_file_size);
} catch (const SystemError& error) {
  if (error.number != EFBIG) throw UsageError(error.what());
  throw UsageError(concat(printable(path), ": the file is larger than the limit of ",
                          max_text_file_size >> 20, " MiB"));
}

void for_each_line(std::string_view text, std::string_view file_name,
                   const std::function<void(std::string_view, std::size_t)>& take) {
  if (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff")) {
    throw UsageError(place_of_line(file_name, 1) +
                     "the file is in UTF-16; save it as UTF-8 or ASCII");
  }
  for (std::size_t number = 1; !text.empty(); ++number) {
    std::string_view line = take_line(text);
    // On any line, since files get concatenated.
    if (line.starts_with(byte_order_mark)) line.remove_prefix(byte_order_mark.size());
    try {
      take(line, number);
    } catch (const UsageError& error) {
      throw UsageError(place_of_line(file_name, number) + error.what());
    }
  }
}

std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower)
    letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return lower;
}

}  // namespace upmi
