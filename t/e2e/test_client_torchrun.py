"""torchrun serves no PMI, so its workers must not take an outer launcher's for their own."""

import pytest

import peers

CURE = "start the workers with upmi start --torch in place of torchrun"
# What torchrun does, without the seconds that PyTorch takes to load. It passes the sockets on too.
WORKERS = """export TORCHELASTIC_RUN_ID=none
for rank in $(seq 0 $(($1 - 1))); do
    RANK=$rank LOCAL_RANK=$rank WORLD_SIZE=$1 LOCAL_WORLD_SIZE=$1 "${@:2}" &
done; wait"""


@pytest.fixture(params=["upmi", "upmi-pmix", "hydra", "openmpi", "slurm-pmi2", "slurm-none"])
def one_task(request, upmi, need):
    """one_task(*argv) runs that as a job of one rank."""
    need("pmix", "hydra", "openmpi", "libpmi")
    launcher, _, offer = request.param.partition("-")
    place = request.getfixturevalue("slurm" if launcher == "slurm" else "here")
    command = {
        "upmi": [upmi, "start", f"--pmi={offer or 'auto'}"],
        "hydra": ["mpiexec.hydra"],
        "openmpi": ["mpirun.openmpi"],
        "slurm": ["srun", f"--mpi={offer}"],
    }[launcher]
    return lambda *argv: place.run(*command, "-n", 1, *argv, timeout=120)


def test_workers_inside_a_rank_are_refused(one_task, script, upmi):
    result = one_task(script("workers", WORKERS), 2, upmi, "pmi", "info")
    assert (result.stdout, result.stderr.count(CURE)) == ("", 2)


@pytest.mark.parametrize("one_task", ["openmpi", "slurm-pmi2"], indirect=True)
def test_workers_of_the_real_torchrun_are_refused(one_task, upmi):
    peers.need_extra("torch")
    torchrun = ["/usr/bin/python3", "-m", "torch.distributed.run", "--nproc_per_node=2"]
    # Debian's PyTorch 1.13 cannot parse its own defaults for these two under Python 3.11.
    torchrun += ["--redirects=1", "--tee=1"]
    torchrun += ["--rdzv_backend=c10d", "--rdzv_endpoint=127.0.0.1:0", "--monitor_interval=0.1"]
    result = one_task(*torchrun, "--no_python", upmi, "pmi", "info")
    assert (result.status, result.stdout) == (1, "")
    assert CURE in result.stderr


def test_a_worker_is_not_the_rank_that_has_its_number(start, script, upmi):
    result = start.run("-n", 2, script("workers", WORKERS), 2, upmi, "pmi", "info")
    assert (result.stdout, result.stderr.count(CURE)) == ("", 4)


def test_workers_can_join_under_upmi_start_with_torch(start, upmi):
    result = start.run("--torch", "-n", 2, "sh", "-c", f"{upmi} pmi info; true")
    assert result.stdout.count("size=2 method=simple") == 2


def test_a_worker_may_ask_to_run_alone(start, script, upmi):
    result = start.run(script("workers", WORKERS), 2, upmi, "pmi", "--method=single", "info")
    assert result.stdout.count("size=1 method=single") == 2


def test_a_worker_may_launch_a_job_of_its_own(run, script, upmi):
    inner = [upmi, "start", "-n", 3, "sh", "-c", f"{upmi} pmi info; true"]
    assert run(script("workers", WORKERS), 2, *inner).stdout.count("size=3 method=simple") == 6


def test_one_worker_for_each_rank_is_that_rank(start, upmi):
    variables = "RANK=$((1 - PMI_RANK)) LOCAL_RANK=0 WORLD_SIZE=2 LOCAL_WORLD_SIZE=1"
    result = start.run("-n", 2, "sh", "-c", f"{variables} {upmi} pmi info; true")
    assert result.stdout.count("size=2 method=simple") == 2
