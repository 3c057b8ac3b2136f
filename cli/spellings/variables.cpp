// The variables with which Hydra and Intel's launcher are asked for binding.
#include <algorithm>

#include "cli/own_options.hpp"
#include "cli/spellings/parameters.hpp"
#include "cli/spellings/spellings.hpp"
#include "libupmi/base/text.hpp"
#include "server/hosts/rank_file.hpp"
#include "server/mpi/search.hpp"

namespace upmi::cli::spellings {
namespace {

using Way = CpuWishes::Way;

// The value is empty if the variable is not set.
Given variable(const Program& program, const char* name) {
  return {name, mpi::variable_for(program, name).value_or("")};
}

// "[f,f0]": a hexadecimal mask for each local rank.
CpuWishes intel_masks(const Given& given) {
  CpuWishes wishes{.way = Way::lists_in_turn};
  for (std::string_view mask : split(given.value.substr(1, given.value.size() - 2), ',')) {
    mask = trim(mask);
    if (starts_with_any(mask, {"0x", "0X"})) mask.remove_prefix(2);
    CpuList& list = wishes.lists.emplace_back();
    for (int digit = 0; digit < std::ssize(mask); ++digit) {
      const char* letter = &mask[mask.size() - 1 - digit];
      unsigned bits = 0;
      if (std::from_chars(letter, letter + 1, bits, 16).ec != std::errc{})
        given.refuse("hexadecimal masks");
      for (int bit = 0; bit < 4; ++bit) {
        if ((bits >> bit & 1) != 0) list.ranges.push_back({4 * digit + bit, 4 * digit + bit});
      }
    }
  }
  return wishes;
}

CpuWishes intel_processors(const Given& given) {
  if (given.value == "all") return binding_to(Unit::hwthread);
  if (given.value == "allcores") return binding_to(Unit::core);
  if (given.value == "allsocks") return binding_to(Unit::package);
  const auto listed = parse_cpu_list(given.value, std::nullopt);
  if (!listed) given.refuse("a list of CPUs such as 0,2,4-7");
  CpuWishes wishes{.way = Way::lists_in_turn};
  for (const CpuRange& range : listed->ranges) {
    if (range.last >= most_cpus || std::ssize(wishes.lists) >= most_cpus)
      given.refuse("CPUs that a host can have");
    for (int cpu = range.first; cpu <= range.last; ++cpu) wishes.lists.push_back({{{cpu, cpu}}});
  }
  return wishes;
}

void set_intel_order(CpuWishes& wishes, const Given& order) {
  if (order.value == "compact") return;
  const bool spaced = order.value == "spread" || order.value == "scatter";
  if (!spaced && !order.value.empty())
    order.choice({"bunch", "compact", "range", "scatter", "spread"});
  wishes.spread = {.over = Unit::package,
                   .style = spaced ? Spread::Style::spaced : Spread::Style::bunched};
  if (order.value == "scatter") wishes.rank_by = Unit::package;
}

CpuWishes intel_domains(const Given& given, const Program& program) {
  if (given.value.starts_with('[') && given.value.ends_with(']')) return intel_masks(given);
  constexpr std::pair<std::string_view, Unit> shapes[] = {
      {"core", Unit::core},      {"socket", Unit::package}, {"sock", Unit::package},
      {"numa", Unit::numa},      {"node", Unit::host},      {"cache1", Unit::l1cache},
      {"cache2", Unit::l2cache}, {"cache3", Unit::l3cache}, {"cache", Unit::l3cache}};
  std::string_view layout = given.value;
  std::string_view size = take_until(layout, ':');
  std::string_view threads = variable(program, "OMP_NUM_THREADS").value;
  if (size == "omp") size = threads.empty() ? "auto" : take_until(threads, ',');
  if (size == "auto") return {.way = Way::equal_shares};

  const auto* shape = std::ranges::find(shapes, size, &std::pair<std::string_view, Unit>::first);
  const int count = parse_number<int>(size).value_or(0);
  if (shape == std::end(shapes) && (count < 1 || count > most_cpus)) {
    given.refuse("core, socket, numa, node, cache3, omp, auto, a number or masks");
  }
  CpuWishes wishes = count > 0 ? binding_to(Unit::hwthread, count) : binding_to(shape->second);
  set_intel_order(wishes, layout == "scatter" ? Given{given.name, layout}
                                              : variable(program, "I_MPI_PIN_ORDER"));
  return wishes;
}

std::optional<CpuWishes> intel_binding(const Program& program) {
  const Given pin = variable(program, "I_MPI_PIN");
  const Given domain = variable(program, "I_MPI_PIN_DOMAIN");
  const Given processors = variable(program, "I_MPI_PIN_PROCESSOR_LIST");
  if (!is_on(pin.value) || (pin.value.empty() && domain.value.empty() && processors.value.empty()))
    return std::nullopt;
  if (const Given excluded = variable(program, "I_MPI_PIN_PROCESSOR_EXCLUDE_LIST");
      !excluded.value.empty()) {
    throw UsageError(concat(excluded.name, " is not served; start upmi under taskset instead"));
  }
  if (!domain.value.empty()) return intel_domains(domain, program);
  return processors.value.empty() ? CpuWishes{.way = Way::equal_shares}
                                  : intel_processors(processors);
}

// If `change` is refused, undoes what it had done, and adds a notice.
template <class Change>
void try_to(Draft& draft, const Change& change) {
  const Segment segment = draft.segment;
  const Layout layout = draft.spec().layout;
  try {
    change();
  } catch (const UsageError& error) {
    draft.segment = segment;
    draft.spec().layout = layout;
    const std::string notice = concat("ignoring a variable: ", error.what());
    std::vector<std::string>& notices = draft.request.notices;
    if (std::ranges::count(notices, notice) == 0) notices.push_back(notice);
  }
}

}  // namespace

// Intel's "-binding pin=1;domain=socket" becomes the variables that it stands for.
void set_intel_binding(Draft& draft, const Given& given) {
  draft.common_environment.emplace_back("I_MPI_PIN=1");
  for (std::string_view value : split(given.value, ';')) {
    const std::string_view name = trim(take_until(value, '='));
    const char* suffix = name == "domain" ? "_DOMAIN" : name == "order" ? "_ORDER" : "";
    if (name != "pin" && *suffix == '\0') given.refuse("pin=, domain= or order=");
    draft.common_environment.push_back(concat("I_MPI_PIN", suffix, '=', value));
  }
}

void apply_variables(Draft& draft, const Program& program, bool has_binding, bool has_mapping) {
  const Given binding = variable(program, "HYDRA_BINDING");
  const Given mapping = variable(program, "HYDRA_MAPPING");
  if (!has_binding && !binding.value.empty()) try_to(draft, [&] { bind_to(draft, binding); });
  if (!has_mapping && !mapping.value.empty()) try_to(draft, [&] { map_by(draft, mapping); });
  if (has_binding) return;
  if (!draft.asked().asks_for_binding() && !draft.asked().implied_unit) {
    try_to(draft, [&] { draft.asked().bound = intel_binding(program); });
  }
  draft.asked().if_supported = true;
}

}  // namespace upmi::cli::spellings
