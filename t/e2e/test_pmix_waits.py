"""Fences, connects, groups, lookups, reads and spawns of PMIx ranks, and the promise in each."""

import json

import pytest

import harness
import peers
from messages import blamed, cause, said
from places import Launcher


@pytest.fixture(scope="session")
def steps(compile_c, need):
    need("pmix")
    return compile_c("pmix_steps.c", "-pthread", *harness.pkg_config("pmix"))


@pytest.fixture(params=["one-host", "tree"])
def four(request, here, upmi, steps):
    """Four ranks of pmix_steps.c that have initialised: on one host, or on a chain of three."""
    tree = ["--launcher=local", "--hosts=a:2,b:1,c:1,d:2", "--fanout=1"]
    hosts = tree if request.param == "tree" else []
    return Launcher(here, upmi, "start", *hosts, "-n", 4, steps, "init")


@pytest.fixture(
    params=[
        pytest.param(None, id="system"),
        pytest.param("openmpi", id="libpmix5", marks=pytest.mark.slow),
        pytest.param("libpmix", id="libpmix6", marks=pytest.mark.slow),
    ]
)
def library(request):
    """The options that give the ranks, and so their server, each libpmix in turn."""
    package = request.param
    return ["-x", f"LD_LIBRARY_PATH={peers.conda_peer(package) / 'lib'}"] if package else []


def outcomes(result, step):
    """What each rank has said of that step, in the order of the ranks."""
    lines = sorted(result.stdout.splitlines(), key=lambda line: line.partition(":")[0])
    return [line.partition(": ")[2] for line in lines if f" {step}: " in line]


@pytest.mark.parametrize("step", ["fence", "collect", "connect", "construct"])
class TestPartOfTheJob:
    def test_meets_although_another_rank_has_left(self, four, step):
        leave = "1:finalize", "1:touch=left", "1:exit=0"
        result = four.run(*leave, "await=left", f"{step}=0,2,3", "finalize")
        assert (result.status, outcomes(result, step)) == (0, ["SUCCESS"] * 3)

    def test_ends_the_job_if_a_member_leaves(self, four, step):
        result = four.run("1:hold", "3:finalize", "3:exit=0", f"{step}=0,2,3")
        assert (result.status, blamed(result)) == (1, 3)
        assert "finalized without entering" in cause(result)

    def test_times_out_and_can_be_tried_again(self, four, step):
        first_try = f"^3:{step}=all/1", *(f"{rank}:touch=over{rank}" for rank in range(3))
        # Who enters before the timeout has reached its host times out with the rest. The answer
        # to a call of rank 3's own comes down the tree after that news.
        heard = *(f"await=over{rank}" for rank in range(3)), "3:disconnect=3"
        result = four.run("disconnect=all", *first_try, *heard, f"{step}=all", "finalize")
        assert result.status == 0
        assert outcomes(result, step) == ["TIMEOUT", "SUCCESS"] * 3 + ["SUCCESS"]


def test_a_fence_with_data_times_out_for_every_rank_of_a_host(start, steps, library):
    """All ranks of host a are in it, and so libpmix has their requests."""
    hosts = "--launcher=local", "--hosts=a:3,b:1"
    rest = "fence", "^3:collect=all/1", "^3:fence=0,1,2", "0:touch=over", "await=over", "finalize"
    result = start.run(*hosts, *library, "-n", 4, steps, "init", *rest)
    assert result.status == 0
    assert [each.endswith("TIMEOUT") for each in outcomes(result, "collect")] == [True] * 3


def test_every_program_of_every_rank_has_the_topology(start, steps, library):
    """The server blanks it after a fence of all ranks. Rank 1 initialises after a smaller one."""
    late = "0:init 0:fence=0 0:touch=go$n await=go$n 1:init"
    script = f'for n in 1 2; do "$0" {late} fence collect get-topology finalize; done'
    result = start.run(*library, "-n", 2, "sh", "-c", script, steps)
    found = [each.split()[-1] for each in outcomes(result, "get-topology")]
    assert (result.status, found) == (0, ["<?xml"] * 4)


def test_members_may_spell_their_set_differently(four):
    result = four.run("put=x", "0:collect=all", "^0:collect=3,1,2,0", "get=3", "finalize")
    assert (result.status, outcomes(result, "get")) == (0, ["SUCCESS x"] * 4)


def test_a_set_without_its_caller_is_refused(four):
    result = four.run("0:fence=1,2", "1:fence=1,9", "finalize")
    assert (result.status, outcomes(result, "fence")) == (0, ["BAD-PARAM"] * 2)
    assert "with the caller among them" in cause(result)


