# Relative paths let an installed tree be moved.
relative_path = [
  import('python').find_installation(),
  '-c',
  'import os, sys; print(os.path.relpath(sys.argv[2], sys.argv[1]), end="")',
]
bin_path = get_option('prefix') / get_option('bindir')
private_path = get_option('prefix') / server_private_dir

process_uses = [io_dep]
process_lib = static_library(
  'upmi-process',
  files(
    'affinity.cpp',
    'bounded.cpp',
    'capture.cpp',
    'child_limits.cpp',
    'children.cpp',
    'clone_pool.cpp',
    'cloner.cpp',
    'command.cpp',
    'descriptor_limit.cpp',
    'environment.cpp',
    'filters.cpp',
    'installation.cpp',
    'proc.cpp',
    'program_path.cpp',
    'signal_targets.cpp',
    'threads.cpp',
  ),
  cpp_args: [
    '-DUPMI_BIN_TO_PRIVATE="@0@"'.format(run_command(relative_path, bin_path, private_path, check: true).stdout()),
    '-DUPMI_PRIVATE_TO_BIN="@0@"'.format(run_command(relative_path, private_path, bin_path, check: true).stdout()),
  ],
  dependencies: process_uses,
  gnu_symbol_visibility: 'inlineshidden',
)
process_dep = declare_dependency(link_with: process_lib, dependencies: process_uses)
