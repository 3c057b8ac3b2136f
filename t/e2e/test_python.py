"""The Python module: one body under every launcher, and each way in which a program ends."""

import os
import re
import signal
import sys

import pytest

from harness import alive, eventually, is_idle, threads
from pairings import on

LAUNCHERS = "upmi", "upmi-pmix", "hydra", "openmpi", "slurm-simple", "slurm-pmix"


@pytest.fixture
def python(build_dir):
    path = f"PYTHONPATH={build_dir}/libupmi/python"
    return ["env", path, sys.executable]


@pytest.fixture
def contract(python, source_dir):
    return [*python, source_dir / "t/e2e/programs/python_contract.py"]


@on(*LAUNCHERS)
def test_the_contract_holds(pairing, contract):
    result = pairing.run(*contract, "everything")
    assert result.status == 0
    assert sorted(result.stdout.splitlines()) == [
        f"rank {rank} of 3 through {pairing.method}" for rank in range(3)
    ]


def test_the_contract_holds_alone(run, contract):
    result = run(*contract, "everything")
    assert (result.status, result.stdout) == (0, "rank 0 of 1 through single\n")


@on(*LAUNCHERS)
def test_an_exception_aborts_the_job_with_its_traceback(pairing, contract):
    result = pairing.run_to_abort(*contract, "exception")
    assert result.status != 0
    assert re.search(r'python_contract.py", line \d+, in exception', result.stderr)
    assert "aborted with code 1: ValueError: no such device" in result.stderr


def test_an_exit_waits_for_a_pending_request(start, contract):
    assert start.run("-n", 2, *contract, "exit_beside_request").status == 0


def test_an_abort_keeps_buffered_output(start, contract):
    result = start.run("-n", 2, *contract, "abort")
    assert (result.status, result.stdout) == (7, "last words\n")


def test_leaving_the_block_does_not_overtake_another_threads_abort(start, contract):
    result = start.run("-n", 1, *contract, "abort_in_thread")
    assert result.status == 7
    assert "aborted with code 7: giving up" in result.stderr


def test_a_client_that_is_left_open_ends_as_the_program_does(start, contract):
    assert start.run("-n", 2, *contract, "unclosed-data").status == 0
    result = start.run("-n", 2, *contract, "unclosed-exception")
    assert result.status == 1
    assert "aborted with code 1: ValueError: no such device" in result.stderr


WAITS = pytest.mark.parametrize(
    "scene",
    "wait wait_for_request unclosed-wait_for_request await_request get_behind_request".split(),
)


@WAITS
def test_ctrl_c_ends_a_wait(start, contract, scene):
    job = start.spawn("-n", 2, *contract, scene)
    job.await_output("waiting in")
    waiter = int(job.stdout.split()[-1])
    eventually(lambda: len(threads(waiter)) > 1 and is_idle(waiter), "the barrier to begin")
    os.kill(waiter, signal.SIGINT)
    result = job.wait()
    assert result.status == 130
    assert "aborted with code 130: KeyboardInterrupt" in result.stderr


@WAITS
def test_a_handler_may_exit_from_a_wait(start, contract, scene):
    job = start.spawn("--keep-going", "-n", 2, *contract, scene)
    job.await_output("waiting in")
    waiter = int(job.stdout.split()[-1])
    eventually(lambda: len(threads(waiter)) > 1 and is_idle(waiter), "the barrier to begin")
    os.kill(waiter, signal.SIGTERM)
    eventually(lambda: not alive(waiter), "the rank to exit")
    job.process.terminate()
    assert "Traceback" not in job.wait().stderr


def test_a_timeout_is_a_timeout_error(start, python):
    code = """if True:
        import signal, upmi
        with upmi.Client(timeout=2) as job:
            try:
                signal.pause() if job.rank else job.barrier()
            except TimeoutError as error:
                job.abort(5, error.status.name)
    """
    result = start.run("-n", 2, *python, "-c", code)
    assert result.status == 5
    assert "ETIMEDOUT" in result.stderr


