"""Runs the commands of docs/recipes.md."""

import json
import os
from pathlib import Path
import re
import shutil

import pytest

from harness import eventually
import pages
import peers
from test_torch import TRAIN

SECTIONS = pages.read("docs/recipes.md")
RECIPES = {title: section.text("sh") for title, section in SECTIONS.items() if section.blocks}
REQUEUE = "A job that outlives its time limit"
RESTART = "A job that restarts after a failure"
ULFM = "Going on without a dead rank"
ANY_LAUNCHER = "One PyTorch or JAX script for every launcher"
FILES = {
    "app.c": """
#include <mpi.h>
#include <stdio.h>
int main(void) {
  int one = 1, ranks = 0;
  MPI_Init(NULL, NULL);
  MPI_Allreduce(&one, &ranks, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
  printf("sum %d\\n", ranks);
  return MPI_Finalize();
}
""",
    "CMakeLists.txt": """
cmake_minimum_required(VERSION 3.20)
project(app C)
find_package(MPI REQUIRED)
add_executable(app app.c)
target_link_libraries(app MPI::MPI_C)
enable_testing()
add_test(NAME app COMMAND ${MPIEXEC_EXECUTABLE} ${MPIEXEC_NUMPROC_FLAG} 3 $<TARGET_FILE:app>)
set_tests_properties(app PROPERTIES PASS_REGULAR_EXPRESSION "sum 3")
""",
    "script.py": "from mpi4py import MPI\nprint(f'sum {MPI.COMM_WORLD.allreduce(1)}\\n', end='')",
    "train.py": TRAIN,
}
# What each needs, and what it has to print how often.
ON_THIS_HOST = {
    "MPI with OpenMP": (["hwloc"], {"sum 2": 2, "sum 1": 1, "cpus=112-127 ./app": 1}),
    "GPUs": (["hwloc"], {"sum 2": 4}),
    "mpi4py": (["mpi4py"], {"sum 4": 4}),
    "CMake and ctest": (["cmake", "make"], {"100% tests passed": 1}),
    "One rank under gdb or valgrind": (["gdb", "valgrind"], {"sum 2": 4, "exited normally": 1}),
    "Containers": (["namespaces"], {"sum 2": 2}),
    "Coming from mpirun or Hydra": ([], {"[1,0]<stdout>:sum 2": 1, "[1,1]<stdout>:sum 2": 1}),
}


@pytest.fixture
def env(tmp_path, upmi, build_dir, compile_mpi):
    """Writes the recipes' files, and returns their environment."""
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    shutil.copy(compile_mpi("mpich", tmp_path / "app.c"), tmp_path)
    path = f"{Path(upmi).parent}:/usr/bin:{os.environ['PATH']}"
    paths = {"PATH": path, "PYTHONPATH": build_dir / "libupmi/python"}
    return paths | {"CUDA_VISIBLE_DEVICES": "0,1", "UCX_TLS": "self,sm"}


def test_every_recipe_has_a_test():
    elsewhere = "A batch script", REQUEUE, RESTART, "Spare hosts", ULFM, "PyTorch", ANY_LAUNCHER
    assert set(RECIPES) == {*ON_THIS_HOST, *elsewhere}


@pytest.mark.parametrize("title", ON_THIS_HOST)
def test_on_this_host(run, need, env, title):
    needs, expected = ON_THIS_HOST[title]
    need(*needs)
    if title == "MPI with OpenMP":
        env["HWLOC_SYNTHETIC"] = "pack:1 core:2 pu:1"
    result = run("bash", "-ec", RECIPES[title], env=env, timeout=240)
    assert result.status == 0
    assert {text: result.stdout.count(text) for text in expected} == expected


def test_the_batch_script(slurm, env, tmp_path):
    (tmp_path / "job").write_text(RECIPES["A batch script"])
    assert slurm.run("sbatch", "--wait", "--output=log", "job", env=env, timeout=120).status == 0
    assert (tmp_path / "log").read_text().count("sum 4") == 4
    ranks = json.loads((tmp_path / "verdict.json").read_text())["ranks"]
    assert len(ranks) == 4 and all(rank["cpus"] for rank in ranks)


