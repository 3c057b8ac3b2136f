base_lib = static_library(
  'upmi-base',
  files('system.cpp', 'text.cpp'),
  include_directories: top,
  gnu_symbol_visibility: 'inlineshidden',
  pic: true,
)
base_dep = declare_dependency(link_with: base_lib, include_directories: top)
