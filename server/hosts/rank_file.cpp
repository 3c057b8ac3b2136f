#include "server/hosts/rank_file.hpp"

#include <map>

#include "libupmi/base/text.hpp"
#include "server/hosts/names.hpp"
#include "server/hosts/text_file.hpp"
#include "server/job/errors.hpp"
#include "server/job/placement.hpp"

namespace upmi {
namespace {

std::optional<int> parse_index(std::string_view text) {
  const auto number = parse_number<int>(trim(text));
  return number.value_or(-1) >= 0 && number != CpuRange::to_the_end ? number : std::nullopt;
}

struct RankLine {
  int rank = 0;
  RankHost host;
  CpuList cpus;
};

RankLine parse_rank_line(const std::string_view line, std::optional<Unit> unit) {
  const auto refuse = [&] {
    return UsageError(
        concat("cannot understand ", quote(line, 80), "; write it like \"rank 0=HOST slot=0-3\""));
  };
  if (lower_case(line.substr(0, 4)) != "rank") throw refuse();
  std::string_view rest = line.substr(4);
  const auto rank = parse_index(take_until(rest, '='));
  rest = trim(rest);
  const std::string_view host = rest.substr(0, rest.find_first_of(" \t"));
  rest = trim(rest.substr(host.size()));
  if (!rank || *rank >= max_ranks || host.empty()) throw refuse();
  if (!relative_host_index(host) && expand_host_pattern(host).size() != 1) throw refuse();
  if (rest.empty()) return {*rank, {std::string(host)}, {}};

  const std::string key = lower_case(trim(take_until(rest, '=')));
  const auto cpus = parse_cpu_list(rest, unit);
  if ((key != "slot" && key != "slots") || !cpus) throw refuse();
  return {*rank, {std::string(host)}, *cpus};
}

}  // namespace

std::optional<CpuList> parse_cpu_list(std::string_view text, std::optional<Unit> unit) {
  CpuList list{{}, unit};
  for (const std::string_view part : split(text, ';')) {
    CpuRange range;
    for (std::string_view piece : split(part, ',')) {
      if (piece.find(':') != std::string_view::npos) {
        range.package = parse_index(take_until(piece, ':'));
        if (!range.package || !unit) return std::nullopt;
      }
      const bool is_all = trim(piece) == "*" && unit;
      const bool is_range = piece.find('-') != std::string_view::npos;
      const auto first = is_all ? 0 : parse_index(take_until(piece, '-'));
      const auto last = is_all ? CpuRange::to_the_end : is_range ? parse_index(piece) : first;
      if (!first || !last || *last < *first) return std::nullopt;
      list.ranges.push_back({*first, *last, range.package});
    }
  }
  return list.ranges.empty() ? std::nullopt : std::optional(list);
}

RankFile parse_rank_file(std::string_view text, std::string_view file_name,
                         std::optional<Unit> unit) {
  std::map<int, RankLine> lines;
  for_each_line(text, file_name, [&](std::string_view line, std::size_t number) {
    line = trim(take_until(line, '#'));
    if (line.empty()) return;
    RankLine parsed = parse_rank_line(line, unit);
    parsed.host.line = parsed.cpus.line = number;
    if (!lines.emplace(parsed.rank, parsed).second) {
      throw UsageError(concat("rank ", parsed.rank, " has a line already; remove one"));
    }
  });
  RankFile file;
  for (auto& [rank, line] : lines) {
    if (rank != std::ssize(file.hosts)) break;
    file.hosts.push_back(std::move(line.host));
    file.cpus.push_back(std::move(line.cpus));
  }
  if (lines.empty() || file.hosts.size() < lines.size()) {
    throw UsageError(concat(printable(file_name), ": rank ", file.hosts.size(),
                            " has no line; give one to every rank from 0 on"));
  }
  return file;
}

}  // namespace upmi