def test_groups_and_connections_come_and_go(four):
    once = "construct=all", "destruct", "connect=all", "disconnect=all"
    result = four.run(*once, *once, "finalize")
    assert (result.status, result.stdout.count("SUCCESS")) == (0, 4 * 10)


def test_a_slow_fence_is_noticed_from_its_first_rank_on(start, steps):
    job = start.spawn("--notice-after=200ms", "-n", 3, steps, "init", "fence", "2:hold", "fence")
    job.await_output("PMIx fence 2 has been open")


def test_a_slow_fence_meets_its_limit(start, steps):
    result = start.run("--barrier-timeout=1s", "-n", 2, steps, "init", "1:hold", "fence")
    assert result.status == 124 and "rank 1 had not arrived at PMIx fence 1" in result.stderr


def test_keep_going_lets_a_rank_fail_unless_it_is_waited_for(start, steps):
    job = "--keep-going", "-n", 3, steps, "init", "2:exit=5"
    result = start.run(*job, "fence=0,1", "finalize")
    assert (result.status, outcomes(result, "finalize")) == (5, ["SUCCESS"] * 2)
    result = start.run(*job, "fence", "finalize")
    assert (result.status, blamed(result), outcomes(result, "finalize")) == (5, 2, [])


def test_two_fences_that_wait_for_each_other_end_the_job(four):
    result = four.run("0:fence=0,3/600", "^0:fence=all")
    assert (result.status, blamed(result)) == (1, 0)
    assert "every other rank is gone or waiting too" in cause(result)


def test_reads_wait_for_a_commit_each_with_its_own_timeout(start, steps, tmp_path):
    hosts = "--launcher=local", "--hosts=a:2,b:1", "--notice-after=200ms"
    reads = "0:get=2/1", "1:get=2/30", "2:await=go", "2:put=late"
    job = start.spawn(*hosts, "-n", 3, steps, "init", "fence", *reads, "fence", "finalize")
    job.await_output("in a read of the data of rank 2")
    job.await_output("0 get: TIMEOUT")
    (tmp_path / "go").touch()
    assert outcomes(job.wait(), "get") == ["TIMEOUT", "SUCCESS late"]


@pytest.mark.parametrize("hosts", [[], ["--launcher=local", "--hosts=a,b"]], ids=["one", "two"])
@pytest.mark.parametrize("then", ["put=late", "finalize"])
def test_a_read_waits_for_a_key_that_the_first_commit_lacked(start, steps, hosts, then, tmp_path):
    rest = "1:put=other/key", "fence", "0:get=1/600", "1:await=go", f"1:{then}", "await=end"
    job = start.spawn(*hosts, "--notice-after=100ms", "-n", 2, steps, "init", *rest, "finalize")
    job.await_output("in a read of the data of rank 1")
    (tmp_path / "go").touch()
    if then == "finalize":
        assert "without committing" in job.wait().stderr
    else:
        job.await_output("0 get: SUCCESS late")


@pytest.mark.parametrize("first", ["x/postcard", "card/other"], ids=["in-a-key", "in-a-value"])
def test_a_read_is_not_misled_by_text_that_looks_like_its_key(
    start, steps, first, library, tmp_path
):
    hosts = "--launcher=local", "--hosts=a,b", "--notice-after=100ms"
    rest = f"1:put={first}", "fence", "0:get=1/600", "1:await=go", "1:put=late", "fence"
    job = start.spawn(*hosts, *library, "-n", 2, steps, "init", *rest, "finalize")
    job.await_output("in a read of the data of rank 1")
    (tmp_path / "go").touch()
    assert "SUCCESS late" in job.wait().stdout


# With these a client packs its messages as the libpmix 3.2 that Open MPI 4.1 contains.
OLD_PACKING = "env", "-u", "PMIX_SERVER_URI41", "-u", "PMIX_SERVER_URI4"


def test_a_client_with_the_packing_of_libpmix_3_is_understood(start, steps):
    old = *OLD_PACKING, steps
    rest = "put=x", "collect", "0:get=1/600", "0:connect=all/1", "fence", "finalize"
    result = start.run("--launcher=local", "--hosts=a,b", "-n", 2, *old, "init", *rest)
    assert (result.status, outcomes(result, "get")) == (0, ["SUCCESS x"])
    assert outcomes(result, "connect") == ["TIMEOUT"]


def test_a_client_with_that_packing_reads_data_that_no_fence_has_brought(start, steps):
    hosts = "--launcher=local", "--hosts=a,b,c", "--notice-after=1h"
    rest = "1:put=x", "2:put=y/other", "fence", "0:get=1", "0:get=2", "fence", "finalize"
    result = start.run(*hosts, "-n", 3, *OLD_PACKING, steps, "init", *rest)
    found, missing = outcomes(result, "get")
    assert (result.status, result.stderr) == (0, "")
    assert found.endswith("SUCCESS x") and "FOUND" in missing


