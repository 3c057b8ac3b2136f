"""Programs that go wrong around libupmi get the true reason, and never a hang or wrong data."""

import json
import re
import sys

import pytest

from pairings import on
import peers

LIBPMI2_ALONE = """import ctypes, sys
library, answer = ctypes.CDLL("libpmi2.so.0"), ctypes.byref(ctypes.c_int())
sys.exit(library.PMI2_Init(answer, answer, answer, answer) or library.PMI2_Finalize())"""

DISAGREEMENTS = {
    "roots": {"broadcast from rank 0", "broadcast from rank 2"},
    "kinds": {"broadcast from rank 0", "allgather"},
    "barrier": {"broadcast from rank 0", "barrier"},
    "late-barrier": {"broadcast from rank 0", "barrier"},
}
BOTH_SIDES = re.compile(r"rank \d called ([\w ]+), but rank \d called ([\w ]+), at barrier")


@pytest.fixture(scope="module")
def mistakes(compile_c, with_libupmi):
    return compile_c("client_mistakes.cpp", "-std=c++17", "-O0", *with_libupmi, compiler="c++")


def sides(result):
    assert result.status != 0
    return set(BOTH_SIDES.search(result.stderr).groups())


@on("upmi", "upmi-plain", "upmi-pmix", "hydra", "slurm-libpmi2", "slurm-libpmi")
@pytest.mark.parametrize("scene", DISAGREEMENTS)
def test_ranks_that_disagree_on_a_collective_name_both_sides(pairing, mistakes, scene):
    assert sides(pairing.run_to_abort(mistakes, scene)) == DISAGREEMENTS[scene]


def test_hydra_prints_an_abort_that_crosses_another_ranks_request(spawn, need, mistakes):
    """It takes a busy mpiexec to lose the message, hence many jobs, and several at once.

    Its banner would show that it has heard of the rank's exit before the abort.
    """
    need("hydra")
    # A Hydra that was started from one of our ranks passes our variables on.
    once = f"UPMI_RANK=0 mpiexec.hydra -n 4 {mistakes} late-barrier 2>&1; echo ENDED"
    for job in [spawn("sh", "-c", f"for job in $(seq 12); do {once}; done") for _ in range(6)]:
        *outputs, _ = job.wait(120).stdout.split("ENDED")
        assert len(outputs) == 12
        for output in outputs:
            assert "but rank" in output and "BAD TERMINATION" not in output


@on("upmi", "upmi-pmix", "hydra", "slurm-simple", "slurm-libpmi")
def test_a_first_locality_on_one_rank_is_caught_everywhere(pairing, mistakes):
    found = sides(pairing.run_to_abort(mistakes, "locality"))
    assert found in ({"barrier", "locality"}, {"barrier", "locality and then barrier"})


def test_the_checks_cost_no_barrier(start, upmi):
    result = start.run("-n", 1, upmi, "pmi", "exchange", "--count=3", env={"UPMI_DEBUG": "1"})
    before = result.stderr.count("entering barrier")
    result = start.run("-n", 1, upmi, "pmi", "exchange", "--count=5", env={"UPMI_DEBUG": "1"})
    assert result.stderr.count("entering barrier") - before == 2


def test_a_crash_after_finalize_ends_the_job(launcher, mistakes):
    result = launcher.run("-n", 3, mistakes, "crash-after-finalize")
    assert result.status == 139
    assert re.search(r"rank 2 on \S+ .*SIGSEGV.* after finalizing", result.stderr)


@pytest.mark.parametrize("offer", ["pmi", "pmix"])
def test_so_it_does_behind_a_script(start, need, mistakes, offer):
    need("pmix")
    script = f"{mistakes} crash-after-finalize; exit $?"
    assert start.run(f"--pmi={offer}", "-n", 3, "sh", "-c", script).status == 139


@pytest.mark.parametrize(
    "options, scene, outlook",
    [
        ([], "exit-after-finalize", "with no limit (see --exit-timeout)"),
        (["--keep-going"], "crash-after-finalize", "go on (--keep-going)"),
    ],
)
def test_a_failure_that_does_not_end_the_job_is_announced(start, mistakes, options, scene, outlook):
    job = start.spawn(*options, "-n", 3, mistakes, scene)
    job.await_output(outlook)
    assert "rank 2 on" in job.stderr
    assert len(job.running(mistakes)) == 2


@pytest.mark.parametrize(
    "options, scene, status, cause",
    [
        ([], "exit-after-finalize", 3, "failure_after_finalize"),
        (["--keep-going"], "crash-after-finalize", 139, "failure"),
    ],
)
def test_exit_timeout_ends_the_others(launcher, tmp_path, mistakes, options, scene, status, cause):
    limit = ["--exit-timeout", "400ms", "--report", "report.json"]
    result = launcher.run(*options, *limit, "-n", 3, mistakes, scene)
    assert result.status == status
    assert "had not exited 400 ms later (--exit-timeout)" in result.stderr
    verdict = json.loads((tmp_path / "report.json").read_text())["verdict"]
    assert (verdict["cause"], verdict["rank"]) == (cause, 2)