def test_the_job_that_outlives_its_time_limit(cluster, env, compile_mpi, tmp_path):
    """The jobs run side by side, since Slurm checks time limits only twice a minute."""
    # Slurm holds a requeued job until its credential has expired, by default for two minutes.
    slurm = cluster("with-slurm", "-N", 2, "-c", "AuthInfo=cred_expire=5")
    slurm.env |= {name: str(value) for name, value in env.items()}
    slurm.env |= {"OMPI_MCA_btl_tcp_if_include": "lo", "UCX_TLS": "all"}
    (tmp_path / "job").write_text(RECIPES[REQUEUE])
    logs = {}
    for mpi in "mpich", "openmpi":
        for nodes in 1, 2:
            folder = tmp_path / f"{mpi}-{nodes}"
            folder.mkdir()
            shutil.copy(compile_mpi(mpi, "mpi_checkpoint.c"), folder / "app")
            argv = "sbatch", "--parsable", "--time=1", f"-N{nodes}", "-n2", "-D", folder, "-olog"
            logs[slurm.control(*argv, "job").strip()] = folder / "log"

    (tmp_path / "cancelled").mkdir()
    shutil.copy(tmp_path / "mpich-1/app", tmp_path / "cancelled")
    log = tmp_path / "cancelled/log"
    cancelled = slurm.control("sbatch", "--parsable", "-D", log.parent, "-olog", "job").strip()
    eventually(lambda: log.exists() and "ready" in log.read_text(), "the job to cancel", 60)
    slurm.control("scancel", cancelled)

    def all_have(text):
        return all(log.exists() and log.read_text().count(text) == 2 for log in logs.values())

    eventually(lambda: all_have("finished"), "the second runs", 240)
    eventually(lambda: not slurm.control("squeue", "-h"), "the jobs to end")
    assert "Restarts=0" in slurm.control("scontrol", "show", "job", cancelled)
    for job, log in logs.items():
        text = log.read_text()
        assert "DUE TO TIME LIMIT" in text and text.count("saved") == 2
        for rank in 0, 1:
            steps = [int(step) for step in re.findall(rf"^rank {rank} step (\d+)$", text, re.M)]
            assert len(steps) > 1 and steps == list(range(len(steps)))
        shown = slurm.control("scontrol", "show", "job", job)
        assert "JobState=COMPLETED" in shown and "Restarts=1" in shown


def fail_if(condition, folder, script):
    """Puts a wrapper in the place of ./app, in which rank 0 fails if `condition` holds."""
    (folder / "app").rename(folder / "solver")
    script("app", f'[ "$UPMI_RANK" = 0 ] && {condition} && exit 1; exec ./solver')


def test_the_job_that_restarts(run, env, script, tmp_path):
    fail_if('[ "$UPMI_RESTART_COUNT" = 0 ]', tmp_path, script)
    result = run("bash", "-ec", RECIPES[RESTART], env=env, timeout=240)
    assert result.status == 0 and "restarting (1 of 5)" in result.stderr
    assert (tmp_path / "logs/3.out").read_text() == "sum 4\n"


def test_spare_hosts(slurm, env, script, tmp_path):
    fail_if('[ "$(hostname)" = node0 ]', tmp_path, script)
    (tmp_path / "job").write_text(RECIPES["Spare hosts"])
    assert slurm.run("sbatch", "--wait", "--output=log", "job", env=env, timeout=120).status == 0
    log = (tmp_path / "log").read_text()
    assert "node2 replaces node0, which has failed twice" in log and log.count("sum 4") == 4


def test_going_on_without_a_dead_rank(run, env, build_for, source_dir, tmp_path):
    shutil.copy(build_for(peers.open_mpi_5(), source_dir / "examples/survive.c"), tmp_path)
    result = run("bash", "-ec", RECIPES[ULFM], env=env, timeout=240)
    assert result.status == 0 and result.stdout.endswith("step 2: 3 ranks\nstep 3: 3 ranks\n")
    assert result.stderr.count("the job goes on without it") == 1


def test_pytorch(hosts, env):
    peers.need_extra("torch")
    result = hosts.run("bash", "-ec", RECIPES["PyTorch"], env=env, timeout=240)
    assert (result.status, result.stdout.count("sum 6")) == (0, 4)


def test_one_script_for_every_launcher(hosts, env, tmp_path):
    peers.need_extra("torch")
    script = SECTIONS[ANY_LAUNCHER].blocks[0]
    (tmp_path / script.file).write_text(script.text)
    del env["CUDA_VISIBLE_DEVICES"]
    result = hosts.run("bash", "-ec", RECIPES[ANY_LAUNCHER], env=env, timeout=240)
    assert (result.status, result.stdout) == (0, "total 3\n" * 2)
