"""upmi pmi, alone and under each launcher."""

import os
import re
import shutil

import pytest

TIME = r"took [\d.]+ (us|ms|s)\n"


@pytest.fixture(params=["upmi", "hydra", "slurm-simple", "slurm-libpmi2", "slurm-libpmi"])
def launch(request, upmi, need):
    """launch(*arguments) runs `upmi pmi` as four ranks; launch.method is what it should use."""
    launcher, _, method = request.param.partition("-")
    method = method or "simple"
    place = request.getfixturevalue("slurm" if launcher == "slurm" else "here")
    if launcher == "hydra":
        need("hydra")
    if method != "simple":
        need(method)
    srun = ["srun", "-N", 2, "--mpi=none" if method == "libpmi" else "--mpi=pmi2"]
    prefix = {"upmi": [upmi, "start"], "hydra": ["mpiexec.hydra"], "slurm": srun}[launcher]

    def run(*arguments):
        return place.run(*prefix, "-n", 4, upmi, "pmi", f"--method={method}", *arguments)

    run.method = method
    return run


def test_exchange_prints_one_line(launch):
    result = launch("exchange", "--count=3", "--size=2000")
    assert result.status == 0
    line = f"3 exchanges of 2000 bytes among 4 ranks through the method {launch.method} {TIME}"
    assert re.fullmatch(line, result.stdout)


def test_abort_ends_the_barrier(launch):
    result = launch("barrier", "--abort=2")
    assert result.status != 0
    assert re.search(r"rank 2 on \S+ aborted with code 1: as --abort asked", result.stderr)
    assert "took" not in result.stdout


def test_a_rank_out_of_range_is_a_usage_error(launch):
    result = launch("barrier", "--abort=4")
    assert result.status == 2
    assert result.stderr.count("there is no rank 4 in a job of 4") == 1


@pytest.mark.parametrize("flaw", ["--timeout=soon", "--method=absent"])
def test_one_rank_that_cannot_start_ends_the_job(slurm, upmi, flaw):
    script = f"[ $PMI_RANK = 1 ] && flaw={flaw}; exec {upmi} pmi $flaw barrier"
    result = slurm.run("srun", "--mpi=pmi2", "-n", 2, "sh", "-c", script)
    assert result.status != 0
    assert flaw.partition("=")[2] in result.stderr


def test_an_abort_before_init_keeps_to_the_method(start, upmi):
    result = start.run("-n", 2, "sh", "-c", f"{upmi} pmi --method=single barier; echo status $?")
    assert (result.status, result.stdout) == (0, "status 2\n" * 2)


def test_alone_it_is_a_singleton_and_loads_no_pmi_library(run, upmi, need):
    need("libpmi", "libpmi2")
    result = run(upmi, "pmi", "barrier", env={"LD_DEBUG": "files"})
    assert re.fullmatch(f"1 barrier among 1 rank through the method single {TIME}", result.stdout)
    assert "file=libc.so" in result.stderr
    assert "libpmi" not in result.stderr


def test_info_gives_each_ranks_place(slurm, upmi):
    layout = ["-N", 2, "--ntasks-per-node=2", "--distribution=cyclic"]
    result = slurm.run("srun", "--mpi=pmi2", *layout, upmi, "pmi", "info")
    assert [line.partition(" job=")[0] for line in sorted(result.stdout.splitlines())] == [
        f"rank={rank} size=4 method=simple node={rank % 2} nodes=2"
        f" local_rank={rank // 2} local_size=2 host=node{rank % 2}"
        for rank in range(4)
    ]


def test_get_prints_the_launchers_keys(start, upmi):
    get = ["-n", 4, upmi, "pmi", "get"]
    mapping = "(vector,(0,1,4))"
    assert start.run(*get, "PMI_process_mapping").stdout == mapping + "\n"
    result = start.run(*get, "--ranks=0,2-3", "PMI_process_mapping")
    assert sorted(result.stdout.splitlines()) == [f"{rank}: {mapping}" for rank in (0, 2, 3)]
    result = start.run(*get, "absent")
    assert result.status == 1
    assert 'the launcher has no key "absent"' in result.stderr


def test_methods_explains_the_choice(run, start, upmi):
    alone = run(upmi, "pmi", "methods").stdout
    assert re.search(r"^simple +unusable +neither PMI_FD nor PMI_PORT is set$", alone, re.M)
    assert re.search(r"^single +chosen ", alone, re.M)
    launched = start.run("-n", 1, upmi, "pmi", "methods").stdout
    assert re.search(r"^simple +chosen +PMI_FD is set$", launched, re.M)
    assert re.search(r"^single +unusable ", launched, re.M)


@pytest.mark.parametrize(
    "env", [{"UPMI_METHODS": "libpmi:/planted.so"}, {"FLUX_PMI_LIBRARY_PATH": "/planted.so"}]
)
def test_a_set_group_id_program_takes_no_library_from_its_caller(run, need, upmi, tmp_path, env):
    need("root")
    if os.statvfs(tmp_path).f_flag & os.ST_NOSUID:
        pytest.skip("this file system ignores the set-group-ID bit")
    copy = shutil.copy(upmi, tmp_path)
    assert "/planted.so" in run(copy, "pmi", "methods", env=env).stdout
    os.chown(copy, -1, 65534)
    os.chmod(copy, 0o2750)
    result = run(copy, "pmi", "methods", env=env)
    assert result.status == 0
    assert "/planted.so" not in result.stdout


def test_timeout_and_trace(start, upmi):
    script = f"[ $PMI_RANK = 1 ] && exec sleep 100; exec {upmi} pmi -v barrier --timeout=2s"
    result = start.run("-n", 2, "sh", "-c", script)
    assert result.status == 1
    assert "libupmi: rank 0: entering barrier 1" in result.stderr
    assert "barrier timed out after 2 s" in result.stderr


@pytest.mark.parametrize(
    "arguments, complaint",
    [
        ([], "needs a command"),
        (["barier"], "did you mean barrier?"),
        (["barrier", "--count=0"], "--count"),
        (["barrier", "extra"], 'takes no argument "extra"'),
        (["exchange", "--size=99999999"], "--size"),
        (["get"], "needs a key"),
        (["get", "--ranks=3-1", "key"], "--ranks"),
        (["--timeout=soon", "info"], "--timeout"),
        (["--method=a/b", "info"], "not a method's name"),
    ],
)
def test_bad_arguments_are_usage_errors(run, upmi, arguments, complaint):
    result = run(upmi, "pmi", *arguments)
    assert result.status == 2
    assert complaint in result.stderr


def test_the_manual_has_every_option_of_the_help(run, upmi, source_dir):
    commands = [[], ["barrier"], ["exchange"], ["get"], ["info"], ["methods"]]
    helps = "".join(run(upmi, "pmi", *command, "--help").stdout for command in commands)
    manual = (source_dir / "man/upmi-pmi.1").read_text().replace("\\-", "-")
    option = r"--(?!mpi=)[a-z]+"  # The examples have srun's --mpi.
    assert set(re.findall(option, helps)) == set(re.findall(option, manual))
