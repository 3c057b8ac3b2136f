"""The PMI-2 wire, against Slurm's real client library."""

import re

import pytest

from messages import blamed, cause


@pytest.fixture
def pmi2(need, compile_c):
    need("libpmi2")
    return compile_c("pmi2_steps.c", "-lpmi2")


def answers(result, rank):
    return re.findall(rf"^{rank}< (.*)", result.stdout, re.M)


def test_ranks_learn_who_they_are(launcher, pmi2):
    result = launcher.run("-n", 3, pmi2, "who", "finalize")
    assert result.status == 0
    assert answers(result, 0) == answers(result, 1) == answers(result, 2)
    assert answers(result, 0)[0].startswith("size=3 appnum=0 spawned=0 job=")


@pytest.mark.parametrize("value", ["plain", "a;b;;c=d e", "", "v" * 1023], ids=lambda v: v[:10])
def test_a_value_crosses_a_fence(launcher, pmi2, value):
    steps = f"0:put=k,{value}", "fence", "1:get=k", "1:get=absent", "finalize"
    assert answers(launcher.run("-n", 2, pmi2, *steps), 1) == [value, "none"]


def test_the_two_wires_share_a_job(start, pmi2, probe):
    plain = probe, "init", "exchange=0", "finalize"
    result = start.run(
        "-n", 1, *plain, ":", "-n", 1, pmi2, "fence", "get=card-0", "fence", "finalize"
    )
    assert (result.status, answers(result, 1)) == (0, ["0" * 128])


def test_job_attributes(start, pmi2):
    keys = "PMI_process_mapping", "universeSize", "unheard-of"
    result = start.run("-n", 3, pmi2, *(f"0:job-get={key}" for key in keys), "finalize")
    assert answers(result, 0) == ["(vector,(0,1,3))", "3", "none"]


def test_a_node_attribute_is_awaited_without_a_fence(launcher, pmi2):
    steps = "1:node-get=other", "0:sleep=200", "0:node-put=k,v", "1:node-wait=k", "finalize"
    assert answers(launcher.run("-n", 4, pmi2, *steps), 1) == ["none", "v"]


def test_a_node_attribute_stays_on_its_host(hosts, upmi, pmi2):
    steps = "0:node-put=k,v", "fence", "node-get=k", "finalize"
    result = hosts.run(upmi, "start", "--hosts", "node1,node2", "-n", 4, pmi2, *steps)
    assert [answers(result, rank) for rank in range(4)] == [["v"], ["v"], ["none"], ["none"]]


@pytest.mark.parametrize("others", ["^0:finalize", "^0:node-wait=other", "^0:fence"])
def test_waiting_for_a_node_attribute_that_nobody_can_put_ends_the_job(launcher, pmi2, others):
    result = launcher.run("-n", 4, pmi2, "0:node-wait=never", others)
    assert result.status == 1
    assert re.search("never|other", result.stderr)


@pytest.mark.parametrize("size", [1, 2, 5])
def test_the_ring_wraps_around(launcher, pmi2, size):
    result = launcher.run("-n", size, pmi2, "ring", "fence", "ring", "finalize")
    for rank in range(size):
        expected = f"{rank} of {size} between r{(rank - 1) % size} and r{(rank + 1) % size}"
        assert answers(result, rank) == [expected] * 2


@pytest.mark.parametrize("wait", ["ring", "fence"])
def test_waiting_for_a_finalized_rank_ends_the_job(launcher, pmi2, wait):
    result = launcher.run("-n", 4, pmi2, "3:finalize", "3:hold", wait)
    assert (result.status, blamed(result)) == (1, 3)


def test_a_ring_that_meets_a_fence_fails(launcher, pmi2):
    assert "ring failed" in launcher.run("-n", 2, pmi2, "0:ring", "1:fence", "hold").stderr


def test_an_abort_carries_its_message(launcher, pmi2):
    result = launcher.run("-n", 4, pmi2, "2:abort=out of cheese; redo", "fence")
    assert (result.status, blamed(result)) == (1, 2)
    assert "out of cheese; redo" in cause(result)


def test_names(launcher, pmi2):
    steps = "0:publish=svc,port;1", "fence", "1:lookup=svc", "fence", "0:unpublish=svc", "fence"
    result = launcher.run("-n", 2, pmi2, *steps, "1:lookup=svc", "finalize")
    assert answers(result, 0) == ["published", "unpublished"]
    assert answers(result, 1) == ["port;1", "none"]


def test_spawn(launcher, pmi2):
    request = f"1:spawn=3,{pmi2},2:who,2:get=greeting,fence,finalize"
    result = launcher.run("-n", 2, pmi2, request, "finalize")
    assert result.status == 0
    (job,) = answers(result, 1)
    assert answers(result, 2) == [f"size=3 appnum=0 spawned=1 job={job}", "from the parent"]


def test_an_abort_among_the_children_ends_the_whole_job(launcher, pmi2):
    result = launcher.run("-n", 2, pmi2, f"1:spawn=2,{pmi2},1:abort=child failed,fence", "hold")
    assert result.status == 1
    assert "child failed" in cause(result)


def test_a_failed_spawn_is_an_error_to_its_caller(launcher, pmi2):
    result = launcher.run("-n", 2, pmi2, "1:spawn=2,/no/such/program", "fence", "finalize")
    assert (result.status, answers(result, 1)) == (0, ["none"])


@pytest.mark.parametrize("frame", ["banana", "999999", "12    cmd=levitat;", "4     none"])
def test_a_bad_frame_ends_the_job(start, probe, frame):
    init = "1:ask=cmd=init pmi_version=2 pmi_subversion=0"
    result = start.run("-n", 2, probe, init, f"1:send={frame}", "hold")
    assert (result.status, blamed(result)) == (1, 1)
