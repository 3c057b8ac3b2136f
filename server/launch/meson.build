launch_uses = [supervisor_dep, recovery_dep]
launch_lib = static_library(
  'upmi-launch',
  files(
    'dry_run.cpp',
    'front.cpp',
    'inquiry.cpp',
    'inquiry_desk.cpp',
    'inquiry_service.cpp',
    'progress_line.cpp',
    'root.cpp',
    'setup.cpp',
    'start.cpp',
    'survey.cpp',
    'user_side.cpp',
    'watchdog.cpp',
  ),
  dependencies: launch_uses,
  gnu_symbol_visibility: 'inlineshidden',
)
launch_dep = declare_dependency(link_with: launch_lib, dependencies: launch_uses)