@pytest.mark.parametrize("groups", [("0,1", "2,3"), ("0", "1,2,3")], ids=" ".join)
def test_groups_without_a_common_member_may_share_a_name(four, groups):
    own = [f"{rank}:construct={group}" for group in groups for rank in group.split(",")]
    result = four.run(*own, "put=x", "collect=team", "destruct", "finalize")
    assert (result.status, result.stdout.count("SUCCESS")) == (0, 4 * 6)


def test_a_group_stands_for_its_members(start, steps, library):
    hosts = "--launcher=local", "--hosts=a:2,b:2"
    uses = "collect=team", "get=3", "connect=team", "disconnect=team", "destruct"
    team = [f"^2:{step}" for step in ("construct=0,1,3", "put=x", *uses)]
    result = start.run(*hosts, *library, "-n", 4, steps, "init", *team, "fence", "finalize")
    assert (result.status, result.stdout.count("SUCCESS")) == (0, 4 * 3 + 3 * len(team))


def test_a_group_that_was_made_at_the_second_try_can_be_freed(start, steps, library):
    tries = "0:construct=all/1", "0:touch=over", "await=over", "construct=all"
    result = start.run(*library, "-n", 2, steps, "init", *tries, "destruct", "finalize")
    assert result.status == 0
    assert [each.removeprefix("PMIX_") for each in outcomes(result, "destruct")] == ["SUCCESS"] * 2


@pytest.mark.parametrize("hosts", [[], ["--launcher=local", "--hosts=a:2,b:1"]], ids=["one", "two"])
@pytest.mark.parametrize("library", ["libpmix"], indirect=True)
@pytest.mark.slow
def test_members_read_the_numbers_that_they_brought_to_a_group(start, steps, library, hosts):
    """Open MPI 6 does that for each communicator of a session, when it runs over UCX.

    libpmix 5.0.8 cannot find these numbers, under its own mpirun either.
    """
    reads = (f"{rank}:get-number={(rank + 1) % 3}" for rank in range(3))
    rest = "put=x", "construct=all", "destruct", *reads, "fence", "finalize"
    result = start.run(*hosts, *library, "-n", 3, steps, "init", *rest)
    numbers = [each.split()[-1] for each in outcomes(result, "get-number")]
    assert (result.status, numbers) == (0, ["101", "102", "100"])


def test_a_group_is_made_while_another_of_its_name_waits_for_a_host(start, steps, tmp_path):
    """All of the first group's members on host a are in it, and so libpmix has its requests."""
    hosts = "--launcher=local", "--hosts=a:3,b:1", "--notice-after=100ms"
    first = "0:construct=0,3", "3:await=made", "3:construct=0,3"
    second = "1:await=go", "2:await=go", "1:construct=1,2", "2:construct=1,2", "2:touch=made"
    job = start.spawn(*hosts, "-n", 4, steps, "init", *first, *second, "finalize")
    job.await_output("still waiting for rank 3")
    (tmp_path / "go").touch()
    result = job.wait()
    assert (result.status, outcomes(result, "construct")) == (0, ["SUCCESS"] * 4)


def test_a_read_of_a_rank_that_leaves_without_committing_ends_the_job(four):
    result = four.run("3:finalize", "3:touch=left", "3:exit=0", "0:await=left", "0:get=3", "hold")
    assert (result.status, blamed(result)) == (1, 3)
    assert "without committing" in cause(result)


def test_a_read_with_a_timeout_fails_by_itself(four):
    result = four.run("0:get=3/1", "fence", "finalize")
    assert (result.status, outcomes(result, "get")) == (0, ["TIMEOUT"])


def test_a_lookup_waits_for_a_value_of_any_type(four):
    late = "0:lookup=never/1", "3:await=go", "0:touch=go", "3:publish=x"
    result = four.run(*late, "lookup=x", "finalize")
    assert result.status == 0
    assert outcomes(result, "lookup") == ["TIMEOUT"] + ["SUCCESS 2.5 from 3"] * 4


def test_a_lookup_that_nobody_is_left_to_answer_ends_the_job(four):
    result = four.run("2:lookup=x/600", "finalize")
    assert (result.status, blamed(result)) == (1, 2)
    assert 'waits in a lookup of "x"' in cause(result)


