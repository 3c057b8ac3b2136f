#include <algorithm>
#include <utility>

#include "cli/own_options.hpp"
#include "cli/spellings/spellings.hpp"
#include "libupmi/base/text.hpp"
#include "server/hosts/rank_file.hpp"
#include "server/hosts/text_file.hpp"

namespace upmi::cli::spellings {
namespace {

using Way = CpuWishes::Way;

// Open MPI takes any case, and any unambiguous prefix. Returns the whole word, or "".
std::string_view complete(std::string_view typed, std::initializer_list<std::string_view> words) {
  const std::string start = lower_case(typed);
  const auto begins_so = [&](std::string_view word) { return word.starts_with(start); };
  if (const auto* exact = std::ranges::find(words, start); exact != words.end()) return *exact;
  return std::ranges::count_if(words, begins_so) == 1 ? *std::ranges::find_if(words, begins_so)
                                                      : "";
}

std::optional<Unit> find_unit(std::string_view typed) {
  constexpr std::pair<std::string_view, Unit> names[] = {
      {"hwthread", Unit::hwthread}, {"core", Unit::core},        {"l1cache", Unit::l1cache},
      {"l1dcache", Unit::l1cache},  {"l2cache", Unit::l2cache},  {"l2ucache", Unit::l2cache},
      {"l3cache", Unit::l3cache},   {"l3ucache", Unit::l3cache}, {"numanode", Unit::numa},
      {"package", Unit::package},   {"socket", Unit::package},   {"board", Unit::host},
      {"machine", Unit::host}};
  const std::string start = lower_case(typed);
  for (const auto& [name, unit] : names) {
    if (start.size() > 1 && name.starts_with(start)) return unit;
  }
  return std::nullopt;
}

int count_in(const Given& given, std::string_view text, int most) {
  const auto count = parse_number<int>(text);
  if (!count || *count < 1 || *count > most) {
    given.refuse(concat("a whole number from 1 to ", most, " in place of ", quote(text)));
  }
  return *count;
}

// Open MPI 4 separates qualifiers with commas, and other launchers with colons.
std::vector<std::string_view> qualifiers_in(std::string_view text) {
  std::vector<std::string_view> all;
  for (const std::string_view piece : split(text, ':')) {
    const bool has_own_commas = starts_with_any(lower_case(piece), {"file=", "pe-list="});
    for (const std::string_view each : has_own_commas ? std::vector{piece} : split(piece, ','))
      all.push_back(each);
  }
  return all;
}

void set_ranks_per_unit(Draft& draft, const Given& given, std::string_view& rest) {
  const int count = count_in(given, take_until(rest, ':'), max_ranks);
  const std::string_view name = rest.substr(0, rest.find_first_of(":,"));
  rest.remove_prefix(std::min(name.size() + 1, rest.size()));
  const auto unit = lower_case(name) == "node" ? Unit::host : find_unit(name);
  if (!unit) given.refuse("a pattern such as ppr:2:socket or ppr:8:node");
  Layout& layout = draft.spec().layout;
  const int earlier = std::max(layout.ranks_per_host, layout.ranks_per_unit);
  if (!draft.segment.is_common && earlier != 0 && (earlier != count || layout.unit != *unit)) {
    throw UsageError(concat(
        given.name, ' ', printable(given.value),
        " differs from an earlier program's, but holds for "
        "the whole job; with upmi start, give each program its own --hosts with slots instead"));
  }
  layout.unit = *unit;
  layout.within_slots |= unit != Unit::host;
  draft.request.ppn_is_a_limit = true;
  layout.ranks_per_host = unit == Unit::host ? count : 0;
  layout.ranks_per_unit = unit == Unit::host ? 0 : count;
  if (unit == Unit::host) return;
  draft.asked().spread = {.over = *unit, .ranks_each = count};
  draft.asked().implied_unit = unit;
}

// Removes the policy from the front of `rest`. Returns its full name, or "" for a unit or a list.
std::string_view set_policy(Draft& draft, const Given& given, std::string_view& rest) {
  const std::string_view typed = take_until(rest, ':');
  if (typed.empty()) return "";
  Asked& asked = draft.asked();
  Layout& layout = draft.spec().layout;
  asked.spread.reset();
  asked.implied_unit.reset();
  layout.map_by = MapBy::block;
  if (lower_case(typed).starts_with("pe-list=")) {
    cpu_list(draft, {given.name, typed.substr(typed.find('=') + 1)});
    return "";
  }
  const std::string_view policy =
      complete(typed, {"block", "slot", "node", "ppr", "seq", "rankfile"});
  const std::optional<Unit> unit = policy.empty() ? find_unit(typed) : std::nullopt;
  if (policy.empty() && !unit) {
    given.refuse("block, node, a unit such as core, numa or package, ppr:N:UNIT, seq or rankfile");
  }
  if (policy == "block" || policy == "slot") draft.request.fills_each_host = true;
  if (policy == "node") layout.map_by = MapBy::node;
  if (policy == "ppr") set_ranks_per_unit(draft, given, rest);
  if (policy == "seq") draft.request.sequential = true;
  if (unit && unit != Unit::host) {
    asked.spread = {*unit};
    asked.implied_unit = unit;
    asked.counts_hwthreads |= unit == Unit::hwthread;
    if (layout.ranks_per_unit == 0) layout.unit = *unit;
  }
  return policy;
}

void set_qualifier(Draft& draft, const Given& given, std::string_view value,
                   std::string_view policy) {
  Asked& asked = draft.asked();
  Layout& layout = draft.spec().layout;
  if (asked.spread && parse_number<int>(value)) {
    asked.spread->width = count_in(given, value, most_cpus);
    return;
  }
  const std::string_view word = complete(
      take_until(value, '='), {"pe", "span", "oversubscribe", "nooversubscribe", "nolocal",
                               "hwtcpus", "corecpus", "inherit", "noinherit", "file", "ordered"});
  if (word == "pe") {
    draft.set_cpus(count_in(given, value, most_cpus));
  } else if (word == "span") {
    layout.map_by = asked.spread ? MapBy::span : MapBy::node;
  } else if (word == "oversubscribe") {
    asked.may_share = true;
  } else if (word == "nooversubscribe") {
    layout.within_slots = true;
  } else if (word == "nolocal") {
    draft.request.avoids_this_host = true;
  } else if (word == "hwtcpus" || word == "corecpus") {
    asked.counts_hwthreads = word == "hwtcpus";
  } else if (word == "inherit" || word == "noinherit") {
    asked.inherited = word == "inherit";
  } else if (word == "ordered") {
    asked.one_each = true;
  } else if (word == "file" && policy == "rankfile" && !value.empty()) {
    draft.request.rank_file = value;
  } else if (word == "file" && policy == "seq" && !value.empty()) {
    draft.segment.hosts.push_back({std::string(given.name), std::string(value), true});
  } else {
    given.refuse("qualifiers such as PE=4, SPAN, HWTCPUS, NOLOCAL or OVERSUBSCRIBE");
  }
}

// Hydra's "0+2,1-3,4x2": a list for each local rank, which "x" repeats.
CpuWishes users_lists(const Given& given, std::string_view text) {
  CpuWishes wishes{.way = Way::list_by_local_rank};
  for (std::string_view entry : split(text, ',')) {
    std::string cpus(take_until(entry, 'x'));
    std::ranges::replace(cpus, '+', ',');
    const auto list = parse_cpu_list(cpus, std::nullopt);
    if (!list) given.refuse("lists of CPUs such as user:0+1,2-3");
    wishes.lists.insert(wishes.lists.end(), entry.empty() ? 1 : count_in(given, entry, most_cpus),
                        *list);
  }
  if (wishes.lists.empty()) given.refuse("lists of CPUs such as user:0+1,2-3");
  return wishes;
}

}  // namespace

void map_by(Draft& draft, const Given& given) {
  const std::string text = given.text();
  std::string_view rest = text;
  const std::string_view policy = set_policy(draft, given, rest);
  for (const std::string_view each : qualifiers_in(rest)) set_qualifier(draft, given, each, policy);
  if (policy == "rankfile" && draft.request.rank_file.empty())
    given.refuse("a file, as in rankfile:FILE=PATH");
  draft.asked().mapped = true;
}

void bind_to(Draft& draft, const Given& given) {
  Asked& asked = draft.asked_anew();
  if (std::exchange(draft.segment.inherits_cpus, false)) asked.cpus.reset();
  const std::string text = given.text();
  std::string_view rest = text;
  const std::string word = lower_case(take_until(rest, ':'));
  if (word == "user") {
    asked.bound = users_lists(given, rest);
    return;
  }
  if (const auto unit = find_unit(word)) {
    asked.bound = binding_to(*unit);
  } else if (word == "auto" || word == "none") {
    asked.bound = word == "auto" ? automatic_binding() : CpuWishes{};
  } else if (word == "rr") {
    asked.bound = binding_to(Unit::hwthread);
    asked.bound->spread.style = Spread::Style::by_number;
  } else if (word.starts_with("gpu")) {
    throw UsageError(concat(given.name, " cannot name GPUs; use --near-gpus or --gpus-per-rank"));
  } else if (!word.empty() && word != "cpu-list") {
    given.refuse("auto, hwthread, core, l2cache, l3cache, numa, package or none");
  }
  for (const std::string_view each : qualifiers_in(rest)) {
    const std::string_view qualifier =
        complete(each, {"overload-allowed", "no-overload", "if-supported", "ordered", "report"});
    if (parse_number<int>(each) && asked.bound && asked.bound->way == Way::units) {
      asked.bound->count = count_in(given, each, most_cpus);
    } else if (qualifier.empty()) {
      given.refuse("a count, overload-allowed or if-supported after its colon");
    }
    if (qualifier == "no-overload" && asked.bound && asked.bound->unit <= Unit::core) {
      asked.bound->when_full = CpuWishes::WhenFull::refuse;
    }
    asked.may_share |= qualifier == "overload-allowed";
    asked.if_supported |= qualifier == "if-supported";
    asked.one_each |= qualifier == "ordered";
    draft.spec().report_bindings |= qualifier == "report";
  }
}

void rank_by(Draft& draft, const Given& given) {
  std::string_view rest = given.value;
  const std::string_view typed = take_until(rest, ':');
  const std::string_view order = complete(typed, {"slot", "node", "fill", "span"});
  std::optional<Unit> unit;
  if (order.empty()) unit = find_unit(typed);
  const std::string_view qualifier = complete(rest, {"span", "fill"});
  if ((order.empty() && !unit) || (!rest.empty() && (qualifier.empty() || !unit))) {
    given.refuse("slot, node, fill, span, or a unit such as core or package");
  }
  const bool spans = order == "span" || qualifier == "span";
  draft.spec().layout.rank_by = spans ? MapBy::span : order == "node" ? MapBy::node : MapBy::block;
  draft.asked().rank_by = unit;
  if (order == "fill" || qualifier == "fill") draft.asked().rank_by = Unit::hwthread;
  draft.span_unit = spans ? unit : std::nullopt;
}

void cpu_list(Draft& draft, const Given& given) {
  draft.asked_anew().within = parse_cpu_list(given.value, Unit::core);
  if (!draft.asked().within) given.refuse("a list of cores such as 0-3,8");
}

void settle_ranking(Draft& draft) {
  Layout& layout = draft.spec().layout;
  if (layout.rank_by != MapBy::span) return;
  const Unit unit = draft.span_unit.value_or(layout.unit);
  if (unit != layout.unit && (layout.ranks_per_unit > 0 || layout.map_by == MapBy::span)) {
    throw UsageError("--rank-by spans another unit than --map-by counts; give both the same");
  }
  layout.unit = unit;
  draft.asked().rank_by = unit;
}

}  // namespace upmi::cli::spellings
