#include "server/mpi/offer.hpp"

#include "libupmi/base/text.hpp"
#include "server/mpi/needs.hpp"
#include "server/pmix/installation.hpp"

namespace upmi::mpi {
namespace {

std::optional<std::string> obstacle_to_pmix() {
  if (pmix::find_server_program()) return std::nullopt;
  return pmix::why_no_server_program();
}

PmiOffer offer_for(const std::vector<Program>& programs) {
  bool pmi = false;
  bool pmix = false;
  const Program* of_mpich = nullptr;
  const Program* of_pmix = nullptr;
  for (const Program& program : programs) {
    const Needs needs = needs_of(program);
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
void check_served(const Program& program, PmiOffer offer) {
  const Needs needs = needs_of(program);
  const char* lacking = nullptr;
  if (offer == PmiOffer::pmi && needs.pmix && !needs.pmi) lacking = "PMIx, which --pmi=pmi";
  if (offer == PmiOffer::pmix && needs.mpich) lacking = "PMI, which --pmi=pmix";
  if (lacking == nullptr) return;
  throw UsageError(concat(quote(program.argv.front()), " needs ", lacking,
                          " does not offer; leave out --pmi, or use --pmi=none for separate jobs"));
}

}  // namespace

PmiOffer choose_offer(const std::vector<Program>& programs, PmiOffer asked) {
  if (asked == PmiOffer::none) return asked;
  if (asked == PmiOffer::automatic) return offer_for(programs);
  if (const auto obstacle = asked == PmiOffer::pmi ? std::nullopt : obstacle_to_pmix()) {
    throw UsageError(concat("cannot offer PMIx: ", *obstacle));
  }
  for (const Program& program : programs) check_served(program, asked);
  return asked;
}

}  // namespace upmi::mpi
