pmi_command_dep = declare_dependency(
  link_with: static_library(
    'upmi-pmi-command',
    files('command.cpp', 'probes.cpp'),
    dependencies: [options_dep, libupmi_static_dep],
  ),
  dependencies: [options_dep, libupmi_static_dep],
)
