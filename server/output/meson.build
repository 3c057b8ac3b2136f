output_uses = [io_dep]
output_lib = static_library(
  'upmi-output',
  files('console.cpp', 'output_relay.cpp', 'pattern.cpp', 'tail.cpp', 'writer.cpp'),
  dependencies: output_uses,
  gnu_symbol_visibility: 'inlineshidden',
)
output_dep = declare_dependency(link_with: output_lib, dependencies: output_uses)
