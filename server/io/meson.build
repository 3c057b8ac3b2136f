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

io_uses = [job_dep, libuv]
io_lib = static_library(
  'upmi-io',
  files('channel.cpp', 'input_reader.cpp', 'loop.cpp', 'pipe_writer.cpp', 'signals.cpp', 'stream.cpp', 'worker.cpp'),
  dependencies: io_uses,
  gnu_symbol_visibility: 'inlineshidden',
)
io_dep = declare_dependency(link_with: io_lib, dependencies: io_uses)
