# Relative paths let an installed tree be moved.
relative_path = [
  import('python').find_installation(),
  '-c',
  'import os, sys; print(os.path.relpath(sys.argv[2], sys.argv[1]), end="")',
]
bin_path = get_option('prefix') / get_option('bindir')
private_path = get_option('prefix') / server_private_dir

job_lib = static_library(
  'upmi-job',
  files('installation.cpp', 'placement.cpp', 'program_path.cpp', 'rank_set.cpp', 'report.cpp', 'spec.cpp', 'verdict.cpp'),
  cpp_args: [
    '-DUPMI_BIN_TO_PRIVATE="@0@"'.format(run_command(relative_path, bin_path, private_path, check: true).stdout()),
    '-DUPMI_PRIVATE_TO_BIN="@0@"'.format(run_command(relative_path, private_path, bin_path, check: true).stdout()),
  ],
  dependencies: base_dep,
  gnu_symbol_visibility: 'inlineshidden',
  pic: true,
)
job_dep = declare_dependency(link_with: job_lib, dependencies: base_dep)