WORKERS = """
import multiprocessing, sys
import upmi

def join():
    try:
        upmi.Client(timeout=20)
    except upmi.Error as error:
        assert upmi.Client(methods="single").size == 1
        sys.exit(0 if any(reason in str(error) for reason in REASONS) else str(error))
    sys.exit("the worker has joined")

def start_workers():
    for way in ("fork", "spawn"):
        worker = multiprocessing.get_context(way).Process(target=join)
        worker.start()
        worker.join()
        assert worker.exitcode == 0, way

REASONS = "forked this one", "has joined the job", "has used libpmi before"
if __name__ == "__main__" and sys.argv[1] == "client":
    with upmi.Client() as job:
        start_workers()
        assert len(job.allgather(b"")) == 3
elif __name__ == "__main__":
    from mpi4py import MPI
    start_workers()
    assert MPI.COMM_WORLD.allreduce(1) == 3
"""


@on(*LAUNCHERS, "hydra-port", "slurm-libpmi")
def test_a_worker_cannot_join_in_its_parents_name(pairing, python, tmp_path):
    (tmp_path / "workers.py").write_text(WORKERS)
    result = pairing.run(*python, "workers.py", "client")
    assert (result.status, result.stderr) == (0, "")


@on("openmpi", "slurm-pmix")
def test_a_worker_of_an_mpi_rank_cannot_join_in_its_name(pairing, need, python, tmp_path):
    need("mpi4py")
    (tmp_path / "workers.py").write_text(WORKERS)
    one_machine = {"OMPI_MCA_btl_tcp_if_include": "lo"}
    assert pairing.run(*python, "workers.py", "mpi", env=one_machine).status == 0


def test_under_upmi_a_refused_worker_does_not_end_the_job(start, need, python):
    need("mpi4py")
    code = """if True:
        import os, upmi
        from mpi4py import MPI
        if os.fork() == 0:
            try:
                upmi.Client(timeout=20)
            except upmi.Error as error:
                os._exit("has joined the job as this rank" not in str(error))
            os._exit(1)
        assert os.wait()[1] == 0
        MPI.COMM_WORLD.barrier()
    """
    assert start.run("-n", 2, *python, "-c", code).status == 0


@on("hydra", "openmpi", "slurm-libpmi")
def test_only_one_of_a_ranks_workers_can_join_for_it(pairing, python):
    code = """if True:
        import os, upmi
        reader, writer = os.pipe()
        if os.fork() == 0:
            os.read(reader, 1)
            try:
                upmi.Client(timeout=20)
            except upmi.Error as error:
                os._exit("has joined the job as this rank" not in str(error))
            os._exit(1)
        with upmi.Client() as job:
            os.write(writer, b"!")
            assert os.wait()[1] == 0
            job.barrier()
    """
    assert pairing.run(*python, "-c", code).status == 0


@on("hydra")
def test_the_keeper_holds_no_pipe_and_ends_with_its_rank(pairing, python):
    code = """if True:
        import contextlib, glob, os, upmi
        reader, writer = os.pipe2(0)
        launcher = os.readlink("/proc/self/fd/" + os.environ["PMI_FD"])
        upmi.Client().finalize()
        os.close(writer)
        assert os.read(reader, 1) == b""
        for output in glob.glob("/proc/[0-9]*/fd/1"):
            with contextlib.suppress(OSError):
                if os.readlink(output) == launcher:
                    os.write(1, output.split("/")[2].encode() + b"\\n")
        os._exit(0)
    """
    result = pairing.run(*python, "-c", code)
    keepers = [int(pid) for pid in result.stdout.split()]
    assert (result.status, len(keepers)) == (0, 3)
    eventually(lambda: not any(map(alive, keepers)), "the keepers to end")


@on("upmi", "openmpi")
@pytest.mark.parametrize("imports", ["import upmi; from mpi4py import MPI", "import upmi"])
def test_a_client_works_beside_mpi4py(pairing, need, python, imports):
    need("mpi4py", "pmix")
    code = f"""if True:
        {imports}
        with upmi.Client() as job:
            from mpi4py import MPI
            mine = b"%d" % job.rank
            assert job.allgather(mine) == MPI.COMM_WORLD.allgather(mine) == [b"0", b"1", b"2"]
    """
    assert pairing.run(*python, "-c", code).status == 0
