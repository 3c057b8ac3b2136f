#include "server/mpi/ulfm.hpp"

#include "libupmi/base/text.hpp"
#include "server/mpi/elf.hpp"
#include "server/mpi/needs.hpp"
#include "server/process/proc.hpp"

namespace upmi::mpi {
namespace {

// Returns nullopt for an Open MPI with ULFM, and for a file that is no known MPI library.
std::optional<std::string_view> name_if_unfit(const std::string& path) {
  const auto library = ElfFile::open(path);
  if (!library) return std::nullopt;
  // MPICH has ULFM's functions too, but does not learn of a death through PMIx.
  if (is_mpich(path, *library)) {
    if (library->names_symbol("I_MPI_")) return "Intel MPI";
    return library->may_hold_constant("MVAPICH") ? "MVAPICH" : "MPICH";
  }
  if (!is_open_mpi(path, *library) || library->names_symbol("_Comm_revoke")) return std::nullopt;
  if (is_standard_abi(path)) return "MPI's standard ABI, which leaves ULFM out";
  return library->names_symbol("MPI_Session_init") ? "an Open MPI that was built without ULFM"
                                                   : "Open MPI 4 or older";
}

std::string refusal(std::string_view user, std::string_view library) {
  return concat("--with-ft needs Open MPI 5 with ULFM, but ", user, " uses ", library,
                "; use such an Open MPI, or --max-restarts to start the job again after a failure");
}

std::optional<std::string> refusal_of_file(std::string_view user, const std::string& path) {
  const auto name = name_if_unfit(path);
  if (!name) return std::nullopt;
  return refusal(user, concat(*name, " (", printable(path), ')'));
}

}  // namespace

void require_ulfm(const JobSpec& spec) {
  if (spec.pmi != PmiOffer::automatic && !offers_pmix(spec.pmi))
    throw UsageError("--with-ft needs PMIx, which this --pmi does not offer; leave out --pmi");
  for (const Program& program : spec.programs) {
    const std::string user = quote(program.argv.front());
    const Needs needs = needs_behind_wrapper(program);
    if (const auto text = refusal_of_file(user, needs.mpi)) throw UsageError(*text);
    // Its library is not found on this host.
    if (needs.mpich) throw UsageError(refusal(user, "MPICH"));
    if (const Needs own = needs_of(program); own.pmi && !own.pmix && !needs.pmix)
      throw UsageError(refusal(user, own.launcher ? "a launcher of its own" : "PMI, and not PMIx"));
  }
}

std::optional<std::string> refuse_ulfm_to_process(int pid, std::string_view user) {
  for (const std::string& path : process::mapped_files(pid)) {
    if (!path.substr(path.rfind('/') + 1).starts_with("libmpi")) continue;
    if (auto text = refusal_of_file(user, path)) return text;
  }
  return std::nullopt;
}

}  // namespace upmi::mpi
