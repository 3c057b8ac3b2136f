"""Unmodified MPICH and Open MPI programs across ssh hosts and across Slurm's nodes."""

import pytest

from harness import eventually
from messages import cause
from places import Launcher


def cut_by_firewall(slurm, rank):
    """Slurm's nodes share one loopback, so drop the TCP connections of this rank's broker."""
    lines = slurm.control("ss", "-Htnp", "state", "established").splitlines()
    ports = [
        tuple(end.rpartition(":")[2] for end in line.split()[2:4])
        for line in lines
        if f"pid={rank.supervisor}," in line
    ]
    assert ports
    rules = ["add table inet cut", "add chain inet cut in { type filter hook input priority 0; }"]
    for near, far in ports:
        rules += [f"add rule inet cut in tcp sport {near} tcp dport {far} drop"]
        rules += [f"add rule inet cut in tcp sport {far} tcp dport {near} drop"]
    slurm.control("nft", ";".join(rules))


@pytest.mark.parametrize("kind", ["hosts", "slurm"])
@pytest.mark.parametrize("mpi", ["mpich", "openmpi"])
class TestRealMpi:
    @pytest.fixture
    def four_nodes(self, request, upmi, kind):
        place = request.getfixturevalue(kind)
        if kind == "hosts":
            return Launcher(place, upmi, "start", "--hosts=node[0-3]")
        place.env["OMPI_MCA_btl_tcp_if_include"] = "lo"
        return Launcher(place, "salloc", "--quiet", "-N4", upmi, "start", "--tcp")

    @pytest.fixture
    def program(self, compile_mpi, mpi):
        return compile_mpi(mpi, "mpi_across_hosts.c")

    def test_it_runs_on_four_hosts(self, four_nodes, program):
        result = four_nodes.run("-n", 8, program)
        assert (result.status, result.stdout) == (0, "size=8 sum=28 hosts=4\n")

    def test_an_abort_gives_its_code(self, four_nodes, program):
        result = four_nodes.run("-n", 4, program, "abort")
        assert result.status == 7
        assert "rank 3 on node3" in cause(result)

    def test_an_exit_before_init_ends_the_job(self, four_nodes, program):
        result = four_nodes.run("-n", 4, "sh", "-c", f"[ $UPMI_RANK = 2 ] || exec {program}")
        assert result.status == 1
        assert "rank 2 on node2" in cause(result)

    def test_a_cut_link_ends_the_job(self, four_nodes, program, need, kind):
        script = (
            f'echo "up rank=$UPMI_RANK pid=$$ parent=$PPID host=$(hostname)"; exec {program} hold'
        )
        job = four_nodes.spawn("--host-timeout=4s", "-n", 4, "sh", "-c", script)
        job.await_output("holding", 4)
        if kind == "hosts":
            four_nodes.place.control("hostctl", "cut", "node2")
        else:
            need("nft")
            cut_by_firewall(four_nodes.place, job.await_ranks(4)[2])
        assert job.process.wait(60) == 1
        eventually(lambda: not job.running(program), "every rank to go")
        assert "node2" in job.stderr
