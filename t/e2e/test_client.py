"""libupmi's contract, on every pairing of method and launcher in the table of upmi-methods(7)."""

import re

import pytest

from pages import programs_in_man_page
from pairings import on

CONTRACT = (
    "values keys replacement raw collectives threads cancellation mismatch locality requests"
).split()
INIT = "cmd=init pmi_version=1 pmi_subversion=1"


@pytest.fixture(scope="module")
def contract(compile_c, with_libupmi):
    return compile_c("client_contract.cpp", "-std=c++17", "-O0", *with_libupmi, compiler="c++")


@pytest.fixture(scope="module")
def cray(compile_c):
    return compile_c("cray_mock.c", "-shared", "-fPIC")


def test_the_contract_holds(pairing, contract):
    result = pairing.run(contract, *CONTRACT)
    assert result.status == 0
    places = ["node=0/1 local=0/3", "node=0/1 local=1/3", "node=0/1 local=2/3"]
    if pairing.launcher == "srun":
        places = ["node=0/2 local=0/2", "node=0/2 local=1/2", "node=1/2 local=0/1"]
    assert sorted(result.stdout.splitlines()) == [
        f"rank={rank} method={pairing.method} {place}" for rank, place in enumerate(places)
    ]


def test_abort_ends_the_job_with_its_message(pairing, contract):
    # libpmix 4.2 can hang the launcher when a rank is killed while it connects.
    connected = ["barrier"] if pairing.method == "pmix" else []
    result = pairing.run_to_abort(contract, *connected, "abort")
    assert result.status != 0
    assert "the last rank gives up" in result.stderr
    if pairing.launcher == "upmi" and pairing.method == "simple":
        assert result.status == 7
        assert result.stderr.count("the last rank gives up") == 1


def test_the_programs_of_the_manual_run(start, compile_c, with_libupmi, tmp_path):
    in_c, in_cpp = programs_in_man_page("libupmi.3")
    (tmp_path / "pids.c").write_text(in_c)
    (tmp_path / "last.cpp").write_text(in_cpp)
    result = start.run("-n", 3, compile_c(tmp_path / "pids.c", *with_libupmi))
    pids = re.findall(r"rank \d: rank 0 is pid (\d+)", result.stdout)
    assert (result.status, len(pids), len(set(pids))) == (0, 3, 1)
    last = compile_c(tmp_path / "last.cpp", "-std=c++17", "-O0", *with_libupmi, compiler="c++")
    result = start.run("-n", 3, last)
    assert (result.status, result.stdout) == (0, "last rank: 2\n" * 3)


def test_a_request_that_cannot_start_loses_no_put(start, contract):
    assert start.run("-n", 2, contract, "request-without-descriptor").status == 0


def test_the_contract_holds_alone(run, contract):
    result = run(contract, *CONTRACT, "largest")
    assert (result.status, result.stdout) == (0, "rank=0 method=single node=0/1 local=0/1\n")
    result = run(contract, "abort")
    assert result.status == 7
    assert "aborted with code 7: the last rank gives up" in result.stderr


@on("upmi", "hydra", "slurm-simple", "slurm-libpmi2", "slurm-libpmi", "openmpi")
def test_a_thread_can_abort_while_another_is_in_a_barrier(pairing, contract):
    result = pairing.run_to_abort(contract, "abort-beside-barrier")
    assert result.status != 0
    assert "aborted with code 9: from another thread" in result.stderr


@on("upmi", "upmi-pmix", "hydra", "slurm-simple", "slurm-libpmi2", "slurm-libpmi", "openmpi")
def test_a_pending_request_does_not_hold_back_an_abort(pairing, contract):
    result = pairing.run_to_abort(contract, "pending-request", "abort-here")
    assert result.status != 0
    assert "aborted with code 9: beside a request" in result.stderr


@on("upmi", "upmi-pmix", "upmi-libpmi2")
def test_a_pending_request_does_not_hold_back_an_exit(pairing, contract):
    result = pairing.run(contract, "pending-request", "destroy", "exit")
    assert result.status != 0
    assert re.search(r"rank 0 on \S+ exited", result.stderr)


@on("upmi", "upmi-pmix")
def test_no_request_waits_for_a_rank_that_has_left(pairing, contract):
    result = pairing.run(contract, "barrier", "rank-0-leaves-a-request")
    assert result.status != 0
    assert re.search(r"rank 0 on \S+ finalized", result.stderr)


@on("slurm-libpmi")
def test_slurm_is_initialised_for_an_abort_before_any_barrier(pairing, contract, compile_c):
    """Slurm needs that from 23.11 on. The wrapper shows the order with any version."""
    wrapper = compile_c("libpmi_wrapper.c", "-shared", "-fPIC", "-Wl,--no-as-needed", "-lpmi")
    result = pairing.run(contract, "abort", env={"UPMI_METHODS": f"libpmi:{wrapper}"})
    assert result.status != 0
    assert (pairing.place.folder / "abort").read_text().startswith("after slurm_init")


