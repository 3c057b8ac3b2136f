python_files = [
  '__init__.py',
  '_client.py',
  '_coordinator.py',
  '_errors.py',
  '_frameworks.py',
  '_library.py',
  '_request.py',
  '_waiting.py',
  'py.typed',
]
install_data(python_files, install_dir: python_package_dir)

# So that PYTHONPATH=build/libupmi/python works before installing.
foreach name : python_files
  import('fs').copyfile(name)
endforeach
custom_target(
  'python-library-link',
  output: 'libupmi.so',
  command: ['ln', '-sf', '../../libupmi.so.1', '@OUTPUT@'],
  depends: libupmi_shared,
  build_by_default: true,
)
