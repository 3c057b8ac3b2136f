hosts_lib = static_library(
  'upmi-hosts',
  files(
    'allocation.cpp',
    'dry_run.cpp',
    'host_line.cpp',
    'host_list.cpp',
    'names.cpp',
    'shell.cpp',
    'slurm.cpp',
    'slurm_step.cpp',
    'slurm_tasks.cpp',
  ),
  dependencies: job_dep,
)
hosts_dep = declare_dependency(link_with: hosts_lib, dependencies: job_dep)