@on("slurm-simple")
def test_a_slow_server_does_not_miss_an_abort_beside_a_barrier(pairing, contract):
    assert pairing.run(contract, "hold-up-server", "abort-beside-barrier").status != 0


@on("upmi", "hydra", "slurm-libpmi")
@pytest.mark.parametrize("ending", ["finalize _exit", "destroy _exit", "exit", "exits"])
def test_no_thread_overtakes_an_abort(pairing, contract, ending):
    result = pairing.run_to_abort(contract, "begin-abort", *ending.split())
    assert result.status == 9 if pairing.launcher == "upmi" else result.status != 0
    assert "aborted with code 9: from another thread" in result.stderr


@on("upmi", "hydra", "slurm-libpmi2", "slurm-libpmi", "openmpi")
@pytest.mark.parametrize("step", ["rank-0-stalls", "rank-0-stalls-a-request"])
def test_a_timeout_ends_the_wait(pairing, contract, step):
    result = pairing.run_to_abort(contract, step, env={"UPMI_TIMEOUT": "3s"})
    assert result.status != 0
    assert "barrier timed out after 3 s" in result.stderr


@on("upmi", "hydra", "slurm-simple", "slurm-libpmi", "openmpi")
@pytest.mark.parametrize("setting", ["UPMI_TIMEOUT=soon", "UPMI_METHODS=absent"])
def test_a_rank_whose_init_failed_can_end_the_job(pairing, build_dir, setting):
    rank = "${PMI_RANK:-${PMIX_RANK:-$SLURM_PROCID}}"
    script = f"[ {rank} = 1 ] && export {setting}; exec {build_dir}/examples/ring"
    result = pairing.run_to_abort("sh", "-c", script)
    assert result.status != 0
    assert re.search(r"rank 1 on \S+ aborted with code 1: cannot join the job", result.stderr)


@on("upmi", "hydra", "slurm-libpmi2")
def test_a_forked_child_cannot_speak(pairing, contract):
    assert pairing.run(contract, "fork").status == 0


@on("upmi", "upmi-plain", "openmpi")
def test_the_largest_value_arrives(pairing, contract):
    assert pairing.run(contract, "largest").status == 0


@on("upmi")
def test_collectives_keep_memory_flat(pairing, contract):
    assert pairing.run(contract, "flat-memory").status == 0


@on("upmi", "upmi-plain")
def test_clients_in_a_row_leak_nothing(pairing, contract):
    assert pairing.run(contract, "generations").status == 0


@on("hydra", "slurm-simple", "openmpi")
def test_a_client_may_follow_another_elsewhere(pairing, contract):
    assert pairing.run(contract, "collectives", "second-init", "collectives").status == 0


@on("slurm-libpmi2")
def test_a_second_init_through_a_launchers_library_is_a_clear_error(pairing, contract):
    result = pairing.run(contract, "second-init")
    assert result.status != 0
    assert "allows only one init" in result.stderr


@on("slurm-simple")
def test_slurm_ignoring_a_second_programs_init_is_an_error(pairing, contract):
    first = f"echo {INIT} >&$PMI_FD; read -r <&$PMI_FD"
    result = pairing.run("bash", "-c", f"{first}; exec {contract}")
    assert result.status != 0
    assert "serve one init for each rank" in result.stderr


def test_fast_and_plain_ranks_share_a_job(start, contract):
    script = f"UPMI_FAST_PATH=$((PMI_RANK % 2)) exec {contract} {' '.join(CONTRACT)}"
    assert start.run("-n", 4, "sh", "-c", script).status == 0


def test_a_plain_pmi_rank_shares_barriers_with_libupmi(start, probe, contract):
    plain = [probe, "init", "barrier", "barrier", "finalize"]
    assert start.run("-n", 2, contract, "barrier", "barrier", ":", "-n", 1, *plain).status == 0


def test_simple_wins_when_pmix_is_offered_too(start, contract):
    result = start.run("-n", 2, "sh", "-c", f"exec {contract} locality")
    assert result.stdout.count("method=simple") == 2


def test_slurm_without_a_method_is_refused(slurm, contract):
    result = slurm.run("srun", "--mpi=none", "-n", 2, contract, env={"UPMI_METHODS": "^libpmi"})
    assert result.status == 1
    assert "SLURM_STEP_NUM_TASKS shows a launch of several ranks" in result.stderr
    assert "try srun --mpi=pmi2" in result.stderr


def test_slurms_libraries_must_prove_themselves(run, need, contract):
    need("libpmi", "libpmi2")
    result = run(contract, env={"UPMI_METHODS": "libpmi2,libpmi"})
    assert result.status == 1
    assert "finds no launcher" in result.stderr
    assert "works only under srun" in result.stderr


@on("hydra")
def test_a_wrapper_that_closes_the_socket_is_named(pairing, contract):
    result = pairing.run("bash", "-c", f"exec {contract} {{PMI_FD}}>&-")
    assert result.status != 0
    assert "usually a wrapper closed it" in result.stderr


