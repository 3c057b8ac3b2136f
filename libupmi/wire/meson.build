wire_lib = static_library(
  'upmi-wire',
  files('fast.cpp', 'mapping.cpp', 'pmi1.cpp', 'pmi2.cpp', 'segment.cpp', 'value.cpp'),
  dependencies: base_dep,
  gnu_symbol_visibility: 'inlineshidden',
  pic: true,
)
wire_dep = declare_dependency(link_with: wire_lib, dependencies: base_dep)
