"""upmi jobs and upmi where, from another terminal."""

import json
import os
import re
import resource
import shutil
import signal
import socket
import subprocess

import pytest

from hangs import PROGRAMS, assert_places, at, place_of
import harness
import peers
import places
from test_wire_pmi1 import spawn_request

HOLD = "init", "up", "1:await=go", "barrier", "finalize"


@pytest.fixture(autouse=True)
def with_libdw(need):
    need("libdw")


@pytest.fixture
def where(here, upmi):
    """where(job, *options): what the command prints, which has to succeed."""

    def ask(job, *options, place=here):
        # A cluster has pids of its own, and only one job.
        result = place.control(upmi, "where", *options, *([job.pid] if place is here else []))
        print(result)
        return result

    return ask


@pytest.fixture
def helper(build_dir):
    return build_dir / "server/look/upmi-stacks"


@pytest.fixture
def client(compile_c, source_dir, build_dir):
    """client(*flags, compiler=): client_hangs.cpp, linked with the shared libupmi."""

    def build(*flags, compiler="c++"):
        library = build_dir / "libupmi"
        linking = f"-I{source_dir}/libupmi/include", f"-L{library}", f"-Wl,-rpath,{library}"
        flags = "-std=c++20", *flags, *linking, "-lupmi"
        return compile_c("client_hangs.cpp", *flags, compiler=compiler)

    return build


@pytest.fixture
def own(here, unprivileged):
    """upmi as a user who has no other job."""
    return places.Launcher(here, *unprivileged.prefix, unprivileged.upmi)


def settled(ask, *words):
    """The first answer that has these words: ranks take a moment to get where they will stay."""
    def answer():
        text = ask()
        return text if all(word in text for word in words) else None

    return harness.eventually(answer, str(words))


@pytest.mark.sanitized
def test_it_merges_places_and_the_job_runs_on(launcher, where, probe, tmp_path):
    job = launcher.spawn("-n", 4, probe, *HOLD)
    ranks = job.await_ranks(4)

    def ask(*options):
        return where(job, *options, place=launcher.place)

    text = settled(ask, "ranks 0,2-3")
    assert text.startswith(f"rank 1 on {ranks[1].host}: ") and len(text.splitlines()) == 2
    listed = json.loads(ask("--json", "--ranks=0,3"))["places"]
    assert [(each["pid"], each["host"]) for each in listed] == [
        (ranks[rank].pid, ranks[rank].host) for rank in (0, 3)
    ]
    (tmp_path / "go").touch()
    result = job.wait()
    assert (result.status, result.stderr) == (0, "")


@pytest.mark.parametrize(
    "compiler, flags", [("c++", "-O2"), ("c++", "-O0"), ("clang++", "-fno-omit-frame-pointer")]
)
def test_cplusplus_and_the_waits_of_libupmi(start, where, client, need, compiler, flags):
    need(compiler)
    job = start.spawn("-n", 3, client("-g", flags, compiler=compiler))
    job.await_output("ready", 3)
    text = settled(lambda: where(job), "ranks 0,2", "pause")
    join = "solver::Mesh::join(upmi::v1::Client&, int) "
    assert_places(text, {"rank 1": ["sleeping in pause", join + at("late", "client_hangs.cpp")]})
    waits = f"upmi_barrier, called from {join}{at('join', 'client_hangs.cpp')}"
    assert place_of("ranks 0,2", text) == waits
    whole = where(job, "--stacks")
    assert whole.count("    main (/") == 2 and at("join", "client_hangs.cpp")[1:] in whole


def test_all_threads_and_no_result_changes(start, where, compile_c, tmp_path):
    job = start.spawn("--quiet", "-n", 2, compile_c("touchy.c", "-O0", "-g", "-pthread"))
    job.await_output("ready", 2)
    seen = "".join(where(job, "--threads", "--stacks") for _ in range(30))
    assert all(name in seen for name in ("wait_for_events", "write_much", "read_slowly", "main"))
    (tmp_path / "go").touch()
    result = job.wait()
    assert (result.status, result.stderr) == (0, "")