def test_a_lookup_goes_on_while_another_thread_may_publish(start, steps, tmp_path):
    program = steps, "init", "publish-later=x", "lookup=x", "finalize"
    job = start.spawn("--notice-after=2s", "-n", 1, *program)
    job.await_output('in a lookup of "x"')
    (tmp_path / "go").touch()
    assert job.wait().status == 0


def test_a_script_runs_any_number_of_programs_with_fresh_data(start, steps):
    script = f"for i in $(seq 12); do {steps} init put=$i fence get=1 fence finalize; done"
    result = start.run("--launcher=local", "--hosts=a,b", "-n", 2, "sh", "-c", script)
    assert result.status == 0
    assert outcomes(result, "get") == [f"SUCCESS {i}" for i in range(1, 13)] * 2


def test_what_is_not_served_gets_one_line(four):
    result = four.run("control", "finalize")
    assert (result.status, outcomes(result, "control")) == (0, ["NOT-SUPPORTED"] * 4)
    assert [line for line in said(result) if "job control" in line] == said(result) != []


class TestSpawn:
    def test_children_read_their_parent_on_another_host(self, start, steps):
        hosts = "--launcher=local", "--hosts=a:1,b:2"
        both = "connect=family", "get-relative=0", "disconnect=family", "finalize"
        parent = steps, "init", "put=old", "spawn=2", *both
        result = start.run(*hosts, "-n", 1, *parent, "--", "init", "put=young", *both)
        assert (result.status, said(result)) == (0, [])
        assert outcomes(result, "get-relative") == ["SUCCESS young", "SUCCESS old", "SUCCESS old"]

    def test_a_child_that_never_initialises_is_named(self, start, steps):
        result = start.run("-n", 1, steps, "init", "spawn=2", "connect=family", "--", "exit=0")
        assert result.status == 1
        assert "of spawned group 1" in cause(result)

    def test_children_outlive_their_parent(self, start, steps):
        parent = steps, "init", "spawn=1", "finalize", "touch=gone"
        result = start.run("-n", 1, *parent, "--", "init", "await=gone", "finalize", "exit=4")
        assert result.status == 4

    def test_a_host_outside_the_job_is_an_error_to_the_caller(self, start, steps):
        result = start.run("-n", 1, steps, "init", "spawn=1/elsewhere", "finalize", "--", "hold")
        assert (result.status, outcomes(result, "spawn")) == (0, ["JOB FAILED TO LAUNCH"])
        assert "is not one of the job's hosts" in cause(result)

    @pytest.mark.slow
    def test_a_large_spawn_is_cut_short_by_an_abort(self, start, steps, tmp_path):
        parent = steps, "init", "fence", "0:spawn=2000", "1:await=first", "1:abort=7", "hold"
        result = start.run("--report=report", "-n", 2, *parent, "--", "touch=first", "hold")
        report = json.loads((tmp_path / "report").read_text())
        assert result.status == 7
        assert any(rank["pid"] is None for rank in report["ranks"])

    @pytest.mark.slow
    @pytest.mark.parametrize("library", ["system", "libpmix5"])
    def test_finished_namespaces_are_freed(self, start, steps, tmp_path, library):
        env = {"QUIET": 1}
        if library == "libpmix5":
            env["LD_LIBRARY_PATH"] = peers.conda_peer("openmpi") / "lib"
        rounds = "spawn=1//60", "touch=a", "await=go", "spawn=1//200", "touch=b", "await=end"
        child = "init", "fence=family", "finalize"
        # The watch would start its thread somewhere between the two marks.
        job = start.spawn("-q", "-n", 1, steps, "init", *rounds, "finalize", "--", *child, env=env)

        def usage_at(mark):
            harness.eventually((tmp_path / mark).exists, mark, 100)
            # libpmix 4.2 loses a few KiB of its own with each namespace.
            ours = ["upmi"] + ["upmi-pmix-serve"] * (library != "system")
            pids = [p for p in job.members() if harness.status_field(p, "Name") in ours]
            return sum(int(harness.status_field(pid, "RssAnon")) for pid in pids)

        before = usage_at("a")
        (tmp_path / "go").touch()
        assert usage_at("b") - before < 128  # KiB; a namespace that is kept takes more than one.
        (tmp_path / "end").touch()
        result = job.wait()
        assert (result.status, result.stdout) == (0, "")  # A step that fails is printed.


def test_a_later_reader_gets_what_was_committed_since_the_first_read(start, steps):
    rounds = "0:put=old", "fence", "1:get=0", "fence", "0:put=new", "fence", "2:get=0", "3:get=0"
    result = start.run("-n", 4, steps, "init", *rounds, "fence", "finalize")
    assert outcomes(result, "get") == ["SUCCESS old", "SUCCESS new", "SUCCESS new"]
