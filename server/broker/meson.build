libzmq = dependency('libzmq', version: '>=4.3', include_type: 'system')
# Brokers talk between hosts through CURVE, and never without it.
if meson.can_run_host_binaries()
  curve_check = cc.run(
    '#include <zmq.h>\nint main(void) { return zmq_has("curve") ? 0 : 3; }',
    dependencies: libzmq,
    name: 'libzmq has CURVE',
  )
  if curve_check.compiled() and curve_check.returncode() == 3
    error(
      'this libzmq was built without CURVE, which upmi needs between hosts;',
      'install one that was built with libsodium, or build libupmi alone with -Dclient_only=true',
    )
  endif
endif

# The part that does no I/O, which the simulators and the fuzzer run too.
bootstrap_sources = files(
  'boot/greeting.cpp',
  'boot/remote_boot.cpp',
  'boot/root_boot.cpp',
  'broker.cpp',
  'children.cpp',
  'links.cpp',
  'protocol.cpp',
  'wire_up.cpp',
)
bootstrap_lib = static_library(
  'upmi-bootstrap',
  bootstrap_sources,
  dependencies: engine_dep,
  gnu_symbol_visibility: 'inlineshidden',
)
bootstrap_dep = declare_dependency(link_with: bootstrap_lib, dependencies: engine_dep)

broker_uses = [bootstrap_dep, launch_dep, hosts_dep, net_dep, libupmi_static_dep, libzmq]
broker_lib = static_library(
  'upmi-broker',
  files(
    'address.cpp',
    'boot/host_logins.cpp',
    'boot/host_values.cpp',
    'boot/login.cpp',
    'boot/login_command.cpp',
    'boot/login_environment.cpp',
    'boot/remote.cpp',
    'boot/root.cpp',
    'boot/root_plan.cpp',
    'boot/under_launcher.cpp',
    'branch_run.cpp',
    'door.cpp',
    'follower.cpp',
    'input_relay.cpp',
    'inquiry_relay.cpp',
    'leader.cpp',
    'root_run.cpp',
    'tree_member.cpp',
    'uplink.cpp',
    'zmq.cpp',
    'zmq_transport.cpp',
  ),
  dependencies: broker_uses,
  gnu_symbol_visibility: 'inlineshidden',
)
broker_dep = declare_dependency(link_with: broker_lib, dependencies: broker_uses)
