// Lets Open MPI 5 start while a client has libpmix initialised.
//
// Its MPI_Init calls PMIx_Init only if PMIx_Initialized() is false. Otherwise it never learns its
// own rank, and fails. So this plugin defines a PMIx_Initialized that tells Open MPI "no", and any
// other caller the truth. libupmi loads the plugin with RTLD_GLOBAL, so an Open MPI that is loaded
// later binds to that definition.
#pragma once

namespace upmi::plugins::pmix {

// Gives the same definition to an Open MPI that is already loaded.
void redirect_loaded_open_mpi();

}  // namespace upmi::plugins::pmix
