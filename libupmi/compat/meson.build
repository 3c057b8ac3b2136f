# In a private directory, so that they never shadow the launcher's own.
drop_in_lib = static_library(
  'upmi-drop-in',
  'drop_in.cpp',
  'pmi1_requests.cpp',
  include_directories: [top, public_headers],
  gnu_symbol_visibility: 'inlineshidden',
  pic: true,
)

foreach name, sources : {'pmi': ['pmi.cpp'], 'pmi2': ['pmi2.cpp']}
  drop_in = shared_library(
    name,
    sources,
    include_directories: [top, 'include'],
    link_with: drop_in_lib,
    dependencies: libupmi_static_dep,
    link_args: ['-Wl,--version-script=' + meson.current_source_dir() / 'compat.map', client_link_args],
    link_depends: 'compat.map',
    gnu_symbol_visibility: 'inlineshidden',
    soversion: 0,
    install: true,
    install_dir: compat_dir,
  )
  # That directory is also a prefix, for --with-pmi=DIR. Some look for the headers as Slurm has them.
  foreach include_dir : [get_option('includedir') / 'upmi' / 'compat', compat_dir / 'include']
    header = name + '.h'
    install_headers('include' / header, install_dir: include_dir)
    install_symlink(header, pointing_to: '..' / header, install_dir: include_dir / 'slurm')
  endforeach
  foreach link : ['lib@0@.so'.format(name), 'lib@0@.so.0'.format(name)]
    install_symlink(link, pointing_to: '../lib@0@.so.0'.format(name), install_dir: compat_dir / 'lib')
  endforeach
  pkg_config_files += {
    'upmi-' + name: {
      'about': 'upmi\'s drop-in lib' + name,
      'libs': ['-L${pmi_prefix}', '-Wl,-rpath,${pmi_prefix}', '-l' + name],
      'subdir': '/upmi/compat',
    },
  }
endforeach
