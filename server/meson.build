server_private_dir = get_option('libdir') / 'upmi'

# Loading libstdc++ takes longer than all else that a small launch does.
command_link_args = ['-Wl,--gc-sections', '-Wl,-z,now']
if get_option('static_runtime') and get_option('b_sanitize') == 'none'
  static_runtime_args = ['-static-libstdc++', '-static-libgcc']
  if cxx.links('#include <string>\nint main() { throw std::string(); }', args: static_runtime_args, name: 'static libstdc++')
    command_link_args += static_runtime_args
  endif
endif

subdir('job')
subdir('engine')
subdir('recovery')
subdir('embed')
subdir('net')
subdir('hosts')
subdir('io')
subdir('process')
subdir('bind')
subdir('look')
subdir('output')
subdir('pmix')
subdir('mpi')
subdir('supervisor')
subdir('launch')
subdir('broker')
