"""A short soak, and a benchmark that is run only to show that it works."""

import pytest


@pytest.mark.alone
def test_a_short_soak(run, source_dir, build_dir):
    soak, env = source_dir / "t/bench/soak", {"UPMI_BUILD_DIR": build_dir}
    result = run(soak, "--launches=200", "--seed=1", env=env, timeout=280)
    assert result.stdout.endswith("\n200 passed, 0 failed\n"), result.stdout


@pytest.mark.slow
def test_the_benchmark_prints_a_table(run, need, source_dir, build_dir):
    need("hydra", "sshd", "root", "namespaces")
    bench = source_dir / "t/bench/bench"
    result = run(bench, "--runs=1", "launch", "abort", "ssh", env={"UPMI_BUILD_DIR": build_dir})
    assert result.status == 0
    assert result.stdout.count("| Hydra ") == 4
