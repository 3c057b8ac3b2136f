project(
  'upmi',
  'c',
  'cpp',
  version: '0.1.0',
  license: 'MIT',
  meson_version: '>=1.0.0',
  default_options: [
    'c_std=gnu11',
    'cpp_std=c++20',
    'debug=false',
    'optimization=2',
    'warning_level=2',
    # The files of a target use the same templates, so compiling them as one takes a third as long.
    'unity=on',
    'unity_size=100',
  ],
)

cc = meson.get_compiler('c')
cxx = meson.get_compiler('cpp')
top = include_directories('.')
public_headers = include_directories('libupmi/include')
threads = dependency('threads')

release_define = '-DUPMI_RELEASE="@0@"'.format(meson.project_version())
add_project_arguments(release_define, language: ['c', 'cpp'])
# Designated initialisers leave fields at their defaults on purpose.
add_project_arguments('-Wno-missing-field-initializers', language: ['c', 'cpp'])
add_project_arguments('-ffunction-sections', '-fdata-sections', language: 'cpp')

plugin_dir = get_option('libdir') / 'upmi' / 'plugins'
python = import('python').find_installation(
  required: get_option('python').disable_auto_if(meson.is_subproject()),
)
if get_option('wheel')
  python_package_dir = 'python/upmi' # packaging/wheel_backend.py takes it from there.
elif python.found()
  # On Debian, Meson's own choice is a folder that Python searches only under /usr.
  searched = run_command(
    python,
    '-c',
    '''import site, sys
folders = *site.getsitepackages(), site.getusersitepackages()
print(next((each for each in folders if each.startswith(sys.argv[1])), ""), end="")''',
    get_option('prefix') / 'lib',
    check: true,
  ).stdout()
  is_chosen = get_option('python.purelibdir') != '' or searched == ''
  python_package_dir = is_chosen ? python.get_install_dir(subdir: 'upmi') : searched / 'upmi'
endif

subdir('packaging/libraries')
subdir('libupmi/base')
subdir('libupmi/wire')
subdir('plugins')
subdir('libupmi')
if not get_option('client_only')
  subdir('server')
  subdir('cli')
endif
if meson.is_subproject()
  subdir_done()
endif

subdir('packaging')
subdir('man')
subdir('examples')
subdir('t')

# Laid out as in the source, so that the links between pages hold.
doc_dir = get_option('datadir') / 'doc' / 'upmi'
install_data('CHANGELOG.md', 'CONTRIBUTING.md', 'LICENSE', 'README.md', install_dir: doc_dir)
install_subdir('docs', install_dir: doc_dir)
install_subdir('examples', install_dir: doc_dir, exclude_files: 'meson.build', exclude_directories: '__pycache__')

parts = {
  'libupmi under PMIx launchers': libpmix.found() ? 'yes' : 'no: needs libpmix',
  'Python module': python.found() ? python_package_dir : 'no: needs Python 3',
}
if not get_option('client_only')
  parts += features
endif
summary(parts, section: 'Built in')
if how_to_install != {}
  summary(how_to_install, section: 'To add what is left out, install its headers and build again')
endif
