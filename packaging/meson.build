# pkg-config's files find the prefix from where they lie, so that it can move. Meson's own option for
# that refuses a libdir outside the prefix.
pc_prefix = get_option('prefix')
if pc_prefix != '/usr' and not get_option('libdir').startswith('/')
  pc_prefix = '${pcfiledir}/..'
  foreach folder : get_option('libdir').split('/')
    pc_prefix += '/..'
  endforeach
endif

foreach name, package : pkg_config_files
  configure_file(
    input: 'upmi.pc.in',
    output: name + '.pc',
    configuration: {
      'PREFIX': pc_prefix.replace(' ', '\\ '),
      'INCLUDEDIR': '${prefix}' / get_option('includedir'),
      'LIBDIR': '${prefix}' / get_option('libdir'),
      'NAME': name,
      'ABOUT': package['about'],
      'VERSION': meson.project_version(),
      'LIBS': ' '.join(package['libs']),
      'SUBDIR': package.get('subdir', ''),
    },
    install_dir: get_option('libdir') / 'pkgconfig',
  )
endforeach
