hosts_lib = static_library(
  'upmi-hosts',
  files(
    'allocation.cpp',
    'flux.cpp',
    'host_list.cpp',
    'names.cpp',
    'rank_file.cpp',
    'shell.cpp',
    'slurm.cpp',
    'slurm_step.cpp',
    'slurm_tasks.cpp',
    'text_file.cpp',
  ),
  dependencies: job_dep,
)
hosts_dep = declare_dependency(link_with: hosts_lib, dependencies: job_dep)
