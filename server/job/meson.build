job_lib = static_library(
  'upmi-job',
  files(
    'barrier.cpp',
    'death.cpp',
    'json.cpp',
    'layout.cpp',
    'named_files.cpp',
    'placement.cpp',
    'rank_set.cpp',
    'report.cpp',
    'spec.cpp',
    'verdict.cpp',
    'whereabouts.cpp',
    'whereabouts_text.cpp',
    'wishes.cpp',
  ),
  dependencies: base_dep,
  gnu_symbol_visibility: 'inlineshidden',
  pic: true,
)
job_dep = declare_dependency(link_with: job_lib, dependencies: base_dep)
