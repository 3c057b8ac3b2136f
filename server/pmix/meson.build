pmix_module_name = 'upmi-pmix-server'
server_libpmix = dependency('pmix', version: '>=4', required: get_option('pmix'), include_type: 'system')

pmix_server_lib = static_library(
  'upmi-pmix-loader',
  files('environment.cpp', 'loader.cpp', 'scratch.cpp', 'server.cpp'),
  cpp_args: [
    '-DUPMI_PMIX_MODULE="@0@.so"'.format(pmix_module_name),
    '-DUPMI_HAVE_PMIX=@0@'.format(server_libpmix.found().to_int()),
  ],
  dependencies: [net_dep, process_dep],
  gnu_symbol_visibility: 'inlineshidden',
)
pmix_server_dep = declare_dependency(
  link_with: pmix_server_lib,
  dependencies: [net_dep, process_dep, threads, cxx.find_library('dl', required: false)],
)

if server_libpmix.found()
  pmix_server_module = shared_module(
    pmix_module_name,
    files('module/callbacks.cpp', 'module/entry.cpp', 'module/job_info.cpp', 'module/names.cpp'),
    name_prefix: '',
    dependencies: [base_dep, server_libpmix, threads],
    link_args: [
      '-Wl,--gc-sections',
      '-Wl,--version-script=' + meson.current_source_dir() / 'module' / 'module.map',
    ],
    link_depends: 'module/module.map',
    install: true,
    install_dir: server_private_dir,
  )
endif
