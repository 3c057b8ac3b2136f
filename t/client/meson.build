# The toy plugin, whole and with each defect that the loader must name.
toy_plugins = []
foreach name, define : {
  'toy': 'WHOLE',
  'future': 'WRONG_VERSION',
  'partial': 'MISSING_ENTRY',
  'tableless': 'MISSING_TABLE',
}
  toy_plugins += shared_module(
    'upmi-' + name,
    'toy_plugin.c',
    name_prefix: '',
    c_args: ['-g', '-D' + define],
    include_directories: public_headers,
    build_by_default: false,
  )
endforeach

client_tests = executable(
  'client',
  files('api_test.cpp', 'formats_test.cpp', 'simple_test.cpp', 'request_test.cpp'),
  cpp_args: '-DTOY_PLUGINS="@0@"'.format(meson.current_build_dir()),
  dependencies: [catch_dep, libupmi_static_dep],
  override_options: unoptimised,
  build_by_default: false,
)
test('client', client_tests, depends: toy_plugins, suite: 'threads', timeout: 300)

# The exported functions again, with the debug information that abidiff reads.
described_libupmi = shared_library(
  'upmi-described',
  libupmi_api_source,
  cpp_args: '-g',
  include_directories: top,
  dependencies: libupmi_static_dep,
  # In a unity build, the archive's own copy comes along with everything else.
  link_args: [libupmi_exports, '-Wl,--allow-multiple-definition'],
  gnu_symbol_visibility: 'inlineshidden',
  build_by_default: false,
)
foreach name, library : {'libupmi': described_libupmi, 'plugin': toy_plugins[0]}
  test(
    'abi-' + name,
    find_program('../abi/check'),
    args: [files('../abi' / name + '.abi'), library, meson.project_source_root() / 'libupmi/include/upmi'],
    suite: 'plain',
  )
endforeach
