# The loop of attempts is tested in the simulator, sim/runs/.
test(
  'recovery',
  executable(
    'test-recovery',
    files('health_check_test.cpp', 'lineup_test.cpp', 'restart_rules_test.cpp'),
    dependencies: [catch_dep, recovery_dep],
    override_options: unoptimised,
    build_by_default: false,
  ),
)
