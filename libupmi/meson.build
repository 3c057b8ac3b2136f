compat_dir = get_option('libdir') / 'upmi' / 'compat'
homes = [get_option('bindir'), get_option('libdir'), get_option('libdir') / 'upmi', compat_dir]
homes += compat_dir / 'lib' # A wheel has copies there, in place of links.

layout = configure_file(
  input: 'layout.hpp.in',
  output: 'layout.hpp',
  configuration: {
    'BUILD_ROOT': meson.global_build_root(),
    'BUILT_PLUGINS': built_plugin_dir,
    'INSTALLED_PLUGINS': get_option('prefix') / plugin_dir,
    'PLUGINS': plugin_dir,
    'HOMES': ':'.join(homes),
  },
)

# Unloading would forget the state of the PMI connection, and strand a call that timed out.
client_link_args = ['-Wl,-z,nodelete', '-Wl,--gc-sections']
system_deps = [threads, dependency('dl')]

libupmi_api_source = files('api.cpp')
libupmi_exports = '-Wl,--version-script=' + meson.current_source_dir() / 'libupmi.map'

# The archive holds everything, so that it can be installed by itself.
libupmi_static = static_library(
  'upmi',
  libupmi_api_source,
  files(
    'client/abort.cpp',
    'client/backend.cpp',
    'client/loader.cpp',
    'client/request.cpp',
    'client/request_queue.cpp',
    'client/selection.cpp',
    'client/session.cpp',
    'client/settings.cpp',
    'client/store.cpp',
  ),
  builtin_plugin_sources,
  layout,
  include_directories: [top, public_headers],
  link_whole: [base_lib, wire_lib],
  dependencies: system_deps,
  gnu_symbol_visibility: 'inlineshidden',
  pic: true,
  install: true,
)

libupmi_shared = shared_library(
  'upmi',
  link_whole: libupmi_static,
  link_args: [libupmi_exports, client_link_args],
  link_depends: files('libupmi.map'),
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

meson.override_dependency('upmi', libupmi_dep, static: false)
meson.override_dependency('upmi', libupmi_static_dep, static: true)

# Outside the system's directories, programs get a run path, and so need no LD_LIBRARY_PATH.
run_path = get_option('prefix') == '/usr' ? [] : ['-Wl,-rpath,${libdir}']
pkg_config_files = {
  'upmi': {
    'about': 'Bootstrap for parallel programs, under any launcher',
    'libs': ['-L${libdir}'] + run_path + ['-lupmi'],
  },
}

foreach name : ['upmi-config.cmake', 'upmi-config-version.cmake']
  configure_file(
    input: name + '.in',
    output: name,
    format: 'cmake@',
    configuration: {
      'VERSION': meson.project_version(),
      'HAS_SERVER': get_option('client_only') ? '0' : '1',
      'LIBDIR': get_option('prefix') / get_option('libdir'),
      'INCLUDEDIR': get_option('prefix') / get_option('includedir'),
    },
    install_dir: get_option('libdir') / 'cmake' / 'upmi',
  )
endforeach

subdir('compat')
if python.found()
  subdir('python')
endif
