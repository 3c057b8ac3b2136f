# libpmix itself is tested from outside, in e2e/test_pmix.py.
mpi_tests = executable(
  'mpi',
  files('claims_test.cpp', 'host_test.cpp', 'needs_test.cpp'),
  cpp_args: '-DUPMI_HAVE_HWLOC=@0@'.format(hwloc.found().to_int()),
  dependencies: [catch_dep, supervisor_dep],
  override_options: unoptimised,
  build_by_default: false,
)
test('mpi', mpi_tests, timeout: 120)
