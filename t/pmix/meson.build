pmix_tests = files('known_replies_test.cpp', 'wire_test.cpp')
pmix_test_needs = []
if server_libpmix.found()
  pmix_tests += files('gate_test.cpp')
  # The gate looks for its server beside the running program.
  pmix_test_needs += custom_target(
    input: pmix_program,
    output: pmix_program_name,
    command: ['cp', '-f', '@INPUT@', '@OUTPUT@'],
  )
endif

test(
  'pmix',
  executable(
    'test-pmix',
    pmix_tests,
    dependencies: [catch_dep, pmix_dep],
    override_options: unoptimised,
    build_by_default: false,
  ),
  depends: pmix_test_needs,
  timeout: 300,
)
