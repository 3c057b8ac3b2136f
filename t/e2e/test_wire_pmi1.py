"""The PMI-1 wire, as the MPI libraries in use speak it."""

import re

import pytest

from messages import blamed, replies


def asks(rank, *requests):
    return [f"{rank}:ask=cmd={request}" for request in requests]


def spawn_request(count, program, *arguments):
    """What MPICH 5 sends; the probe adds the last newline."""
    fields = ["mcmd=spawn", f"nprocs={count}", f"execname={program}", "totspawns=1"]
    fields += ["spawnssofar=1", f"argcnt={len(arguments)}"]
    fields += [f"arg{i}={argument}" for i, argument in enumerate(arguments, 1)]
    fields += ["preput_num=1", "preput_key_0=PARENT", "preput_val_0=tag#0$port", "info_num=0"]
    return "ask=" + "\n".join([*fields, "endcmd"])


def test_the_opening_requests(launcher, probe):
    opening = "init pmi_version=1 pmi_subversion=1", "get_maxes", "get_appnum", "get_universe_size"
    result = launcher.run("-n", 3, probe, *asks(2, *opening, "finalize"))
    init, maxes, appnum, universe, finalize = replies(result, 2)
    assert init.items() >= {"rc": "0", "pmi_version": "1", "pmi_subversion": "1"}.items()
    assert int(maxes["keylen_max"]) >= 64 and int(maxes["vallen_max"]) >= 256
    assert (appnum["appnum"], universe["size"], finalize["cmd"]) == ("0", "3", "finalize_ack")


def test_a_put_shows_after_the_next_barrier_and_the_last_one_wins(launcher, probe):
    put, get = "put kvsname=@ key=k value=", "get kvsname=@ key=k"
    steps = ["init", *asks(0, put + "a", get), "barrier", *asks(1, get), "barrier"]
    steps += [*asks(0, put + "b", put + "segments=9", get), "barrier", *asks(1, get), "finalize"]
    result = launcher.run("-n", 2, probe, *steps)
    assert replies(result, 0)[1]["rc"] != "0"
    assert replies(result, 0)[4]["value"] == "a"
    assert [reply["value"] for reply in replies(result, 1)] == ["a", "segments=9"]


def test_a_value_may_hold_spaces(launcher, probe):
    steps = "init", *asks(0, "put kvsname=@ key=k value=a b  c"), "barrier"
    result = launcher.run("-n", 2, probe, *steps, *asks(1, "get kvsname=@ key=k"), "finalize")
    assert " value=a b  c\n" in result.stdout


def test_the_mapping_is_there_before_any_barrier_and_names_every_rank(start, probe):
    get = asks(0, "get kvsname=@ key=PMI_process_mapping")
    result = start.run("-n", 3, probe, "init", *get, "finalize")
    assert replies(result, 0)[0]["value"] == "(vector,(0,1,3))"


def test_a_request_may_arrive_in_pieces(start, probe):
    steps = "init", "send=cmd=get_", "sleep=100", "ask=appnum", "finalize"
    assert replies(start.run("-n", 1, probe, *steps), 0)[0]["cmd"] == "appnum"


def test_names_are_seen_by_the_whole_job(launcher, probe):
    publish, lookup = "publish_name service=a b port=p#1", "lookup_name service=a b"
    steps = ["init", *asks(3, lookup), "barrier", *asks(0, publish), "barrier", *asks(3, lookup)]
    steps += ["barrier", *asks(0, "unpublish_name service=a b"), "barrier", *asks(3, lookup)]
    result = launcher.run("-n", 4, probe, *steps, "finalize")
    before, during, after = replies(result, 3)
    assert [reply["rc"] for reply in replies(result, 0)] == ["0", "0"]
    assert before["rc"] != "0" != after["rc"]
    assert during["port"] == "p#1"


class TestSpawn:
    def test_children_form_a_group_of_their_own(self, launcher, probe, tmp_path):
        (tmp_path / "child").write_text(
            "echo spawned=$PMI_SPAWNED size=$PMI_SIZE\n"
            f"exec {probe} init '2:ask=cmd=get kvsname=@ key=PARENT' exchange finalize\n"
        )
        request = "1:" + spawn_request(3, "sh", "child")
        result = launcher.run("-n", 2, probe, "init", request, "barrier", "finalize")
        assert (result.status, replies(result, 1)[0]["rc"]) == (0, "0")
        assert result.stdout.count("spawned=1 size=3") == 3
        assert replies(result, 2)[0]["value"] == "tag#0$port"

    def test_the_job_waits_for_its_children(self, launcher, probe):
        request = spawn_request(1, probe, "init", "sleep=400", "say=late", "finalize")
        result = launcher.run("-n", 1, probe, "init", request, "finalize")
        assert (result.status, result.stderr) == (0, "late\n")

    @pytest.mark.parametrize("fault, status", [("abort=7", 7), ("exit=3", 3), ("finalize", 1)])
    def test_a_fault_among_the_children_ends_the_whole_job(self, launcher, probe, fault, status):
        request = "1:" + spawn_request(3, probe, "init", f"2:{fault}", "2:hold", "barrier")
        result = launcher.run("-n", 2, probe, "init", request, "hold")
        assert (result.status, blamed(result)) == (status, 2)

    @pytest.mark.parametrize("count, program", [(2, "/no/such/program"), (2_000_000_000, "true")])
    def test_a_failed_spawn_is_an_error_to_its_caller(self, launcher, probe, count, program):
        request = "1:" + spawn_request(count, program)
        result = launcher.run("-n", 2, probe, "init", request, "barrier", "finalize")
        assert result.status == 0
        assert replies(result, 1)[0]["rc"] != "0"


def test_verbose_traces_the_traffic_by_rank(launcher, probe):
    result = launcher.run("-v", "-n", 4, probe, "init", "3:ask=cmd=get_appnum", "finalize")
    traced = re.findall(r"rank (\d+)\b.*cmd=(\w*appnum)", result.stderr)
    assert traced == [("3", "get_appnum"), ("3", "appnum")]