def test_a_program_that_was_replaced_and_has_a_wild_name(start, where, client, tmp_path):
    name = "a \x1b[31m\"\n\\ name"
    program = shutil.copy(client("-O2"), tmp_path / name)
    job = start.spawn("-n", 2, program)
    job.await_output("ready", 2)
    os.unlink(program)
    shutil.copy("/bin/true", program)
    text = settled(lambda: where(job), "pause", "upmi_barrier")
    assert "solver::Mesh::join" in text and "\x1b" not in text and len(text.splitlines()) == 2
    assert "\x1b[31m" in json.loads(where(job, "--json"))["places"][0]["frames"][0]["module"]


def test_it_asks_no_debuginfod_server(start, where, probe):
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = {"DEBUGINFOD_URLS": f"http://127.0.0.1:{server.getsockname()[1]}"}
        job = start.spawn("-n", 1, "sh", "-c", "echo ready; sleep 1000", env=address)
        job.await_output("ready")
        settled(lambda: where(job, "--stacks"), "/sleep+0x")
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


def test_exited_stopped_and_suspended_ranks(start, where, probe):
    job = start.spawn("--keep-going", "-n", 3, probe, "up", "0:exit=0", "hold")
    stopped = job.await_ranks(3)[2].pid
    os.kill(stopped, signal.SIGSTOP)
    text = settled(lambda: where(job), "exited", "stopped")
    assert_places(text, {"rank 0": ["exited"], "rank 1": ["sleeping"], "rank 2": ["stopped"]})
    assert harness.eventually(lambda: harness.status_field(stopped, "State")[0] == "T", "a stop")


def test_a_shell_whose_child_has_ended_is_not_taken_for_exited(start, where):
    """The child is a zombie, which the shell reaps only after its read."""
    job = start.spawn("-n", 1, "bash", "-c", "echo up; read -t 1000 <> <(:)")
    job.await_output("up")
    settled(lambda: where(job), "sleeping")


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="has x86-64 assembly")
def test_a_notice_unwinds_a_function_in_its_epilogue(start, probe, compile_c, need):
    """A notice has only perf's sample, which begins at the stack pointer."""
    need("root")
    library = compile_c("in_epilogue.c", "-shared", "-DLIBRARY")
    spins = compile_c("in_epilogue.c", "-g", library)
    job = start.spawn("--notice-after=10ms", probe, "init", "barrier", ":", spins)
    job.await_output("main (in_epilogue.c:")


def test_a_debugger_is_named(start, spawn, where, probe, need):
    need("gdb")
    job = start.spawn("-n", 2, probe, "up", "hold")
    pid = job.await_ranks(2)[1].pid
    debugger = spawn("gdb", "-nx", "-batch", "-p", pid, "-ex", "shell echo held; sleep 1000")
    debugger.await_output("held")
    text = where(job)
    assert "stopped by a debugger in " in place_of("rank 1", text)
    assert f"(pid {debugger.pid}) is attached" in text


def test_a_silent_host_is_named_and_holds_up_nobody(hosts, upmi, probe):
    argv = "--host-timeout=5m", "-H", "node1,node2:2,node3", probe, "up", "hold"
    job = hosts.spawn(upmi, "start", *argv)
    job.await_ranks(4)
    hosts.control("hostctl", "cut", "node2")
    text = hosts.control(upmi, "where")
    assert "ranks 1-2 on node2: no answer" in text and "sleeping" in place_of("ranks 0,3", text)
    hosts.control("hostctl", "restore", "node2")
    settled(lambda: hosts.control(upmi, "where"), "ranks 0-3: sleeping")


def test_it_outlives_its_helper_and_its_asker(start, upmi, where, script, helper):
    job = start.spawn("-n", 2, script("spin", "echo ready; while :; do :; done"))
    job.await_output("ready", 2)
    for _ in range(5):
        settled(lambda: where(job), "running in ")
        assert job.running(helper)
        asker = subprocess.Popen([upmi, "where", str(job.pid)], stdout=subprocess.DEVNULL)
        for pid in job.running(helper):
            os.kill(pid, signal.SIGKILL)
        asker.kill()
        asker.wait()
    assert "stopped" not in settled(lambda: where(job), "running in ")
    job.process.kill()
    assert job.settles(10)


def test_it_outlives_a_helper_that_is_stuck(start, where, probe, helper, tmp_path):
    job = start.spawn("--quiet", "-n", 2, probe, *HOLD)
    job.await_ranks(2)
    settled(lambda: where(job), "(probe)")
    for pid in job.running(helper):
        os.kill(pid, signal.SIGSTOP)
    assert "(probe)" not in where(job)
    settled(lambda: where(job), "(probe)")
    (tmp_path / "go").touch()
    result = job.wait()
    assert (result.status, result.stderr) == (0, "")


