test(
  'look',
  executable(
    'test-look',
    files(
      'bounded_test.cpp',
      'call_timer_test.cpp',
      'calls_test.cpp',
      'crash_place_test.cpp',
      'idleness_test.cpp',
      'stack_sampler_test.cpp',
    ),
    dependencies: [catch_dep, look_dep, threads],
    override_options: unoptimised,
    build_by_default: false,
  ),
  suite: 'threads',
  timeout: 300,
)
