// Words as a POSIX shell reads them.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace upmi {

// Text that a shell reads back as exactly this one word. Plain words stay as they are.
std::string shell_quote(std::string_view word);

// The same for display: controls and broken UTF-8 become $'...' escapes, so it fits on one line.
std::string shell_quote_printable(std::string_view word);

// Splits at blanks, honouring quotes and backslashes, and expands nothing. Gives no result if a
// quote is left open or the text ends in a backslash.
std::optional<std::vector<std::string>> split_shell_words(std::string_view text);

}  // namespace upmi
