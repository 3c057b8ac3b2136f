engine_sources = files(
  'engine.cpp',
  'framing.cpp',
  'inquest.cpp',
  'judge.cpp',
  'pmi1_requests.cpp',
  'pmi2_requests.cpp',
  'pmi_service.cpp',
  'reducer.cpp',
  'roster.cpp',
  'spawn_request.cpp',
  'store.cpp',
  'tracker.cpp',
  'verdict_rules.cpp',
)
engine_lib = static_library(
  'upmi-engine',
  engine_sources,
  dependencies: [job_dep, wire_dep],
  gnu_symbol_visibility: 'inlineshidden',
  pic: true,
)
engine_dep = declare_dependency(link_with: engine_lib, dependencies: [job_dep, wire_dep])
