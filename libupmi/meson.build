compat_dir = get_option('libdir') / 'upmi' / 'compat'

layout = configure_file(
  input: 'layout.hpp.in',
  output: 'layout.hpp',
  configuration: {
    'BUILD_ROOT': meson.global_build_root(),
    'BUILT_PLUGINS': built_plugin_dir,
    'INSTALLED_PLUGINS': get_option('prefix') / plugin_dir,
    'PLUGINS': plugin_dir,
    'HOMES': ':'.join([
      get_option('bindir'),
      get_option('libdir'),
      get_option('libexecdir') / 'upmi',
      compat_dir,
    ]),
  },
)

system_deps = [threads, dependency('dl')]

# The archive holds everything, so that it can be installed by itself.
libupmi_static = static_library(
  'upmi',
  files(
    'api.cpp',
    'client/abort.cpp',
    'client/backend.cpp',
    'client/loader.cpp',
    'client/selection.cpp',
    'client/session.cpp',
    'client/settings.cpp',
    'client/store.cpp',
  ),
  builtin_plugin_sources,
  layout,
  include_directories: [top, public_headers],
  link_whole: [base_lib, wire_lib, plugin_support_lib],
  dependencies: system_deps,
  gnu_symbol_visibility: 'inlineshidden',
  pic: true,
  install: true,
)

libupmi_shared = shared_library(
  'upmi',
  link_whole: libupmi_static,
  link_args: ['-Wl,--version-script=' + meson.current_source_dir() / 'libupmi.map', '-Wl,--gc-sections'],
  link_depends: 'libupmi.map',
  link_language: 'cpp',
  dependencies: system_deps,
  version: '1.0.0',
  install: true,
)

libupmi_dep = declare_dependency(link_with: libupmi_shared, include_directories: public_headers)
libupmi_static_dep = declare_dependency(
  link_with: libupmi_static,
  include_directories: public_headers,
  dependencies: system_deps,
)

install_headers('include/upmi/plugin.h', 'include/upmi/upmi.h', 'include/upmi/upmi.hpp', subdir: 'upmi')
