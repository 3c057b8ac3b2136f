libzmq = dependency('libzmq', version: '>=4.2', include_type: 'system')

broker_uses = [launch_dep, hosts_dep, libupmi_static_dep, libzmq]
broker_lib = static_library(
  'upmi-broker',
  files(
    'address.cpp',
    'branch.cpp',
    'greeting.cpp',
    'links.cpp',
    'login.cpp',
    'node.cpp',
    'placed.cpp',
    'placing.cpp',
    'protocol.cpp',
    'surroundings.cpp',
    'under_launcher.cpp',
    'zmq.cpp',
  ),
  dependencies: broker_uses,
  gnu_symbol_visibility: 'inlineshidden',
)
broker_dep = declare_dependency(link_with: broker_lib, dependencies: broker_uses)
