#include "server/mpi/offer.hpp"

#include "libupmi/base/text.hpp"
#include "server/mpi/needs.hpp"
#include "server/mpi/search.hpp"
#include "server/pmix/installation.hpp"
#include "server/process/installation.hpp"

namespace upmi::mpi {
namespace {

std::optional<std::string> obstacle_to_pmix() {
  if (pmix::find_server_program()) return std::nullopt;
  return pmix::why_no_server_program();
}

// Returns what it needs.
Needs provide_for(Program& program) {
  Needs needs = needs_of(program);
  program.is_launcher = needs.launcher;
  program.wants_terminal = !needs.plain_output;
  if (!needs.drop_in) return needs;
  const auto drop_in = process::find_private_file("compat/libpmi.so.0", "libupmi");
  if (!drop_in) {
    throw UsageError(
        concat(quote(program.argv.front()),
               " needs the drop-in libpmi.so.0, which is missing; install upmi again"));
  }
  const auto put_first = [&](const char* name, std::string_view path) {
    const std::string_view others = variable_for(program, name).value_or("");
    program.environment.push_back(concat(name, '=', path, others.empty() ? "" : ":", others));
  };
  put_first("LD_LIBRARY_PATH", drop_in->substr(0, drop_in->rfind('/')));
  // A run path of the old kind comes before that.
  if (needs_of(program).drop_in) put_first("LD_PRELOAD", *drop_in);
  return needs;
}

PmiOffer offer_for(std::vector<Program>& programs) {
  bool pmi = false;
  bool pmix = false;
  const Program* of_mpich = nullptr;
  const Program* of_pmix = nullptr;
  for (Program& program : programs) {
    const Needs needs = provide_for(program);
    if (needs.mpich && !needs.pmix) of_mpich = &program;
    if (needs.pmix && !needs.pmi) of_pmix = &program;
    if (of_mpich != nullptr && of_pmix != nullptr) {
      throw UsageError(concat(quote(of_mpich->argv.front()), " speaks PMI and ",
                              quote(of_pmix->argv.front()),
                              " PMIx, so each would wait for the other; build both with one MPI"));
    }
    pmi |= needs.pmi || !needs.pmix;
    if (needs.pmi && !needs.pmix) continue;
    const auto obstacle = obstacle_to_pmix();
    if (obstacle && needs.pmix) {
      throw UsageError(concat(quote(program.argv.front()), " needs PMIx, but ", *obstacle));
    }
    pmix |= !obstacle;
  }
  if (!pmix) return PmiOffer::pmi;
  return pmi ? PmiOffer::both : PmiOffer::pmix;
}

// An MPI library that misses its interface says nothing, and runs each rank as a job of its own.
void check_served(Program& program, PmiOffer offer) {
  const Needs needs = provide_for(program);
  if (offer != PmiOffer::pmi) program.is_launcher = false;  // The user wants it to have PMIx.
  const char* lacking = nullptr;
  if (offer == PmiOffer::pmi && needs.pmix && !needs.pmi) lacking = "PMIx, which --pmi=pmi";
  if (offer == PmiOffer::pmix && needs.mpich) lacking = "PMI, which --pmi=pmix";
  if (lacking == nullptr) return;
  throw UsageError(concat(quote(program.argv.front()), " needs ", lacking,
                          " does not offer; leave out --pmi, or use --pmi=none for separate jobs"));
}

}  // namespace

PmiOffer choose_offer(std::vector<Program>& programs, PmiOffer asked) {
  if (asked == PmiOffer::none) {
    for (Program& program : programs) program.wants_terminal = !needs_of(program).plain_output;
    return asked;
  }
  if (asked == PmiOffer::automatic) return offer_for(programs);
  if (const auto obstacle = asked == PmiOffer::pmi ? std::nullopt : obstacle_to_pmix()) {
    throw UsageError(concat("cannot offer PMIx: ", *obstacle));
  }
  for (Program& program : programs) check_served(program, asked);
  return asked;
}

}  // namespace upmi::mpi
