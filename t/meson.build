# Unit tests are Catch2 programs, registered with test(); those that use threads are also in the
# suite 'threads', which runs under TSan. No sanitizer runs the suite 'plain', and `./dev test quick`
# leaves out 'slow'. The end-to-end tests in e2e/ run under pytest.
catch2 = dependency('catch2', version: '>=2.13', required: get_option('tests'))
if not catch2.found()
  subdir_done()
endif

# Optimising a test takes longer than running it.
unoptimised = ['optimization=0']

# Catch2's main takes longer to compile than most tests, so prefer a packaged one.
if catch2.version().version_compare('>=3')
  catch_main = dependency('catch2-with-main')
else
  catch_main = cxx.find_library('Catch2WithMain', required: false)
  if not catch_main.found()
    catch_main = declare_dependency(
      link_with: static_library(
        'catch_main',
        'support/catch_main.cpp',
        dependencies: catch2,
        override_options: unoptimised,
        build_by_default: false,
      ),
    )
  endif
endif
catch_dep = declare_dependency(dependencies: [catch2, catch_main], include_directories: top)

subdir('client')
if not get_option('client_only')
  subdir('cli')
  subdir('mpi')
  subdir('engine')
  subdir('recovery')
  subdir('look')
  subdir('pmix')
  subdir('supervisor')
  subdir('fuzz')
  subdir('sim')
endif
