#include "libupmi/wire/pmi2.hpp"

namespace upmi::wire::pmi2 {
namespace {

bool starts_with_field(std::string_view text) {
  const std::size_t stop = text.find_first_of("=; ");
  return stop != std::string_view::npos && stop > 0 && text[stop] == '=';
}

}  // namespace

std::optional<std::size_t> parse_header(std::string_view header) {
  return parse_number<std::size_t>(trim(header));
}

bool parse_body(std::string& body, Fields& fields) {
  fields.clear();
  if (!body.starts_with("cmd=") || !body.ends_with(';')) return false;
  std::string_view rest = body;
  while (!rest.empty()) {
    const std::string_view name = take_until(rest, '=');
    char* const value = body.data() + (body.size() - rest.size());
    std::size_t length = 0;
    while (!rest.empty()) {
      const char letter = rest.front();
      rest.remove_prefix(1);
      if (letter == ';') {
        if (rest.empty() || starts_with_field(rest)) break;
        if (rest.front() == ';') rest.remove_prefix(1);
      }
      value[length++] = letter;
    }
    fields.add(name, {value, length});
  }
  return !fields.command().empty();
}

Frame::Frame(std::string_view command) { add("cmd", command); }

Frame& Frame::add(std::string_view name, std::string_view value) {
  append(body_, name, '=');
  for (const char letter : value) body_.append(letter == ';' ? 2 : 1, letter);
  body_ += ';';
  return *this;
}

std::string_view Frame::command() const {
  std::string_view rest = body_;
  take_until(rest, '=');
  return take_until(rest, ';');
}

std::string Frame::bytes() const {
  std::string out = concat(body_.size());
  out.resize(header_size, ' ');
  return out + body_;
}

}  // namespace upmi::wire::pmi2
