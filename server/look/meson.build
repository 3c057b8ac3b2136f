stacks_program_name = 'upmi-stacks'
libdw = libraries['libdw']

look_uses = [engine_dep, process_dep]
look_lib = static_library(
  'upmi-look',
  files(
    'call_timer.cpp',
    'calls.cpp',
    'crash_place.cpp',
    'crash_reader.cpp',
    'crash_tracer.cpp',
    'host_sampler.cpp',
    'interrupted_calls.cpp',
    'parallel.cpp',
    'perf.cpp',
    'places.cpp',
    'privileged_exec.cpp',
    'probes.cpp',
    'process_sampler.cpp',
    'short_write.cpp',
    'stack_sampler.cpp',
    'stopped_thread.cpp',
    'surroundings.cpp',
    'torch_frames.cpp',
    'traced_threads.cpp',
    'tracer.cpp',
    'unwinder.cpp',
  ),
  cpp_args: [
    '-DUPMI_STACKS_PROGRAM="@0@"'.format(stacks_program_name),
    '-DUPMI_HAVE_LIBDW=@0@'.format(libdw.found().to_int()),
  ],
  dependencies: look_uses,
  gnu_symbol_visibility: 'inlineshidden',
)
look_dep = declare_dependency(link_with: look_lib, dependencies: look_uses)

if libdw.found()
  executable(
    stacks_program_name,
    files(
      'stacks/address_space.cpp',
      'stacks/core_file.cpp',
      'stacks/crash.cpp',
      'stacks/lent_memory.cpp',
      'stacks/lines.cpp',
      'stacks/machine_code_aarch64.cpp',
      'stacks/machine_code_other.cpp',
      'stacks/machine_code_x86_64.cpp',
      'stacks/main.cpp',
      'stacks/module.cpp',
      'stacks/python.cpp',
      'stacks/tail_calls.cpp',
      'stacks/unwind.cpp',
    ),
    dependencies: [process_dep, libdw, run_paths['libdw'], threads],
    link_args: command_link_args,
    install: true,
    install_dir: server_private_dir,
  )
endif