def test_a_lack_of_descriptors_is_no_answer_and_passes(start, where, probe):
    job = start.spawn("--quiet", "-n", 2, probe, "up", "hold")
    supervisor = job.await_ranks(2)[0].supervisor
    settled(lambda: where(job), "(probe)")
    limits = resource.prlimit(supervisor, resource.RLIMIT_NOFILE)

    def ask_with_one_descriptor_left():
        """The question itself takes that one."""
        in_use = set(map(int, os.listdir(f"/proc/{supervisor}/fd")))
        lowest_free = min(set(range(len(in_use) + 1)) - in_use)
        resource.prlimit(supervisor, resource.RLIMIT_NOFILE, (lowest_free + 1, limits[1]))
        text = where(job)
        assert "exited" not in text and "/proc" not in text
        return text

    settled(ask_with_one_descriptor_left, "no answer")
    resource.prlimit(supervisor, resource.RLIMIT_NOFILE, limits)
    settled(lambda: where(job), "(probe)")


@pytest.mark.parametrize("mpi", ["mpich"])
class TestAMainThreadThatHasExited:
    """As an ordinary user, who may not open the files that /proc keeps of that thread."""

    WAITS = f"MPI_Recv, called from carry_on {at('wait', 'mpi_main_exits.c')}"

    @pytest.fixture
    def program(self, compile_mpi, mpi, unprivileged):
        built = compile_mpi(mpi, "mpi_main_exits.c", "-g", "-pthread")
        return shutil.copy(built, unprivileged.folder)

    def test_where_shows_the_other_threads(self, own, program):
        own.spawn("start", "-n", 1, program).await_output("ready")
        text = settled(lambda: own.run("where").stdout, self.WAITS)
        assert "epoll_wait" not in text  # UCX's idle thread is now the oldest.

    def test_a_deadlock_is_ended(self, own, program):
        result = own.run("start", "--deadlock-timeout=500ms", "-n", 1, program)
        assert result.status == 124 and "deadlock" in result.stderr


class TestOneMoment:
    @pytest.fixture
    def stacks(self, start, where, compile_c):
        """stacks(scene)(): the functions of a rank's stack, asked for anew at each call."""

        def begin(scene):
            job = start.spawn("-n", 1, compile_c("call_chains.c", "-O0"), scene)
            job.await_output("ready")

            def ask():
                (place,) = json.loads(where(job, "--json", "--stacks"))["places"]
                return [frame["function"] or "" for frame in place["frames"]]

            return ask

        return begin

    @pytest.mark.parametrize("scene", ["spins", "naps"])
    def test_two_call_chains_are_never_mixed(self, stacks, scene):
        ask = stacks(scene)

        def chains():
            return {name for name in ask() if name.startswith(("left", "right"))}

        for _ in range(20):
            assert len(harness.eventually(chains, "a stack in one of the chains")) == 1

    def test_pythons_frames_belong_to_the_call_below_them(self, start, where):
        # With that variable, py-spy would write colours even to a pipe.
        env = {"PATH": f"/usr/bin:/bin:{peers.conda_peer('py-spy')}/bin", "CLICOLOR_FORCE": "1"}
        job = start.spawn("-n", 1, "/usr/bin/python3", PROGRAMS / "call_chains.py", env=env)
        job.await_output("ready")

        def call_and_caller():
            return re.search(r"in \w*(sleep|select)\w*, called from do_(\w+)", where(job))

        for _ in range(10):
            call, caller = harness.eventually(call_and_caller, "Python's frames").groups()
            assert call == caller

    @pytest.mark.parametrize("scene", ["huge_spins", "huge_sleeps"])
    def test_a_stack_of_megabytes_is_read_to_its_end(self, stacks, scene):
        ask = stacks(scene)
        harness.eventually(lambda: ask()[-5:] == ["huge"] * 4 + ["main"], "the whole stack")