@pytest.mark.parametrize("offer", ["pmi", "pmix"])
def test_brokers_still_give_their_own_verdict(start, need, upmi, offer):
    need("pmix")
    ranks = ["-n", 3, "sh", "-c", "[ $UPMI_RANK = 2 ] && kill -9 $PPID; sleep 600"]
    result = start.run(f"--pmi={offer}", "-n", 3, upmi, "broker", *ranks)
    assert result.status == 1


def test_a_plain_pmi_ranks_crash_after_finalize_lets_the_others_finish(start, probe):
    script = f"{probe} init barrier finalize; [ $PMI_RANK = 0 ] && kill -SEGV $$; read -r line"
    job = start.spawn("--stdin", 1, "-n", 2, "sh", "-c", script, stdin=-1)
    job.await_output("the others go on")
    job.process.stdin.write(b"go\n")
    job.process.stdin.close()
    result = job.wait()
    assert result.status == 139
    assert "killed rank" not in result.stderr


@pytest.mark.parametrize("methods", ["simple", "libpmi2"])
@pytest.mark.parametrize("under", ["upmi", "hydra"])
def test_a_descriptor_that_the_application_has_taken_is_left_alone(
    run, need, upmi, tmp_path, mistakes, under, methods
):
    need("hydra", "libpmi2")
    if (under, methods) == ("hydra", "libpmi2"):
        if run("mpiexec.hydra", "-n", 1, sys.executable, "-c", LIBPMI2_ALONE).status != 0:
            peers.missing("a Hydra that Slurm's libpmi2 can speak to")
    launcher = [upmi, "start", "--keep-going"] if under == "upmi" else ["mpiexec.hydra"]
    # Hydra would kill the rank as its socket closes, so the shell keeps that open.
    script = f"{mistakes} reuse-descriptors >out; true"
    run(*launcher, "-n", 1, "sh", "-c", script, env={"UPMI_METHODS": methods})
    output = (tmp_path / "out").read_text()
    assert "no longer leads to the launcher" in output
    assert "touched" not in output


def test_ranks_that_wait_in_different_clients_end_the_job(launcher, mistakes):
    result = launcher.run("-n", 3, mistakes, "crossed-clients")
    assert result.status == 1
    assert "every other rank" in result.stderr


@pytest.mark.slow
def test_ranks_in_libupmi_and_in_open_mpi_end_the_job(start, upmi, compile_mpi, source_dir):
    program = compile_mpi("openmpi", source_dir / "examples/pi.c")
    result = start.run("-n", 1, upmi, "pmi", "barrier", ":", "-n", 1, program)
    assert result.status == 1
    assert "every other rank" in result.stderr


@pytest.mark.slow
@pytest.mark.parametrize("mpi", ["mpich", "openmpi"])
@pytest.mark.parametrize("loop", ["main", "thread"])
def test_a_ranks_event_loop_may_yet_end_a_wait(start, compile_mpi, with_libupmi, mpi, loop):
    program = compile_mpi(mpi, "event_loop.c", "-pthread", *with_libupmi)
    job = start.spawn("--notice-after=3s", "--stdin=1", "-n", 2, program, loop, stdin=-1)
    job.await_output("has been open for 3 s")
    job.process.stdin.close()
    assert job.wait().status == 0


def test_clients_with_threads_of_their_own_may_cross(start, mistakes):
    assert start.run("-n", 3, mistakes, "clients-in-threads").status == 0


@pytest.mark.parametrize(
    "rank, size",
    [
        ("RANK", "WORLD_SIZE"),
        ("MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"),
        ("MVP_COMM_WORLD_RANK", "MVP_COMM_WORLD_SIZE"),
        ("MPIRUN_RANK", "MPIRUN_NPROCS"),
        ("JSM_NAMESPACE_RANK", "JSM_NAMESPACE_SIZE"),
    ],
)
def test_a_launch_that_no_method_reaches_is_no_singleton(run, upmi, rank, size):
    result = run(upmi, "pmi", "info", env={rank: 1, size: 4})
    assert result.status == 1
    assert f"{size} shows a launch of several ranks" in result.stderr
    assert run(upmi, "pmi", "info", env={rank: 0, size: 1}).status == 0


def test_somebody_elses_rank_variable_is_no_launch(run, upmi):
    assert "method=single" in run(upmi, "pmi", "info", env={"RANK": 3}).stdout
