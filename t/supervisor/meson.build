supervisor_tests = executable(
  'test-supervisor',
  files('supervisor_test.cpp'),
  dependencies: [catch_dep, supervisor_dep],
  override_options: unoptimised,
  build_by_default: false,
)
test('supervisor', supervisor_tests, suite: 'threads', timeout: 600)
