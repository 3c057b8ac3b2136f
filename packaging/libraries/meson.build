# Finds the libraries of other projects, and says how to install those that are missing. It sets:
#   libraries       each dependency, by its name in pkg-config
#   run_paths       for each, what lets an installed program find it with no LD_LIBRARY_PATH
#   how_to_install  the commands that install the optional libraries that are missing

# A library with no 'option' is required. 'packages' follows the order of `installers`.
# conda does not install the packages that a .pc file requires, so those are listed too.
wanted = {
  'pmix': {'option': 'pmix', 'packages': ['libpmix-dev', 'pmix-devel', 'libpmix-devel libxml2-devel zlib']},
}
if not get_option('client_only')
  wanted += {
    'libuv': {'version': ['>=1.40'], 'packages': ['libuv1-dev', 'libuv-devel', 'libuv']},
    'libzmq': {'version': ['>=4.3'], 'packages': ['libzmq3-dev', 'zeromq-devel', 'zeromq']},
    'hwloc': {
      'option': 'hwloc',
      'version': ['>=2.1', '<3'],
      'packages': ['libhwloc-dev', 'hwloc-devel', 'libhwloc libxml2-devel'],
    },
    'libdw': {
      'option': 'libdw',
      'version': ['>=0.176'],
      'packages': ['libdw-dev', 'elfutils-devel', 'elfutils liblzma-devel zlib'],
    },
  }
endif
installers = [
  ['Debian, Ubuntu', 'sudo apt install pkgconf'],
  ['Fedora, RHEL', 'sudo dnf install pkgconf'],
  ['conda, with no root', 'conda install -c conda-forge cxx-compiler pkg-config'],
]

libraries = {}
run_paths = {}
missing = []
missing_required = []
foreach name, about : wanted
  feature = get_option(about.get('option', 'auto_features'))
  is_required = 'option' not in about or feature.enabled()
  version = about.get('version', [])
  library = dependency('', required: false)
  if is_required or not feature.disabled()
    library = dependency(name, version: version, required: false, include_type: 'system')
    missing += library.found() ? [] : [name]
  endif
  if is_required and not library.found()
    missing_required += ' '.join([name] + version)
  endif

  # As Meson installs a program, it removes every run path that is spelt like one of its own.
  # The final slash keeps this one.
  folder = library.found() ? library.get_variable(pkgconfig: 'libdir', default_value: '/lib') : '/lib'
  is_searched = folder.startswith('/lib') or folder.startswith('/usr/lib')
  libraries += {name: library}
  run_paths += {name: declare_dependency(link_args: is_searched ? [] : [f'-Wl,-rpath,@folder@/'])}
endforeach
libpmix = libraries['pmix']

how_to_install = {}
foreach column : range(missing.length() > 0 ? installers.length() : 0)
  words = [installers[column][1]]
  foreach name : missing
    foreach package : wanted[name]['packages'][column].split()
      words += package in words ? [] : [package]
    endforeach
  endforeach
  how_to_install += {installers[column][0]: ' '.join(words)}
endforeach

if missing_required.length() > 0
  advice = ['upmi needs the headers of @0@. To install all that is missing:'.format(' and '.join(missing_required))]
  foreach system, command : how_to_install
    advice += '  @0@: @1@'.format(system, command)
  endforeach
  advice += 'If you have them, add the folder of their .pc files to PKG_CONFIG_PATH.'
  advice += 'A wheel that was built elsewhere needs none of this: see docs/install.md.'
  error('\n'.join(advice))
endif
