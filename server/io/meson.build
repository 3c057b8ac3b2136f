libuv = libraries['libuv']
uv_dep = [libuv, run_paths['libuv']]
# Every rank of `upmi pmi` would otherwise load it. The archive must match the headers.
if get_option('static_runtime')
  foreach name : ['libuv_a.a', 'libuv.a']
    uv_archive = libuv.get_variable(pkgconfig: 'libdir', default_value: '/') / name
    if import('fs').is_file(uv_archive)
      uv_dep = declare_dependency(
        link_args: uv_archive,
        dependencies: [libuv.partial_dependency(compile_args: true, includes: true), system_deps],
      )
      break
    endif
  endforeach
endif

io_uses = [job_dep, uv_dep]
io_lib = static_library(
  'upmi-io',
  files('channel.cpp', 'input_reader.cpp', 'loop.cpp', 'pipe_writer.cpp', 'signals.cpp', 'stream.cpp', 'worker.cpp'),
  dependencies: io_uses,
  gnu_symbol_visibility: 'inlineshidden',
)
io_dep = declare_dependency(link_with: io_lib, dependencies: io_uses)
