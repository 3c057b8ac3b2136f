test(
  'engine',
  executable(
    'test-engine',
    files(
      'dynamic_test.cpp',
      'embed_test.cpp',
      'ending_test.cpp',
      'host_ending_test.cpp',
      'parts_test.cpp',
      'sessions_test.cpp',
      'signals_test.cpp',
      'silence_test.cpp',
      'ulfm_test.cpp',
      'verdict_test.cpp',
      'stack_query_test.cpp',
    ),
    dependencies: [catch_dep, engine_dep, libupmi_server_dep],
    override_options: unoptimised,
    build_by_default: false,
  ),
)

# The exported functions again, with the debug information that abidiff reads.
described_server = shared_library(
  'upmi-server-described',
  server_api_source,
  cpp_args: '-g',
  dependencies: embed_dep,
  link_args: server_link_args,
  gnu_symbol_visibility: 'inlineshidden',
  build_by_default: false,
)
test(
  'abi-upmi-server',
  find_program('../abi/check'),
  args: [files('../abi/upmi-server.abi'), described_server, meson.project_source_root() / 'server/embed/include/upmi'],
  suite: 'plain',
)