class TestFewDescriptors:
    """Rank 1 of the client sleeps, and the others wait for it in a call that the watch times."""

    RANKS = 24

    @pytest.fixture
    def limited(self, here, upmi):
        def launch(limit, *argv):
            return here.spawn("prlimit", f"--nofile={limit}:{limit}", upmi, "start", *argv)

        return launch

    def test_the_watch_leaves_them_to_a_spawn(self, limited, run, where, client, probe, tmp_path):
        # The short deadlock limit only makes the watch look often.
        limits = "--wait-timeout=1h", "--deadlock-timeout=3s", "--pmi=pmi"
        request = spawn_request(10, "sh", "child")
        (tmp_path / "child").write_text("echo spawned; exec sleep 1000")
        spawner = probe, "init", "up", "await=go", request, "hold"
        job = limited(256, *limits, "-n", self.RANKS, client("-O2"), ":", "-n", 1, *spawner)
        supervisor = job.await_ranks(1)[self.RANKS].supervisor
        job.await_output("ready", self.RANKS)

        def breakpoints():
            traced = [harness.status_field(pid, "TracerPid") != "0" for pid in job.members()]
            return harness.proc(supervisor, "maps").count(b"perf_event") + sum(traced)

        def keeps_descriptors_for_them():
            return "perf_event" in run("ls", "-l", f"/proc/{supervisor}/fd").stdout

        harness.eventually(lambda: breakpoints() >= self.RANKS - 1, "a breakpoint in each rank")
        harness.eventually(lambda: not keeps_descriptors_for_them(), "all descriptors to be back")
        (tmp_path / "go").touch()
        job.await_output("spawned", 10)
        settled(lambda: where(job), "upmi_barrier")

    def test_the_wait_limit_works_with_the_fewest_that_a_job_needs(self, limited, client):
        argv = "--wait-timeout=1s", "--pmi=pmi", "-n", self.RANKS, client("-O2")
        needed = re.search(r"need (\d+) file descriptors", limited(100, *argv).wait().stderr)[1]
        result = limited(needed, *argv).wait()
        assert result.status == 124 and "(--wait-timeout)" in result.stderr


class TestChoosingTheJob:
    def test_none_one_and_two(self, own, unprivileged):
        result = own.run("where")
        assert result.status == 1 and "no job" in result.stderr
        assert json.loads(own.run("jobs", "--json").stdout)["jobs"] == []

        first = own.spawn("start", "-n", 3, unprivileged.probe, "up", "hold")
        rank = first.await_ranks(3)[1]
        assert own.run("where").status == 0
        second = own.spawn("start", "-n", 1, "sh", "-c", "echo ready; sleep 1000 # \x1b[2J")
        second.await_output("ready")
        result = own.run("where")
        assert result.status == 2 and "upmi jobs" in result.stderr

        table = own.run("jobs").stdout
        rows = [line.split() for line in table.splitlines()]
        assert "\x1b" not in table and rows[0][:3] == ["JOB", "PID", "RANKS"]
        listed = [[int(word) for word in row[1:4]] for row in rows[1:]]
        assert listed == [[first.pid, 3, 1], [second.pid, 1, 1]]
        for wanted in rows[2][:2]:
            assert json.loads(own.run("where", "--json", wanted).stdout)["job"] == rows[2][0]
        assert json.loads(own.run("where", "--json", rank.pid).stdout)["job"] == rows[1][0]
        result = own.run("where", "--ranks=2-3", first.pid)
        assert result.status == 2 and "ranks 0-2" in result.stderr
        assert own.run("where", "nonesuch").status == 1

    def test_only_the_owner_and_root_may_ask(self, own, start, run, upmi, unprivileged, probe):
        theirs = own.spawn("start", unprivileged.probe, "up", "hold")
        roots = start.spawn(probe, "up", "hold")
        theirs.await_ranks(1), roots.await_ranks(1)
        assert run(upmi, "where", theirs.pid).status == 0
        result = own.run("where", roots.pid)
        assert result.status == 1 and "another user's" in result.stderr

        # The job itself refuses, whatever the client is.
        name = json.loads(run(upmi, "where", "--json", roots.pid).stdout)["job"]
        client = (
            "import socket; s = socket.socket(socket.AF_UNIX);"
            f"s.connect('\\0upmi/job/0/{roots.pid}/{name}'); print(len(s.recv(9)))"
        )
        assert run(*unprivileged.prefix, "/usr/bin/python3", "-c", client).stdout == "0\n"
        assert run("/usr/bin/python3", "-c", client).stdout == "9\n"
