project(
  'upmi',
  'c',
  'cpp',
  version: '0.1.0',
  meson_version: '>=1.0.0',
  default_options: ['cpp_std=c++20', 'c_std=gnu11', 'warning_level=2', 'optimization=2', 'debug=false'],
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

subdir('man')
subdir('examples')
subdir('t')
