test(
  'cli',
  executable(
    'test-cli',
    files('command_line.cpp', 'hosts.cpp'),
    dependencies: [catch_dep, cli_dep],
    override_options: unoptimised,
    build_by_default: false,
  ),
)
