# libpmix itself is tested from outside, in e2e/test_pmix.py.
pmix_tests = executable(
  'pmix',
  files('host_test.cpp', 'needs_test.cpp'),
  cpp_args: '-DUPMI_HAVE_HWLOC=@0@'.format(hwloc.found().to_int()),
  dependencies: [catch_dep, pmix_server_dep, bind_dep],
  build_by_default: false,
)
test('pmix', pmix_tests, timeout: 120)
