// The parsers that are functions of their input.
#include <sys/mman.h>

#include <map>

#include "libupmi/base/text.hpp"
#include "libupmi/wire/fast.hpp"
#include "libupmi/wire/mapping.hpp"
#include "libupmi/wire/segment.hpp"
#include "libupmi/wire/value.hpp"
#include "server/hosts/host_list.hpp"
#include "server/hosts/rank_file.hpp"
#include "server/hosts/shell.hpp"
#include "server/hosts/slurm.hpp"
#include "server/mpi/elf.hpp"
#include "t/fuzz/targets.hpp"

namespace upmi::fuzz {
namespace {

bool lies_within(std::string_view part, std::string_view whole) {
  return part.empty() || (part.data() >= whole.data() && part.end() <= whole.end());
}

void read_hosts(bool is_file, std::string_view text) {
  HostList list;
  try {
    is_file ? list.add_file_text(text, "input") : list.add_list(text, "input");
  } catch (const UsageError& error) {
    return require(is_printable(error.what()), "a refusal is one printable line");
  }
  for (const Host& host : list.hosts()) {
    require(!host.name.empty() && host.name[0] != '-' && is_printable(host.name) &&
                host.slots >= no_room,
            "a host name is safe to give to ssh");
  }
  for (const std::string& notice : list.notices()) require(is_printable(notice), "so is a notice");
}

}  // namespace

void segment(std::string_view input) {
  require(lies_within(wire::segment::records(input), input), "records lie within their segment");
  for (const std::string_view key : {"", "a", "key"}) {
    require(lies_within(wire::segment::find(input, key).value_or(""), input),
            "a value lies within its segment");
  }

  std::map<std::string_view, std::string_view> model;
  std::string_view rest = input;
  while (const auto record = wire::fast::take_record(rest)) model[record->key] = record->value;
  const std::string built = wire::segment::build({&input, 1});
  for (const auto& [key, last] : model) {
    require(wire::segment::find(built, key) == last, "a segment holds each key's last value");
  }
}

void mapping(std::string_view input) {
  for (const int size : {1, 7, 300}) {
    const auto nodes = wire::parse_mapping(input, size);
    require(!nodes || (std::ssize(*nodes) == size &&
                       *std::min_element(nodes->begin(), nodes->end()) >= 0),
            "a mapping places every rank");
  }
}

void value(std::string_view input) {
  namespace value = wire::value;
  if (const auto head = value::parse_head(input)) {
    require(head->size <= value::max_size, "a head states a size within the limit");
    std::vector<char> room(std::min<std::size_t>(head->size, 4096));
    std::span<char> missing(room);
    value::decode(head->text, missing);
  }
  const value::FlatKey key({value::Space::rank, max_ranks - 1, input});
  require(key.text().size() <= value::min_key_limit && is_printable(key.text()),
          "any key fits any server");

  const std::size_t limit = value::min_value_limit + input.size() % 5;
  const std::vector<std::string> pieces = value::encode(input, 1, 0, limit);
  const auto head = value::parse_head(pieces.at(0));
  require(head && head->size == input.size(), "a head states the value's size");
  std::string decoded(input.size(), '\0');
  std::span<char> missing(decoded);
  for (const std::string& piece : pieces) {
    require(piece.size() <= limit, "no piece passes the limit");
    value::decode(&piece == pieces.data() ? head->text : piece, missing);
  }
  require(missing.empty() && decoded == input, "any value survives the encoding");
}

void hosts(std::string_view input) {
  read_hosts(false, input);
  read_hosts(true, input);
  try {
    for (const auto& [host, line] : parse_rank_file(input, "input", Unit::core).hosts) {
      require(host[0] != '-' && is_printable(host), "a rank's host is safe to give to ssh");
    }
  } catch (const UsageError& error) {
    require(is_printable(error.what()), "a refusal is one printable line");
  }
  split_shell_words(input);
  require(split_shell_words(shell_quote(input)) == std::vector{std::string(input)},
          "a quoted word reads back");
  const auto counts = parse_slurm_counts(input, 4);
  require(!counts || counts->size() == 4, "Slurm's counts cover the nodes");
}

void elf(std::string_view input) {
  const Descriptor file(check(memfd_create("elf", MFD_CLOEXEC), "create a file"));
  require(write_all(file.get(), input) == 0, "the input is written");
  const auto program = mpi::ElfFile::open(concat("/proc/self/fd/", file.get()));
  if (!program) return;
  const bool holds = input.find("PMIx_") != std::string_view::npos;
  require(holds || !program->names_symbol("PMIx_"), "a symbol that is found is in the file");
  program->may_hold_constant("PMIx_");
}

}  // namespace upmi::fuzz
