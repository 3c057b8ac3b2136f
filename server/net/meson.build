net_lib = static_library(
  'upmi-net',
  files('interfaces.cpp', 'own_names.cpp', 'peer.cpp', 'ports.cpp'),
  dependencies: [job_dep, threads],
  gnu_symbol_visibility: 'inlineshidden',
)
net_dep = declare_dependency(link_with: net_lib, dependencies: [job_dep, threads])
