libzmq = libraries['libzmq']
# Brokers talk between hosts through CURVE, and never without it.
if meson.can_run_host_binaries()
  curve_check = cc.run(
    '#include <zmq.h>\nint main(void) { return zmq_has("curve") ? 0 : 3; }',
    dependencies: [libzmq, run_paths['libzmq']],
    name: 'libzmq has CURVE',
  )
  if curve_check.compiled() and curve_check.returncode() == 3
    error(
      'this libzmq was built without CURVE, which upmi needs between hosts;',
      'install one that was built with libsodium, or build libupmi alone with -Dclient_only=true',
    )
  endif
endif

# A shared libzmq loads libstdc++ and a dozen libraries for PGM, NORM and Kerberos, which brokers
# never use. That is a quarter of the CPU time of a host's whole launch. So link libzmq's archive
# without them, if a trial shows that it works. libsodium, which does the encryption, stays shared,
# so that it gets the system's updates. Only a wheel, which must run anywhere, has its own copy.
zmq_archive = libzmq.get_variable(pkgconfig: 'libdir', default_value: '/') / 'libzmq.a'
nm = find_program('nm', required: false)
zmq_is_static = false
if ('-static-libstdc++' in command_link_args and import('fs').is_file(zmq_archive) and nm.found()
    and meson.can_run_host_binaries())
  left_out = []
  foreach symbol : run_command(nm, '-u', zmq_archive, check: false).stdout().split()
    foreach prefix : ['pgm_', 'Norm', 'NORM_', 'gss_', 'GSS_']
      if symbol.startswith(prefix)
        stand_in = symbol in ['pgm_init', 'pgm_shutdown'] ? 'needs_no_setup' : 'left_out'
        flag = '-Wl,--defsym=@0@=upmi_zmq_@1@'.format(symbol, stand_in)
        left_out += flag in left_out ? [] : [flag]
      endif
    endforeach
  endforeach
  libsodium = dependency('libsodium', required: false)
  sodium_dep = libsodium.partial_dependency(link_args: true)
  if libsodium.found()
    sodium_dir = libsodium.get_variable(pkgconfig: 'libdir', default_value: '/lib')
    if get_option('wheel') and import('fs').is_file(sodium_dir / 'libsodium.a')
      sodium_dep = declare_dependency(link_args: sodium_dir / 'libsodium.a')
    elif not sodium_dir.startswith('/lib') and not sodium_dir.startswith('/usr/lib')
      sodium_dep = declare_dependency(dependencies: sodium_dep, link_args: f'-Wl,-rpath,@sodium_dir@/')
    endif
  endif
  static_zmq = declare_dependency(
    link_args: [zmq_archive, left_out, command_link_args],
    dependencies: [
      libzmq.partial_dependency(compile_args: true, includes: true),
      sodium_dep,
      cxx.find_library('bsd', static: true, required: false),
      threads,
    ],
  )
  static_check = cxx.run(
    '''#include "@0@"
    #include <zmq.h>
    int main() {
      char keys[2][41];
      void* context = zmq_ctx_new();
      return zmq_curve_keypair(keys[0], keys[1]) || zmq_close(zmq_socket(context, ZMQ_ROUTER)) ||
             zmq_ctx_term(context);
    }'''.format(meson.current_source_dir() / 'zmq_left_out.cpp'),
    dependencies: static_zmq,
    name: 'static libzmq',
  )
  zmq_is_static = static_check.compiled() and static_check.returncode() == 0
endif
zmq_dep = zmq_is_static ? static_zmq : [libzmq, run_paths['libzmq']]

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

broker_uses = [bootstrap_dep, launch_dep, hosts_dep, net_dep, libupmi_static_dep, zmq_dep]
broker_lib = static_library(
  'upmi-broker',
  files(
    'address.cpp',
    'boot/host_logins.cpp',
    'boot/host_values.cpp',
    'boot/login.cpp',
    'boot/login_command.cpp',
    'boot/login_environment.cpp',
    'boot/login_process.cpp',
    'boot/login_relay.cpp',
    'boot/remote.cpp',
    'boot/root.cpp',
    'boot/root_plan.cpp',
    'boot/ssh_route.cpp',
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
    'zmq_left_out.cpp',
    'zmq_transport.cpp',
  ),
  dependencies: broker_uses,
  gnu_symbol_visibility: 'inlineshidden',
)
broker_dep = declare_dependency(link_with: broker_lib, dependencies: broker_uses)
