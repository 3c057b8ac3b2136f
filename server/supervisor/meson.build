supervisor_uses = [engine_dep, hosts_dep, output_dep, mpi_dep, bind_dep, look_dep]
supervisor_lib = static_library(
  'upmi-supervisor',
  files(
    'bindings.cpp',
    'capacity.cpp',
    'direct_files.cpp',
    'error_files.cpp',
    'linux_platform.cpp',
    'memory_kills.cpp',
    'postmortem.cpp',
    'rank_environment.cpp',
    'rank_launcher.cpp',
    'rank_output.cpp',
    'rank_sockets.cpp',
    'rank_streams.cpp',
    'ranks.cpp',
    'signal_sender.cpp',
    'starter.cpp',
    'stray_sweep.cpp',
    'supervisor.cpp',
    'teardown.cpp',
    'thread_watch.cpp',
    'traced_crashes.cpp',
  ),
  dependencies: supervisor_uses,
  gnu_symbol_visibility: 'inlineshidden',
)
supervisor_dep = declare_dependency(link_with: supervisor_lib, dependencies: supervisor_uses)
