"""The pairings of method and launcher in the table of upmi-methods(7)."""

import pytest

from harness import eventually
import peers

TWO_NODES = ["-N", 2, "-n", 3]
ANY_PORT = ["--rdzv_backend=c10d", "--rdzv_endpoint=127.0.0.1:0"]

# name: (method, launcher, its arguments, environment)
PAIRINGS = {
    "upmi": ("simple", "upmi", ["-n", 3], {}),
    "upmi-plain": ("simple", "upmi", ["-n", 3], {"UPMI_FAST_PATH": "0"}),
    "upmi-libpmi2": ("libpmi2", "upmi", ["-n", 3], {"UPMI_METHODS": "libpmi2"}),
    "upmi-pmix": ("pmix", "upmi", ["--pmi=pmix", "-n", 3], {}),
    "hydra": ("simple", "hydra", ["-n", 3], {}),
    "hydra-port": ("simple", "hydra", ["-pmi-port", "-n", 3], {}),
    "hydra5": ("simple", "hydra5", ["-n", 3], {}),
    "slurm-simple": ("simple", "srun", ["--mpi=pmi2", *TWO_NODES], {}),
    "slurm-libpmi2": ("libpmi2", "srun", ["--mpi=pmi2", *TWO_NODES], {"UPMI_METHODS": "^simple"}),
    "slurm-libpmi": ("libpmi", "srun", ["--mpi=none", *TWO_NODES], {}),
    "slurm-pmix": ("pmix", "srun", ["--mpi=pmix", *TWO_NODES], {}),
    "openmpi": ("pmix", "openmpi", ["--oversubscribe", "-n", 3], {}),
    "openmpi5": ("pmix", "openmpi5", ["--oversubscribe", "-n", 3], {}),
    # With this rendezvous, the agent of PyTorch 2 serves a store, and that of PyTorch 1 does not.
    "torchrun1": ("torchrun", "torchrun1", [*ANY_PORT, "--nproc_per_node=3"], {}),
    "torchrun2": ("torchrun", "torchrun2", [*ANY_PORT, "--nproc_per_node=3"], {}),
}


class Pairing:
    """One row of PAIRINGS, ready to run three ranks."""

    def __init__(self, name, request):
        self.method, self.launcher, arguments, self.env = PAIRINGS[name]
        if self.method not in ("simple", "torchrun"):
            peers.need(self.method)
        self.place = request.getfixturevalue("slurm" if self.launcher == "srun" else "here")
        self.command = [*self.program(request), *arguments]

    def program(self, request):
        if self.launcher == "upmi":
            return [request.getfixturevalue("upmi"), "start"]
        if self.launcher in ("hydra5", "openmpi5"):
            prefix = peers.conda_peer("mpich" if self.launcher == "hydra5" else "openmpi")
            return [prefix / "bin" / "mpiexec"]
        if self.method == "torchrun":
            return peers.torchrun(int(self.launcher[-1]))
        if self.launcher == "srun":
            return ["srun"]
        peers.need(self.launcher)
        return ["mpiexec.hydra" if self.launcher == "hydra" else "mpirun.openmpi"]

    def spawn(self, *argv, env=None):
        return self.place.spawn(*self.command, *argv, env=self.env | (env or {}))

    def run(self, *argv, env=None):
        return self.spawn(*argv, env=env).wait(120)

    def run_to_abort(self, *argv, env=None):
        """Open MPI's launchers sometimes deadlock after they have ended the ranks, so watch those.

        Version 5's does so in libpmix, when a rank is lost while a fence completes.
        """
        if self.launcher not in ("openmpi", "openmpi5"):
            return self.run(*argv, env=env)
        job = self.spawn(*argv, env=env)
        job.await_output("aborted with code")
        eventually(lambda: set(job.members()) <= {job.pid}, "the ranks to end")
        return job.finish(5)


def on(*names):
    return pytest.mark.parametrize("pairing", names, indirect=True)
