"""The real programs that the tests run against, and what to do when one is missing."""

from __future__ import annotations

import functools
import os
import re
import resource
import shutil
import subprocess
from pathlib import Path
from typing import Callable, NoReturn

import pytest


def succeeds(*argv: str) -> bool:
    try:
        return subprocess.run(argv, capture_output=True, check=False).returncode == 0
    except FileNotFoundError:
        return False


def programs(*names: str) -> bool:
    path = os.environ["PATH"] + ":/usr/sbin:/sbin"
    return all(shutil.which(name, path=path) for name in names)


def has_module(name: str) -> bool:
    """Without importing it, which may take seconds."""
    find = f"import importlib.util; exit(not importlib.util.find_spec({name!r}))"
    return succeeds("/usr/bin/python3", "-c", find)


def header(name: str) -> bool:
    return succeeds("cc", "-E", "-xc", "-include", name, os.devnull)


@functools.cache
def open_mpi_version() -> int:
    """The major version of the system's Open MPI, or 0. Version 5 has a new launcher, and ULFM."""
    if not programs("mpicc.openmpi", "mpirun.openmpi"):
        return 0
    said = subprocess.check_output(["mpicc.openmpi", "--showme:version"], text=True)
    return int(re.findall(r"Open MPI (\d+)", said)[0])


PEERS: dict[str, Callable[[], bool]] = {
    "hydra": lambda: programs("mpiexec.hydra"),
    "mpich": lambda: programs("mpicc.mpich", "mpiexec.hydra"),
    "openmpi": lambda: programs("mpicc.openmpi", "mpirun.openmpi"),
    "openmpi4": lambda: open_mpi_version() == 4,
    "mpi4py": lambda: succeeds("/usr/bin/python3", "-c", "import mpi4py"),
    "pip": lambda: succeeds("/usr/bin/python3", "-c", "import ensurepip, venv"),
    "torch": lambda: has_module("torch"),
    "pmix": lambda: succeeds("pkg-config", "--exists", "pmix"),
    "libdw": lambda: succeeds("pkg-config", "--exists", "libdw"),
    "hwloc": lambda: succeeds("pkg-config", "--exists", "hwloc"),
    "libpmi": lambda: header("slurm/pmi.h"),
    "libpmi2": lambda: header("slurm/pmi2.h"),
    "slurm": lambda: programs("slurmctld", "slurmd", "srun", "munged", "ip"),
    "sshd": lambda: programs("sshd", "ssh", "ip"),
    "root": lambda: os.geteuid() == 0,
    "namespaces": lambda: succeeds("unshare", "--net", "--mount", "--pid", "--fork", "true"),
}


# Each of conda-forge's libraries: its package, and the settings that it runs with.
CONDA_MPIS: dict[str, tuple[str, dict[str, str]]] = {
    "mpich5": ("mpich", {}),
    "openmpi5": ("openmpi", {}),
    "mvapich": ("mvapich", {}),
    "mvapich-pmi2": ("mvapich", {"MPIR_CVAR_PMI_VERSION": "2"}),
    "intel": ("impi_rt", {}),
}


@functools.cache
def present(peer: str) -> bool:
    return PEERS[peer]() if peer in PEERS else programs(peer)


def in_ci() -> bool:
    return os.environ.get("CI") == "true"


def werror() -> list[str]:
    """A newer compiler's warning must not fail a user's tests."""
    return ["-Werror"] if in_ci() else []


def missing(what: str) -> NoReturn:
    """Skip the test, visibly; in CI, where everything is installed, fail it."""
    if in_ci():
        pytest.fail(f"needs {what}", pytrace=False)
    pytest.skip(f"needs {what}")


def need_core_files() -> str:
    """Skip the test unless a crash can leave a core file in its folder. Returns its pattern."""
    pattern = Path("/proc/sys/kernel/core_pattern").read_text().strip()
    if set(pattern) & set("|/@") or resource.getrlimit(resource.RLIMIT_CORE)[1] >= 0:
        pytest.skip("needs plain core files")
    return pattern


def need(*peers: str) -> None:
    """Require each of `peers`: a key of PEERS, or the name of a program."""
    for peer in peers:
        if not present(peer):
            missing(peer)


def need_extra(peer: str) -> None:
    """Require a peer that is too large for ./dev test to install, unless CI=true."""
    if not present(peer):
        missing(f"{peer}: run ./dev peers")


def conda_peer(name: str) -> Path:
    """The prefix of one of conda-forge's MPIs, or of its libpmix, PyTorch, JAX or py-spy."""
    prefix = Path(os.environ.get("UPMI_PEERS", os.devnull), name).resolve()
    if not (prefix / "bin").is_dir():
        missing(f"conda-forge's {name}: run ./dev peers")
    return prefix


def python_with_torch(version: int) -> str:
    """An interpreter that has PyTorch 1 or 2. The system's is PyTorch 1 on Debian 12 only."""
    if version == 2:
        return str(conda_peer("pytorch") / "bin/python")
    need_extra("torch")
    return "/usr/bin/python3"


def torchrun(version: int) -> list[str]:
    """The command, for any program, and quick to notice that a worker has ended."""
    command = [python_with_torch(version), "-m", "torch.distributed.run", "--no_python"]
    # PyTorch 1.13 cannot parse its own defaults for these two under Python 3.11. These values
    # concern only a tenth worker.
    defaults = ["--redirects=9:1", "--tee=9:1"] if version == 1 else []
    return [*command, *defaults, "--monitor_interval=0.1"]


def mpirun_of(version: int) -> str:
    """The mpirun of Open MPI 4 or 5, for a test that compares upmi with that very launcher."""
    if version == 4:
        need("openmpi4")
    if open_mpi_version() == version:
        return "mpirun.openmpi"
    return str(conda_peer("openmpi") / "bin/mpirun")


def open_mpi_5() -> str:
    """The name, for build_for, of an Open MPI 5: the system's if possible, else conda-forge's."""
    return "openmpi" if open_mpi_version() >= 5 else "openmpi5"
