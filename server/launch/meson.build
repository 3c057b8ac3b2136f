libuv = dependency('libuv', version: '>=1.40', include_type: 'system')
# Every rank of `upmi pmi` would otherwise load it.
if get_option('static_runtime')
  foreach name : ['uv_a', 'uv']
    static_uv = cxx.find_library(name, static: true, required: false)
    if static_uv.found()
      libuv = declare_dependency(
        dependencies: [libuv.partial_dependency(compile_args: true, includes: true), static_uv],
      )
      break
    endif
  endforeach
endif

launch_uses = [engine_dep, bind_dep, pmix_server_dep, libuv, threads]
launch_lib = static_library(
  'upmi-launch',
  files(
    'children.cpp',
    'command.cpp',
    'console.cpp',
    'crew.cpp',
    'descriptor_limit.cpp',
    'environment.cpp',
    'front.cpp',
    'linux_platform.cpp',
    'loop.cpp',
    'output_relay.cpp',
    'rank_sockets.cpp',
    'ranks.cpp',
    'root.cpp',
    'segments.cpp',
    'signals.cpp',
    'spawner.cpp',
    'start.cpp',
    'starter.cpp',
    'supervisor.cpp',
  ),
  dependencies: launch_uses,
  gnu_symbol_visibility: 'inlineshidden',
)
launch_dep = declare_dependency(link_with: launch_lib, dependencies: launch_uses)
