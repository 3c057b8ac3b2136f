// Lets Open MPI 5 start while a client has libpmix initialised.
//
// Open MPI 5's MPI_Init calls PMIx_Init only if PMIx_Initialized() is false. Otherwise it never
// learns its own rank, and fails. So Open MPI must hear "no", and any other caller the truth:
//
// - An Open MPI that is loaded later binds to this plugin's own PMIx_Initialized, because libupmi
//   loads the plugin with RTLD_GLOBAL. If the program had libpmix first, libpmix's definition
//   would win, so its entry in libpmix's symbol table is pointed at ours.
// - An Open MPI that is already loaded has bound to libpmix's, so its relocations are rewritten.
#pragma once

namespace upmi::plugins::pmix {

// Does the rewriting. Call it before PMIx_Init, from one thread at a time.
void redirect_open_mpi();

}  // namespace upmi::plugins::pmix
