server_headers = [public_headers, include_directories('include')]
server_api_source = files('api.cpp')
server_link_args = [
  '-Wl,--gc-sections',
  '-Wl,--version-script=' + meson.current_source_dir() / 'server.map',
]

embed_dep = declare_dependency(include_directories: server_headers, dependencies: engine_dep)

libupmi_server = shared_library(
  'upmi-server',
  server_api_source,
  dependencies: embed_dep,
  link_args: server_link_args,
  link_depends: 'server.map',
  gnu_symbol_visibility: 'inlineshidden',
  version: '1.0.0',
  install: true,
)
libupmi_server_dep = declare_dependency(link_with: libupmi_server, include_directories: server_headers)
meson.override_dependency('upmi-server', libupmi_server_dep)

install_headers('include/upmi/server.h', subdir: 'upmi')
pkg_config_files += {
  'upmi-server': {
    'about': 'A PMI server to build into a launcher',
    'libs': ['-L${libdir}'] + run_path + ['-lupmi-server'],
  },
}
