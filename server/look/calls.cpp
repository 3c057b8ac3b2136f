#include "server/look/calls.hpp"

#include <algorithm>
#include <cctype>
#include <span>

#include "libupmi/base/text.hpp"
#include "server/look/torch_frames.hpp"

namespace upmi::look {
namespace {

// Other libraries have names that begin with "libmpi" too. Open MPI 6 has only its bindings in
// libmpi, and all the rest in libopen_mpi.
bool is_mpi_library(const StackFrame& frame) {
  return starts_with_any(
      file_name(frame),
      {"libmpi.", "libmpich", "libmpifort", "libmpicxx", "libpmpi.", "libmpi_mpifh",
       "libmpi_usempi", "libmpi_cxx", "libmpi_abi", "libmpi_cray", "libmpi_gnu", "libmpi_intel",
       "libmpi_nvidia", "libmpi_aocc", "libmpi_amd", "libmpi_ibm", "libmpi_mt.", "libopen_mpi."});
}

bool strip_prefix(std::string_view& text, std::initializer_list<std::string_view> prefixes) {
  const auto* found =
      std::ranges::find_if(prefixes, [&](auto each) { return text.starts_with(each); });
  if (found != prefixes.end()) text.remove_prefix(found->size());
  return found != prefixes.end();
}

// As the standard spells it, from any of the names that a library has for it or for its Fortran
// binding. A function that ends in a jump leaves no frame, so the names of some inner ones count
// too. A program may have a function MPI_Something of its own, but none with PMPI_.
std::string mpi_name(const StackFrame& frame) {
  std::string_view name = frame.function;
  const bool is_binding = name.starts_with("ompi_") && name.ends_with("_f");
  const bool is_mpi = strip_prefix(name, {"PMPI_"}) ||
                      (is_mpi_library(frame) &&
                       (strip_prefix(name, {"MPI_", "pmpi_", "mpi_", "ompi_mpi_", "internal_"}) ||
                        (is_binding && strip_prefix(name, {"ompi_"}))));
  while (name.ends_with('_')) name.remove_suffix(1);
  for (const std::string_view suffix : {"_f08ts", "_f08", "_f"}) {
    if (name.ends_with(suffix)) name.remove_suffix(suffix.size());
  }
  if (!is_mpi || name.empty()) return {};
  std::string spelled = concat("MPI_", static_cast<char>(std::toupper(name[0])));
  for (const unsigned char letter : name.substr(1))
    spelled += static_cast<char>(std::tolower(letter));
  return spelled;
}

Call::Kind kind_of(std::string_view name) {
  if (name == "MPI_Finalize" || name == "MPI_Session_finalize") return Call::Kind::finalize;
  if (name == "MPI_Init" || name == "MPI_Init_thread" || name == "MPI_Session_init") {
    return Call::Kind::init;
  }
  const bool reaches_out =
      starts_with_any(name, {"MPI_Comm_accept", "MPI_Comm_connect", "MPI_Comm_join",
                             "MPI_Comm_spawn", "MPI_Lookup_name", "MPI_Abort"});
  const bool is_local =
      starts_with_any(name,
                      {"MPI_Reduce_local", "MPI_Pack", "MPI_Unpack", "MPI_Type_", "MPI_Group_",
                       "MPI_Alloc_mem", "MPI_Free_mem", "MPI_Dims_", "MPI_Test", "MPI_Start"}) ||
      (name.starts_with("MPI_I") && !name.starts_with("MPI_Intercomm"));
  return reaches_out || is_local || name.empty() ? Call::Kind::open_ended : Call::Kind::with_peers;
}

// A function of upmi.hpp, and not just one that takes its types.
bool wraps_libupmi(const StackFrame& frame) {
  const std::string_view name = frame.function;
  return contains_any(name.substr(0, name.find_first_of("<(")), {"upmi::v"});
}

bool is_pmi_function(const StackFrame& frame) {
  return starts_with_any(frame.function, {"upmi_", "PMI_", "PMI2_", "PMIx_"}) &&
         !contains_any(frame.function, {"(", "::"});
}

}  // namespace

std::string_view file_name(const StackFrame& frame) {
  return std::string_view(frame.module).substr(frame.module.rfind('/') + 1);
}

std::string plain_name(const StackFrame& frame) {
  std::string_view name = frame.function;
  name.remove_prefix(std::min(name.find_first_not_of('_'), name.size()));
  strip_prefix(name, {"GI___libc_", "GI___", "GI_", "libc_", "IO_new_", "IO_"});
  return std::string(name.empty() ? file_name(frame) : name);
}

bool is_gpu_driver(const StackFrame& frame) {
  return starts_with_any(file_name(frame), {"libcuda.", "libcudart.", "libnccl.", "librccl.",
                                            "libhsa-runtime", "libamdhip", "libze_"});
}

bool is_system(const StackFrame& frame) {
  return starts_with_any(
      file_name(frame),
      {"[vdso]", "ld-", "libc.", "libc-", "libpthread", "librt.", "librt-", "libdl.", "libm.",
       "libm-", "libstdc++", "libc++", "libgcc_s", "libgfortran", "libasan", "libtsan"});
}

bool is_runtime(const StackFrame& frame) {
  const std::string_view name = file_name(frame);
  if (frame.in_program) return false;
  const bool pool = starts_with_any(
      name, {"libgomp", "libomp", "libiomp5", "libopenblas", "libscipy_openblas", "libmkl_"});
  const bool under_mpi = starts_with_any(
      name, {"libopen-pal", "libopen-rte", "mca_",     "libmca_",      "pmix_mca_", "libpmix",
             "libpmi.",     "libpmi2.",    "libupmi",  "libevent",     "libucs",    "libucp",
             "libuct",      "libucm",      "libucc",   "libfabric",    "libpsm",    "libibverbs",
             "librdmacm",   "libmlx",      "libhcoll", "libcxi",       "libefa",    "hmca_",
             "libocoms",    "libmxm",      "libxpmem", "libsharp",     "libpami",   "libhwloc",
             "libnuma",     "libportals",  "libugni",  "liblustreapi", "libnl-"});
  const bool provider = name.ends_with("-fi.so");
  return is_system(frame) || pool || under_mpi || provider || is_mpi_library(frame) ||
         is_gpu_driver(frame);
}

bool is_python(const StackFrame& frame) {
  const std::string_view name = file_name(frame);
  return starts_with_any(name, {"python2", "python3", "libpython", "MPI."}) || name == "python";
}

bool gloo_awaits_peer(const std::vector<ThreadSample>& threads) {
  return std::ranges::any_of(threads, [](const ThreadSample& thread) {
    return torch_role(thread.stack) == TorchRole::awaits_peer;
  });
}

Call read_call(const Stack& stack, bool gloo_awaits_peer) {
  const std::span entries(stack.entries);
  const auto frame = [&](std::size_t index) -> const StackFrame& { return entries[index].frame; };
  // Inner frames flicker, so only the outermost of MPI or PMI counts.
  std::size_t caller = entries.size();
  while (caller > 0 && !is_mpi_library(frame(caller - 1)) && mpi_name(frame(caller - 1)).empty() &&
         !is_pmi_function(frame(caller - 1))) {
    --caller;
  }
  const auto is_programs = [](const Stack::Entry& entry) { return !is_runtime(entry.frame); };

  if (caller == 0 || caller == entries.size() || !is_programs(entries[caller])) {
    if (const auto torch = read_torch_call(stack, gloo_awaits_peer)) {
      return {torch->uses_store ? Call::Kind::torch_store : Call::Kind::torch,
              std::string(torch->name), torch->caller};
    }
    Call call{.caller = static_cast<std::size_t>(std::ranges::find_if(entries, is_programs) -
                                                 entries.begin())};
    if (call.caller > 0 && call.caller < entries.size())
      call.name = plain_name(frame(call.caller - 1));
    return call;
  }

  const StackFrame& called = frame(caller - 1);
  if (is_pmi_function(called)) {
    while (caller + 1 < entries.size() && wraps_libupmi(frame(caller))) ++caller;
    return {Call::Kind::pmi, called.function, caller};
  }
  Call call{.caller = caller};
  for (std::size_t index = caller; index-- > 0;) {
    const StackFrame& inner = frame(index);
    if (call.name.empty()) call.name = mpi_name(inner);
    const bool calls_back = inner.module != called.module && !is_runtime(inner);
    call.works_inside |= calls_back || is_gpu_driver(inner);
  }
  call.kind = kind_of(call.name);
  if (call.name.empty()) call.name = "an MPI call";
  return call;
}

}  // namespace upmi::look
