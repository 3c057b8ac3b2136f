fuzz_targets = static_library(
  'fuzz-targets',
  files('formats.cpp', 'pmix.cpp', 'requests.cpp', 'tree.cpp'),
  dependencies: [bootstrap_dep, engine_dep, hosts_dep, mpi_dep],
  build_by_default: false,
)
fuzz_dep = declare_dependency(link_with: fuzz_targets, dependencies: base_dep)

test(
  'fuzz-corpus',
  executable('replay', 'replay.cpp', dependencies: fuzz_dep, build_by_default: false),
  args: meson.current_source_dir() / 'corpus',
  timeout: 120,
)

# Only clang links this; `run` configures a build for it.
executable(
  'fuzz',
  'libfuzzer.cpp',
  dependencies: fuzz_dep,
  link_args: '-fsanitize=fuzzer',
  build_by_default: false,
)
