sim_lib = static_library(
  'sim',
  files(
    'client.cpp',
    'main.cpp',
    'oracle.cpp',
    'oracle_verdict.cpp',
    'scenario.cpp',
    'world.cpp',
    'world_ranks.cpp',
  ),
  dependencies: engine_dep,
  build_by_default: false,
)
sim = executable('sim', link_whole: sim_lib, dependencies: engine_dep, build_by_default: false)

test('sim-10000-seeds', sim, args: '--seeds=10000', suite: 'plain', timeout: 600)
test('sim-500-seeds', sim, args: '--seeds=500', timeout: 120)
test(
  'sim-planted-bugs',
  find_program('plant-bugs'),
  args: [meson.project_source_root(), sim_lib, engine_lib, job_lib, wire_lib, base_lib, '--', cxx.cmd_array()],
  suite: 'plain',
  timeout: 600,
)

scale = executable('scale', 'heap_meter.cpp', 'scale.cpp', dependencies: engine_dep, build_by_default: false)
test('sim-scale', scale, args: ['65536', '512'], suite: 'plain', timeout: 300)
