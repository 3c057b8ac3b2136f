pmix_program_name = 'upmi-pmix-server'
# The client's plugin also works with an older libpmix.
server_libpmix = libpmix
if libpmix.found() and libpmix.version().version_compare('<4')
  server_libpmix = dependency('pmix', version: '>=4', required: get_option('pmix'), include_type: 'system')
endif

pmix_uses = [engine_dep, net_dep, process_dep]
pmix_lib = static_library(
  'upmi-pmix',
  files(
    'collectives.cpp',
    'environment.cpp',
    'gate.cpp',
    'generation.cpp',
    'groups.cpp',
    'installation.cpp',
    'reads.cpp',
    'scratch.cpp',
    'server.cpp',
    'wire.cpp',
  ),
  cpp_args: [
    '-DUPMI_PMIX_PROGRAM="@0@"'.format(pmix_program_name),
    '-DUPMI_PMIX_VERSION="@0@"'.format(server_libpmix.version()),
    '-DUPMI_HAVE_PMIX=@0@'.format(server_libpmix.found().to_int()),
  ],
  dependencies: pmix_uses,
  gnu_symbol_visibility: 'inlineshidden',
)
pmix_dep = declare_dependency(link_with: pmix_lib, dependencies: pmix_uses)

if server_libpmix.found()
  pmix_program = executable(
    pmix_program_name,
    files(
      'host/calls.cpp',
      'host/collective_calls.cpp',
      'host/job_info.cpp',
      'host/listener.cpp',
      'host/main.cpp',
      'host/name_calls.cpp',
      'host/spawn_calls.cpp',
    ),
    dependencies: [io_dep, server_libpmix, run_paths['pmix'], threads],
    # It may run with a program's own libraries first on its path, whose C++ runtime can be older.
    # A run path, unlike the older kind, comes after LD_LIBRARY_PATH.
    link_args: command_link_args + ['-Wl,-z,lazy', '-Wl,--enable-new-dtags'],
    install: true,
    install_dir: server_private_dir,
  )
endif
