mpi_uses = [hosts_dep, net_dep, process_dep, pmix_dep]
mpi_lib = static_library(
  'upmi-mpi',
  files('elf.cpp', 'needs.cpp', 'offer.cpp', 'parameter_files.cpp', 'search.cpp', 'segments.cpp', 'torch.cpp', 'ulfm.cpp', 'user_settings.cpp', 'variables.cpp'),
  dependencies: mpi_uses,
  gnu_symbol_visibility: 'inlineshidden',
)
mpi_dep = declare_dependency(link_with: mpi_lib, dependencies: mpi_uses)
