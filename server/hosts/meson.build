hosts_lib = static_library(
  'upmi-hosts',
  files('dry_run.cpp', 'host_list.cpp', 'names.cpp', 'shell.cpp', 'slurm.cpp'),
  dependencies: job_dep,
)
hosts_dep = declare_dependency(link_with: hosts_lib, dependencies: job_dep)
