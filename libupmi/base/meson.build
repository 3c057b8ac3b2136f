base_lib = static_library(
  'upmi-base',
  files(
    'errors.cpp',
    'failure.cpp',
    'launch.cpp',
    'processes.cpp',
    'sockets.cpp',
    'system.cpp',
    'text.cpp',
    'waiting.cpp',
  ),
  include_directories: [top, public_headers],
  gnu_symbol_visibility: 'inlineshidden',
  pic: true,
)
base_dep = declare_dependency(
  link_with: base_lib,
  include_directories: [top, public_headers],
  dependencies: threads,
)
