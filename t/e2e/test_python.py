"""The Python module: one body under every launcher, and each way in which a program ends."""

import os
import re
import signal
import sys

import pytest

from harness import alive, eventually, threads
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


def test_ctrl_c_ends_a_wait(start, contract):
    job = start.spawn("-n", 2, *contract, "wait")
    job.await_output("waiting in")
    waiter = int(job.stdout.split()[-1])
    eventually(lambda: len(threads(waiter)) > 1, "the barrier to begin")
    os.kill(waiter, signal.SIGINT)
    result = job.wait()
    assert result.status == 130
    assert "aborted with code 130: KeyboardInterrupt" in result.stderr


def test_a_handler_may_exit_from_a_wait(start, contract):
    job = start.spawn("--keep-going", "-n", 2, *contract, "wait")
    job.await_output("waiting in")
    waiter = int(job.stdout.split()[-1])
    eventually(lambda: len(threads(waiter)) > 1, "the barrier to begin")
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


@pytest.mark.parametrize("imports", ["import upmi; from mpi4py import MPI", "import upmi"])
def test_it_works_beside_mpi4py(start, need, python, imports):
    need("mpi4py", "pmix")
    code = f"""if True:
        {imports}
        with upmi.Client() as job:
            from mpi4py import MPI
            mine = b"%d" % job.rank
            assert job.allgather(mine) == MPI.COMM_WORLD.allgather(mine) == [b"0", b"1"]
    """
    assert start.run("-n", 2, *python, "-c", code).status == 0
