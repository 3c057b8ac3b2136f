"""Programs that were linked against Slurm's libpmi and libpmi2, run unchanged on ours."""

import subprocess
import sys

import pytest

ON_ONE_NODE = {
    "pmi": [f"rank {rank} of 3, clique of 3 from 0" for rank in range(3)],
    "pmi2": [f"rank {r} of 3, between r{(r + 2) % 3} and r{(r + 1) % 3}" for r in range(3)],
}


@pytest.fixture(params=["pmi", "pmi2"])
def api(request, need):
    need("lib" + request.param)
    return request.param


@pytest.fixture
def program(compile_c, api):
    return compile_c(f"lib{api}_user.c", "-I/usr/include/slurm", f"-l{api}")


@pytest.fixture
def folder(build_dir):
    return build_dir / "libupmi" / "compat"


@pytest.fixture
def on_ours(folder, program):
    return ["env", f"LD_LIBRARY_PATH={folder}", program]


def lines(result):
    assert result.status == 0
    return sorted(result.stdout.splitlines())


def functions(library):
    table = subprocess.check_output(["nm", "-D", "--defined-only", library], text=True)
    return {line.split()[-1] for line in table.splitlines() if " T PMI" in line}


def test_they_have_every_function_that_slurms_have(api, folder):
    theirs = subprocess.check_output(["cc", f"-print-file-name=lib{api}.so.0"], text=True).strip()
    assert functions(folder / f"lib{api}.so.0") == functions(theirs) != set()


def test_they_answer_as_slurms_do(slurm, api, program, on_ours):
    layout = ["-N", 2, "-n", 3]
    theirs = slurm.run("srun", "--mpi=pmi2" if api == "pmi2" else "--mpi=none", *layout, program)
    ours = slurm.run("srun", "--mpi=pmi2", *layout, *on_ours)
    assert len(lines(ours)) == 3
    assert lines(ours) == lines(theirs)


def test_they_work_under_hydra(run, need, api, on_ours):
    need("hydra")
    assert lines(run("mpiexec.hydra", "-n", 3, *on_ours, "names")) == ON_ONE_NODE[api]
    result = run("mpiexec.hydra", "-n", 3, *on_ours, "abort")
    assert result.status != 0
    assert "giving up" in result.stderr


@pytest.mark.parametrize("fast", ["1", "0"])
def test_they_take_the_fast_path(start, api, on_ours, fast):
    result = start.run("-n", 3, *on_ours, "names", env={"UPMI_DEBUG": "1", "UPMI_FAST_PATH": fast})
    assert lines(result) == ON_ONE_NODE[api]
    assert ("cmd=upmi_barrier" in result.stderr) == (fast == "1")


def test_they_abort_with_the_code(start, on_ours):
    result = start.run("-n", 3, *on_ours, "abort")
    assert result.status == 7
    assert result.stderr.count("giving up") == 1


def test_they_abort_after_a_failed_init(slurm, on_ours):
    script = '[ $PMI_RANK = 1 ] && export UPMI_TIMEOUT=soon; exec "$@"'
    result = slurm.run("srun", "--mpi=pmi2", "-n", 2, "sh", "-c", script, "sh", *on_ours)
    assert result.status != 0
    assert "rank 1 on node0 aborted with code 1: cannot init" in result.stderr


def test_init_and_finalize_may_race_other_calls(start, compile_c, source_dir, folder):
    flags = [f"-I{source_dir}/libupmi/compat/include", f"-L{folder}", f"-Wl,-rpath,{folder}"]
    program = compile_c("drop_in_threads.c", *flags, "-lpmi", "-pthread")
    assert start.run("-n", 1, program, env={"MALLOC_PERTURB_": "85"}).status == 0


def test_drop_ins_share_the_connection_with_a_client_that_came_first(run, need, folder, build_dir):
    need("hydra")
    code = f"""if True:
        import ctypes, upmi
        with upmi.Client() as job:
            pmi = ctypes.CDLL("{folder}/libpmi.so.0")
            assert pmi.PMI_Init(ctypes.byref(ctypes.c_int())) == 0
            assert pmi.PMI_Barrier() == pmi.PMI_Finalize() == 0
            assert job.allgather(b"%d" % job.rank) == [b"0", b"1"]
    """
    env = {"PYTHONPATH": build_dir / "libupmi/python"}
    assert run("mpiexec.hydra", "-n", 2, sys.executable, "-c", code, env=env).status == 0


def test_a_drop_ins_abort_passes_a_clients_relay(run, folder, source_dir, build_dir):
    """On one CPU, the relay's thread often runs only once the aborting thread waits."""
    code = f"""if True:
        import ctypes, os, upmi
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
        job = upmi.Client()
        pmi = ctypes.CDLL("{folder}/libpmi.so.0")
        assert pmi.PMI_Init(ctypes.byref(ctypes.c_int())) == 0
        pmi.PMI_Abort(7, b"the cause")
    """
    launcher = [sys.executable, source_dir / "t/e2e/programs/pmi1_launcher.py", 1]
    env = {"PYTHONPATH": build_dir / "libupmi/python"}
    assert run(*launcher, sys.executable, "-c", code, env=env).stdout.startswith("abort 7")


def test_they_spawn(start, folder, program):
    """The children get the launcher's environment, so that is where the path goes."""
    result = start.run("-n", 2, program, "spawn", env={"LD_LIBRARY_PATH": folder})
    assert lines(result).count("child of the-parent") == 2


def test_libupmi_does_not_take_them_for_a_launchers_library(run, api, folder, build_dir):
    methods = f"lib{api}:{folder}/lib{api}.so.0"
    result = run(build_dir / "examples" / "ring", env={"UPMI_METHODS": methods})
    assert result.status == 1
    assert "is upmi's own drop-in" in result.stderr