@pytest.mark.parametrize("methods", ["", "simple,pmix"])
def test_a_rank_without_its_socket_does_not_stray_to_pmix(start, need, contract, methods):
    need("pmix")
    # Just after the rank's start, the supervisor still has a copy of the rank's end of the socket.
    script = f"""[ $PMI_RANK = 0 ] && exec sleep 600
        socket=$(readlink /proc/$$/fd/$PMI_FD); exec {{PMI_FD}}>&-
        while ls -l /proc/$PPID/fd 2>/dev/null | grep -qF "$socket"; do sleep 0.01; done
        exec {contract} locality"""
    result = start.run("-n", 2, "bash", "-c", script, env={"UPMI_METHODS": methods})
    assert result.status == 1
    assert "usually a wrapper closed it" in result.stderr


def test_a_pmi_port_that_only_stops_mpich_leaves_pmix(start, need, contract):
    need("pmix")
    port = "upmi-offers-this-job-no-PMI"
    result = start.run("--pmi=pmix", "-n", 2, "env", f"PMI_PORT={port}", contract, "locality")
    assert result.stdout.count("method=pmix") == 2


def test_a_fully_static_program_is_told_how_to_reach_pmix(
    run, need, upmi, compile_c, source_dir, build_dir
):
    need("pmix", "openmpi")
    flags = [f"-I{source_dir}/libupmi/include", f"{build_dir}/libupmi/libupmi.a", "-lstdc++", "-lm"]
    ring = compile_c(source_dir / "examples/ring.c", "-static", *flags)
    mpirun = ["mpirun.openmpi", "--oversubscribe", "-n"]
    result = run(*mpirun, 1, ring, env={"UPMI_PLUGIN_PATH": build_dir / "plugins"})
    assert result.status == 1
    assert "linked with -static cannot load libpmix" in result.stderr
    assert run(*mpirun, 1, upmi, "broker", "-n", 2, ring).stdout.count("hello from") == 2


def test_mpirun_inside_upmi_start_serves_its_own_ranks(start, need, contract):
    need("pmix", "openmpi")
    result = start.run("-n", 1, "mpirun.openmpi", "--oversubscribe", "-n", 2, contract, "locality")
    assert result.status == 0
    assert "rank=1 method=pmix" in result.stdout


@pytest.mark.parametrize("offer", ["none", "pmix"])
def test_tasks_of_an_inner_srun_are_not_the_outer_rank(slurm, need, upmi, contract, offer):
    need("pmix", "libpmi")
    outer = [upmi, "start", f"--pmi={offer}", "-n", 1]
    result = slurm.run(*outer, "srun", "--mpi=none", "-n", 2, contract, "locality")
    assert result.status == 0
    assert "rank=1 method=libpmi" in result.stdout


@pytest.mark.parametrize("offer, method", [("none", "single"), ("pmix", "pmix")])
def test_a_job_of_one_inside_each_srun_task_is_one(slurm, need, upmi, contract, offer, method):
    need("pmix")
    inner = [upmi, "start", f"--pmi={offer}", "-n", 1]
    result = slurm.run("srun", "--mpi=none", "-n", 2, *inner, contract, "locality")
    assert (result.status, result.stdout) == (0, f"rank=0 method={method} node=0/1 local=0/1\n" * 2)


def cray_rank(spawn, method, cray, rank, *argv, **env):
    env |= {"PALS_APID": "1", "PALS_RANKID": rank, "MOCK_SIZE": 2}
    return spawn(*argv, env=env | {"UPMI_METHODS": f"{method}:{cray}"})


@pytest.mark.parametrize("method", ["libpmi2", "libpmi"])
def test_crays_limits_are_kept_in_silence(spawn, contract, cray, method):
    steps = ["values", "collectives", "threads", "locality"]
    ranks = [cray_rank(spawn, method, cray, rank, contract, *steps) for rank in range(2)]
    for rank, result in enumerate(job.wait() for job in ranks):
        assert (result.status, result.stderr) == (0, "")
        assert result.stdout == f"rank={rank} method={method} node=0/1 local={rank}/2\n"


def test_crays_library_is_loaded_only_under_its_launcher(run, contract, cray, tmp_path):
    for name in ("libpmi2.so.0", "libpmi.so.0"):
        (tmp_path / name).symlink_to(cray)
    env = {"LD_LIBRARY_PATH": tmp_path}
    assert "method=single" in run(contract, "locality", env=env).stdout
    env |= {"PALS_APID": "1", "PALS_RANKID": 0, "MOCK_SIZE": 1}
    assert "method=libpmi2" in run(contract, "locality", env=env).stdout


def test_abort_exits_even_if_the_library_hangs(spawn, contract, cray):
    result = cray_rank(spawn, "libpmi2", cray, 1, contract, "abort").wait()
    assert result.status == 7
    assert "cray: abort 7 the last rank gives up" in result.stderr
