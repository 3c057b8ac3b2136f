# Only hwloc's headers are used here: the library is loaded when a job needs it.
hwloc = libraries['hwloc']
hwloc_dir = hwloc.found() ? hwloc.get_variable(pkgconfig: 'libdir', default_value: '/usr/lib') : ''
bind_dl = cxx.find_library('dl', required: false)

bind_lib = static_library(
  'upmi-bind',
  files(
    'binder.cpp',
    'claims.cpp',
    'cpus.cpp',
    'gpu_driver.cpp',
    'gpus.cpp',
    'plan.cpp',
    'threads.cpp',
    'topology.cpp',
  )
  + files(hwloc.found() ? 'hwloc.cpp' : 'no_hwloc.cpp'),
  cpp_args: '-DUPMI_HWLOC_DIR="@0@"'.format(hwloc_dir),
  dependencies: [job_dep, hwloc.partial_dependency(compile_args: true, includes: true)],
  gnu_symbol_visibility: 'inlineshidden',
)
bind_dep = declare_dependency(link_with: bind_lib, dependencies: [job_dep, process_dep, bind_dl])
