builtin_plugin_sources = files(
  'common/rank_claim.cpp',
  'common/tcp.cpp',
  'foreign/foreign.cpp',
  'foreign/libpmi.cpp',
  'foreign/libpmi2.cpp',
  'simple/beside_mpi.cpp',
  'simple/channel.cpp',
  'simple/connection.cpp',
  'simple/finalizer.cpp',
  'simple/keeper.cpp',
  'simple/link.cpp',
  'simple/method.cpp',
  'simple/mpi_library.cpp',
  'simple/relay.cpp',
  'simple/requester.cpp',
  'simple/shared_store.cpp',
  'single/single.cpp',
  'torchrun/gathering.cpp',
  'torchrun/hub.cpp',
  'torchrun/method.cpp',
  'torchrun/rendezvous.cpp',
  'torchrun/socket.cpp',
  'torchrun/tcp_store.cpp',
  'torchrun/uplink.cpp',
  'torchrun/worker.cpp',
)
built_plugin_dir = meson.current_build_dir()

if libpmix.found()
  # libpmix leaves threads and exit handlers behind, so the plugin that holds it stays loaded.
  pmix_plugin = shared_module(
    'upmi-pmix',
    'common/rank_claim.cpp',
    'pmix/open_mpi.cpp',
    'pmix/pmix.cpp',
    'pmix/server_connection.cpp',
    name_prefix: '',
    dependencies: [wire_dep, libpmix, run_paths['pmix'], threads, dependency('dl')],
    link_args: [
      '-Wl,-z,nodelete',
      '-Wl,--gc-sections',
      '-Wl,--version-script=' + meson.current_source_dir() / 'plugin.map',
    ],
    link_depends: 'plugin.map',
    gnu_symbol_visibility: 'inlineshidden',
    install: true,
    install_dir: plugin_dir,
  )
endif
