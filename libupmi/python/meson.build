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
subdir('upmi')
