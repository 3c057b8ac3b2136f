if get_option('wheel')
  # With a libupmi of its own, which finds the plugins beside it.
  shared_module(
    'upmi',
    kwargs: libupmi_shared_arguments,
    install: true,
    install_dir: python_package_dir,
  )
else
  up_to_library = run_command(
    python,
    '-c',
    'import os, sys; print(os.path.relpath(*sys.argv[1:]), end="")',
    get_option('prefix') / get_option('libdir'),
    get_option('prefix') / python_package_dir,
    check: true,
  ).stdout()
  install_symlink(
    'libupmi.so',
    pointing_to: up_to_library / 'libupmi.so.1',
    install_dir: python_package_dir,
  )
endif
subdir('upmi')
