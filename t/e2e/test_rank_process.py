"""What a rank finds when it starts: variables, arguments, descriptors, limits and signal state."""

import os
import re

from messages import sorted_lines

AWKWARD = ["two words", "", "it's", '"', "$HOME", "`id`", "a\nb", "back\\slash", "*", "é;&|", "-n"]


def variables(result):
    return dict(entry.split("=", 1) for entry in result.stdout.split("\0") if entry)


def test_a_rank_is_told_its_place(start):
    names = "$PMI_RANK $UPMI_RANK $UPMI_LOCAL_RANK $MPI_LOCALRANKID"
    names += " $PMI_SIZE $UPMI_SIZE $UPMI_LOCAL_SIZE $MPI_LOCALNRANKS"
    result = start.run("-n", 3, "sh", "-c", f"echo {names}")
    assert sorted_lines(result) == [f"{r} {r} {r} {r} 3 3 3 3" for r in range(3)]


def test_an_outer_launchers_variables_are_removed(start):
    outer = ["PMI_PORT", "PMI_ID", "PMI_SPAWNED", "PMI_RANK", "PMIX_NAMESPACE", "PMIX_SERVER_URI4"]
    result = start.run("-n", 1, "env", "-0", env=dict.fromkeys(outer, "outer"))
    assert result.status == 0
    assert not [name for name in outer if f"\0{name}=outer\0" in "\0" + result.stdout]


def test_arguments_arrive_intact(launcher):
    result = launcher.run("-n", 1, "printf", "%s\\0", *AWKWARD)
    assert result.stdout.split("\0")[:-1] == AWKWARD


def test_the_environment_arrives_intact(launcher):
    given = {f"AWKWARD_{i}": text for i, text in enumerate([*AWKWARD, "x" * 100_000])}
    seen = variables(launcher.run("-n", 1, "env", "-0", env=given))
    assert {name: seen.get(name) for name in given} == given


def test_ranks_start_in_the_launchers_folder(launcher, tmp_path):
    folder = tmp_path / 'it\'s a $folder\n"here"'
    folder.mkdir()
    (folder / "script").write_text("#!/bin/sh\ntouch mark.$UPMI_RANK\n")
    (folder / "script").chmod(0o755)
    assert launcher.run("-n", 2, "./script", cwd=folder).status == 0
    assert sorted(file.name for file in folder.glob("mark.*")) == ["mark.0", "mark.1"]


def test_a_rank_has_only_its_streams_and_its_sockets(launcher):
    with open(os.devnull) as stray:
        script = "echo pmi $PMI_FD; ls -1 /proc/$$/fd; true"
        result = launcher.run("--label", "-n", 6, "sh", "-c", script, pass_fds=[stray.fileno()])
    for rank in range(6):
        socket, *others = re.findall(rf"^{rank}: (?:pmi )?(\d+)$", result.stdout, re.M)
        assert set(others) == {"0", "1", "2", socket, str(int(socket) + 10)}


def test_the_socket_and_the_streams_block(start):
    script = "grep -h flags /proc/$$/fdinfo/[012] /proc/$$/fdinfo/$PMI_FD; true"
    flags = [
        int(line.split()[1], 8) for line in sorted_lines(start.run("-n", 2, "sh", "-c", script))
    ]
    assert len(flags) == 8
    assert not any(each & os.O_NONBLOCK for each in flags)


def test_signals_start_at_their_defaults(launcher):
    spoil = "env", "--ignore-signal=INT,QUIT,PIPE,USR1,CHLD", "--block-signal=TERM,USR2,CHLD"
    show = "grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status"
    result = launcher.place.run(*spoil, *launcher.words, "-n", 2, *show)
    assert result.status == 0
    assert [int(line.split()[1], 16) for line in sorted_lines(result)] == [0] * 4


def test_a_rank_keeps_the_scheduling_policy_and_umask(run, upmi):
    show = "sh", "-c", "umask; nice; cut -d' ' -f41 /proc/self/stat"
    setting = "nice", "-n", 3, "sh", "-c", 'umask 027; exec "$@"', "-"
    assert run(*setting, upmi, "start", "-n", 1, *show).stdout == run(*setting, *show).stdout


def test_the_descriptor_limit_is_raised_for_the_launcher_alone(run, upmi):
    result = run("prlimit", "--nofile=64:4096", upmi, "start", "-n", 100, "sh", "-c", "ulimit -n")
    assert (result.status, result.stdout) == (0, "64\n" * 100)


def test_the_socket_lies_within_a_low_descriptor_limit(run, upmi, probe):
    argv = upmi, "start", "-n", 100, probe, "init", "exchange=1", "finalize"
    assert run("prlimit", "--nofile=32:4096", *argv).status == 0


def test_a_one_host_launch_loads_only_what_it_uses(start, probe):
    supervisor = start.spawn("-n", 2, probe, "init", "up", "hold").await_ranks(2)[0].supervisor
    with open(f"/proc/{supervisor}/maps") as maps:
        assert not re.findall("libzmq|libpmix|libhwloc", maps.read())
