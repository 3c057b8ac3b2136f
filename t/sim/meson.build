sim_tree = static_library('sim-tree', 'tree.cpp', dependencies: engine_dep, build_by_default: false)
sim_tree_dep = declare_dependency(link_with: sim_tree, dependencies: engine_dep)

simulators = {
  'sim': {
    'sources': files(
      'client.cpp',
      'main.cpp',
      'oracle.cpp',
      'oracle_verdict.cpp',
      'scenario.cpp',
      'world.cpp',
      'world_ranks.cpp',
    ),
    'uses': sim_tree_dep,
    'parts': [engine_sources, sim_tree, job_lib, wire_lib, base_lib],
  },
  'dynamic-sim': {
    'sources': files(
      'dynamic/main.cpp',
      'dynamic/oracle.cpp',
      'dynamic/scenario.cpp',
      'dynamic/world.cpp',
      'dynamic/world_ranks.cpp',
    ),
    'uses': sim_tree_dep,
    'parts': [engine_sources, sim_tree, job_lib, wire_lib, base_lib],
  },
  'boot-sim': {
    'sources': files('boot/launch.cpp', 'boot/main.cpp', 'boot/network.cpp', 'boot/scenario.cpp'),
    'uses': bootstrap_dep,
    'parts': [bootstrap_sources, engine_lib, job_lib, wire_lib, base_lib],
  },
  'runs-sim': {
    'sources': files(
      'boot/network.cpp',
      'runs/faults.cpp',
      'runs/host_run.cpp',
      'runs/launcher.cpp',
      'runs/main.cpp',
      'runs/oracle.cpp',
      'runs/remote_broker.cpp',
      'runs/scenario.cpp',
      'runs/ssh_logins.cpp',
    ),
    'uses': [bootstrap_dep, recovery_dep],
    'has_bugs_in_headers': true,
    'parts': [bootstrap_sources, recovery_sources, engine_lib, job_lib, wire_lib, base_lib],
  },
}

foreach name, simulator : simulators
  archive = static_library(name, simulator['sources'], dependencies: simulator['uses'], build_by_default: false)
  program = executable(name, link_whole: archive, dependencies: simulator['uses'], build_by_default: false)
  test(name + '-500-seeds', program, args: '--seeds=500', timeout: 120)
  test(name + '-10000-seeds', program, args: '--seeds=10000', suite: ['plain', 'slow'], timeout: 600)
  if name == 'boot-sim'
    test('boot-sim-300-hosts', program, args: '--hosts=300', suite: 'plain', timeout: 300)
  endif
  # A simulator must be compiled again with the copy of a header that has a bug.
  simulator_code = simulator.get('has_bugs_in_headers', false) ? simulator['sources'] : archive
  test(
    name + '-planted-bugs',
    find_program('plant-bugs'),
    args: [name, meson.project_source_root(), simulator['parts'], simulator_code, '--', cxx.cmd_array(), release_define],
    suite: ['plain', 'slow'],
    timeout: 600,
  )
endforeach

scale = executable('scale', 'heap_meter.cpp', 'scale.cpp', dependencies: engine_dep, build_by_default: false)
test('sim-scale', scale, args: ['65536', '512'], suite: ['plain', 'slow'], timeout: 300)
# With few ranks on each host, a cost that grows with the hosts stands out.
test('sim-scale-wide', scale, args: ['4096', '2048'], suite: ['plain', 'slow'], timeout: 300)
