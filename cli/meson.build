options_lib = static_library(
  'upmi-options',
  files('help.cpp', 'options.cpp', 'topics.cpp'),
  dependencies: hosts_dep,
)
options_dep = declare_dependency(link_with: options_lib, dependencies: hosts_dep)
subdir('completion')
subdir('pmi')

# For Meson's summary and for `upmi --version`.
features = {'Several hosts': 'yes, with ZeroMQ ' + libzmq.version()}
foreach purpose, needed : {
  'PMIx, for Open MPI': ['libpmix', server_libpmix],
  'Binding and GPUs': ['hwloc', hwloc],
  'Stacks and deadlocks': ['libdw', libdw],
}
  answer = needed[1].found() ? 'yes, with @0@ @1@' : 'no: install the headers of @0@, and build again'
  features += {purpose: answer.format(needed[0], needed[1].version())}
endforeach
feature_lines = ''
foreach purpose, answer : features
  feature_lines += '  @0@: @1@\\n'.format(purpose, answer)
endforeach
features_config = configuration_data()
features_config.set_quoted('UPMI_FEATURES', feature_lines)
# For `upmi --help`, which says where the manual is.
foreach name, folder : {'DOC': get_option('datadir') / 'doc/upmi/docs', 'MAN': get_option('mandir')}
  from_bin = run_command(relative_path, bin_path, get_option('prefix') / folder, check: true)
  features_config.set_quoted('UPMI_BIN_TO_' + name, from_bin.stdout())
endforeach
configure_file(output: 'built_in.h', configuration: features_config)

cli_lib = static_library(
  'upmi-cli',
  files(
    'asked.cpp',
    'destination.cpp',
    'entry.cpp',
    'host_flux.cpp',
    'host_order.cpp',
    'host_sources.cpp',
    'own_options.cpp',
    'request.cpp',
    'spellings/options.cpp',
    'spellings/output.cpp',
    'spellings/parameter_rules.cpp',
    'spellings/parameters.cpp',
    'spellings/placement.cpp',
    'spellings/refused.cpp',
    'spellings/variables.cpp',
  ),
  dependencies: [hosts_dep, mpi_dep, net_dep, output_dep, process_dep],
)
cli_dep = declare_dependency(link_with: cli_lib, dependencies: [options_dep, hosts_dep, mpi_dep, net_dep, output_dep, process_dep, libupmi_static_dep])

upmi_exe = executable(
  'upmi',
  files('completion/completion.cpp', 'main.cpp', 'notices.cpp', 'overview.cpp', 'pbs_login.cpp', 'where.cpp'),
  dependencies: [cli_dep, launch_dep, pmi_command_dep],
  link_args: command_link_args,
  install: true,
)
custom_target(
  'upmiexec',
  output: 'upmiexec',
  command: ['ln', '-sf', 'upmi', '@OUTPUT@'],
  depends: upmi_exe,
  build_by_default: true,
)
install_symlink('upmiexec', pointing_to: 'upmi', install_dir: get_option('bindir'))

# A shared libzmq loads libstdc++ anyway. A static libzmq brings command_link_args with it, through
# broker_dep: see server/broker/meson.build.
executable(
  'upmi-broker',
  'broker_main.cpp',
  dependencies: [cli_dep, broker_dep],
  link_args: '-Wl,--gc-sections',
  install: true,
  install_dir: server_private_dir,
)
