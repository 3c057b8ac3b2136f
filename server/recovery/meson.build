recovery_sources = files('attempts.cpp', 'health_check.cpp', 'lineup.cpp', 'restart_rules.cpp')
recovery_lib = static_library(
  'upmi-recovery',
  recovery_sources,
  dependencies: job_dep,
  gnu_symbol_visibility: 'inlineshidden',
)
recovery_dep = declare_dependency(link_with: recovery_lib, dependencies: job_dep)
