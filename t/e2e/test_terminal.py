"""A launcher typed at an interactive bash on a real pseudo-terminal."""

import fcntl
import os
import re
import select
import shlex
import signal
import struct
import termios
import time

import pytest

from harness import eventually, status_field
from places import Launcher

PROMPT = "prompt> "
CTRL_C, CTRL_D, CTRL_Z = "\x03", "\x04", "\x1a"

# Brokers under another launcher write to its pipes, and so pass on only whole lines.
sees_the_terminal = pytest.mark.parametrize("launcher", ["one-host", "ssh"], indirect=True)


class Terminal:
    def __init__(self, launcher):
        self._master, self._slave = os.openpty()
        self._words = launcher.words
        self._unread = ""
        shell = "setsid --wait --ctty bash --norc --noprofile --noediting -i".split()
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), self._slave)
        env = {"PS1": PROMPT, "HISTFILE": os.devnull, "NO_COLOR": 1}
        self.shell = launcher.place.spawn(*shell, env=env, **streams)
        self.expect(PROMPT)

    def type(self, text):
        os.write(self._master, text.encode())

    def launch(self, *argv, suffix=""):
        self.type(shlex.join(map(str, (*self._words, *argv))) + suffix + "\n")
        self.expect("\n")

    def expect(self, pattern):
        """Read up to the next match of `pattern`."""
        deadline = time.monotonic() + 30
        while not (found := re.search(pattern, self._unread, re.S)):
            ready = select.select([self._master], [], [], max(0, deadline - time.monotonic()))[0]
            assert ready, f"no {pattern!r} in {self._unread!r}"
            self._unread += os.read(self._master, 65536).decode(errors="replace")
        self._unread = self._unread[found.end() :]
        return found

    def status(self):
        """Of the command in the foreground, once it has ended."""
        self.expect(PROMPT)
        self.type("echo status=$?\n")
        return int(self.expect(rf"status=(\d+).*?{PROMPT}")[1])

    def set_width(self, columns):
        fcntl.ioctl(self._master, termios.TIOCSWINSZ, struct.pack("4H", 24, columns, 0, 0))

    def states(self, program):
        return [status_field(pid, "State") for pid in self.shell.running(program)]

    def hang_up(self):
        os.close(self._master)
        self._master = os.open(os.devnull, os.O_RDONLY)

    def close(self):
        os.close(self._master)
        os.close(self._slave)


@pytest.fixture
def terminal(launcher):
    opened = Terminal(launcher)
    yield opened
    opened.close()


@pytest.fixture
def greeter(tmp_path):
    """Rank 0 asks for a name."""
    (tmp_path / "greet").write_text(
        '[ "$UPMI_RANK" = 0 ] || exit 0\nprintf "name? "; read -r name; echo "hello $name"\n'
    )
    return "sh", "greet"


@sees_the_terminal
def test_rank_0_prompts_and_reads(terminal, greeter):
    terminal.launch("-n", 2, *greeter)
    terminal.expect(r"name\? ")
    terminal.type("Ada\n")
    terminal.expect("hello Ada")
    assert terminal.status() == 0


def test_ctrl_d_ends_the_input(terminal):
    terminal.launch("-n", 2, "wc", "-l")
    terminal.type("one\ntwo\n" + CTRL_D)
    terminal.expect(r"\b2\r\n")
    assert terminal.status() == 0


@sees_the_terminal
def test_a_progress_bar_shows_and_is_labelled_once(terminal, tmp_path):
    (tmp_path / "bar").write_text("printf '[=='; read -r _; printf '==]\\n'\n")
    terminal.launch("--label", "-n", 1, "sh", "bar")
    terminal.expect(r"0: \[==")
    terminal.type("\n")
    assert "0:" not in terminal.expect(r".*?==\]")[0]
    assert terminal.status() == 0


def test_ctrl_c_reaches_the_ranks_as_one_sigint(terminal, probe):
    terminal.launch("--kill-after=2s", "-n", 2, probe, "catch=2", "up", "hold")
    terminal.expect("up rank.*up rank")
    terminal.type(CTRL_C)
    assert terminal.expect(rf".*?(?={PROMPT})")[0].count("caught 02") == 2
    assert terminal.status() == 130


def test_ctrl_z_stops_the_ranks_and_no_deadline_counts_it(terminal, probe, tmp_path):
    limits = "--timeout=4s", "--barrier-timeout=4s", "--host-timeout=3s"
    terminal.launch(*limits, "-n", 2, probe, "init", "up", "1:await=go", "barrier", "finalize")
    terminal.expect("up rank.*up rank")
    terminal.type(CTRL_Z)
    terminal.expect(f"Stopped.*{PROMPT}")
    eventually(lambda: terminal.states(probe) == ["T", "T"], "the ranks to stop")
    time.sleep(4.5)  # past every one of the limits
    assert terminal.states(probe) == ["T", "T"]
    terminal.type("fg\n")
    eventually(lambda: "T" not in terminal.states(probe), "the ranks to resume")
    (tmp_path / "go").touch()
    assert terminal.status() == 0


def test_a_stopped_job_can_be_killed(terminal, probe):
    terminal.launch("-n", 2, probe, "up", "hold")
    terminal.expect("up rank.*up rank")
    terminal.type(CTRL_Z)
    terminal.expect(f"Stopped.*{PROMPT}")
    terminal.type("kill %1\n")
    eventually(lambda: not terminal.states(probe), "the ranks to die")


@sees_the_terminal
def test_in_the_background_it_neither_stops_nor_takes_the_shells_input(terminal, greeter):
    terminal.launch("-n", 2, *greeter, suffix=" &")
    terminal.expect(r"name\? ")
    for number in range(5):
        terminal.type(f"echo sum=$(({number} + 10)); jobs\n")
        assert terminal.expect(rf"sum={number + 10}.*?(Running|Stopped|Done|Exit)")[1] == "Running"
    terminal.expect(PROMPT)
    terminal.type("fg\n")
    terminal.expect("greet")
    terminal.type("Ada\n")
    terminal.expect("hello Ada")
    assert terminal.status() == 0


def test_closing_the_terminal_ends_the_job(terminal, probe):
    terminal.launch("-n", 2, probe, "up", "hold")
    terminal.expect("up rank.*up rank")
    terminal.hang_up()
    terminal.shell.wait()


def screen(text):
    """The lines that `text` leaves on a terminal, where a carriage return goes back to column 0."""
    lines = []
    for line in text.split("\n"):
        shown = ""
        for piece in line.split("\r"):
            shown = piece + shown[len(piece) :]
        lines.append(shown.rstrip())
    return [line for line in lines if line]


class TestProgress:
    """A login to a host with "slow" in its name waits for the file go, or fails on fail."""

    @pytest.fixture
    def launcher(self, here, upmi, script):
        login = script(
            "login",
            'echo $$ >"login.$1"\n'
            "until [[ $1 != *slow* || -e go ]]; do [ ! -e fail ] || exit 9; sleep 0.1; done\n"
            'exec 3<&0; setsid sh -c "$2" <&3 & wait',
        )
        return Launcher(here, upmi, "start", f"--ssh={login}", "--connect-timeout=60m")

    @pytest.mark.sanitized
    def test_it_names_the_awaited_hosts_and_is_gone_before_the_output(self, terminal, tmp_path):
        terminal.launch("-H", "a,me@slow[08-11,13].x,b,slow", "-n", 8, "echo", "ran")
        line = "upmi: 2 of 8 hosts are up; waiting for slow[08-11,13].x,slow"
        before = terminal.expect(".*?" + re.escape(line))[0]
        (tmp_path / "go").touch()
        assert screen(before + terminal.expect(f"(.*?){PROMPT}")[1]) == ["ran"] * 8
        # The brokers may outlive their logins, and a kill would cut their leak checks short.
        terminal.type("exit\n")
        assert terminal.shell.wait().status == 0

    def test_its_count_stays_when_a_host_that_is_up_is_awaited_again(self, terminal, script):
        """This login passes no input on, so its broker greets and then falls silent."""
        login = script("deaf", 'sleep 600 | sh -c "$2"')
        terminal.launch(f"--ssh={login}", "-H", "a", "true")
        terminal.expect(".*?upmi: 1 of 1 hosts are up; waiting for a")
        terminal.type("\x03")
        terminal.expect(f".*?{PROMPT}")

    def test_it_fits_the_width_and_is_gone_before_an_error(self, terminal, tmp_path):
        terminal.set_width(66)
        terminal.launch("-H", "slow[1-3,5,7,9,11,13,15,17,19,21]", "-n", 12, "true")
        line = "upmi: 0 of 12 hosts are up; waiting for slow[1-3,5] and 8 more"
        before = terminal.expect(".*?" + re.escape(line))[0]
        (tmp_path / "fail").touch()
        after, error = terminal.expect("(.*?)(upmi: cannot start a broker on slow)").groups()
        assert screen(before + after + error) == [error]
        assert max(map(len, (before + after).split("\r"))) < 66

    @pytest.mark.parametrize(
        "options, suffix", [(["--quiet"], ""), ([], " 2>&1 | cat"), ([], " & wait")]
    )
    def test_there_is_none_if_quiet_piped_or_in_the_background(self, terminal, options, suffix):
        terminal.launch(*options, "--timeout=2500ms", "-H", "slow", "true", suffix=suffix)
        assert "hosts are up" not in terminal.expect(".*?upmi: timed out")[0]

    def test_a_restart_shows_it_for_a_new_login(self, terminal, tmp_path):
        (tmp_path / "go").touch()
        rank = "[ $UPMI_RESTART_COUNT = 0 ] || exec echo again; echo below $PPID.; exec sleep 600"
        terminal.launch("--max-restarts=1", "-H", "a,slow", "-n", 1, "sh", "-c", rank)
        supervisor = int(terminal.expect(r"below (\d+)\.")[1])
        (tmp_path / "go").unlink()
        login = int((tmp_path / "login.slow").read_text())
        os.kill(login, signal.SIGKILL)
        eventually(lambda: not os.path.exists(f"/proc/{login}"), "the launcher to reap the login")
        os.kill(supervisor, signal.SIGKILL)
        before = terminal.expect(".*?hosts are up; waiting for slow")[0]
        (tmp_path / "go").touch()
        lines = screen(before + terminal.expect(f"(.*?){PROMPT}")[1])
        assert lines[-1] == "again" and not any("hosts are up" in line for line in lines)


class TestProgressUnderSlurm:
    @pytest.fixture
    def launcher(self, slurm, upmi, script):
        remote = script(
            "remote",
            "until [[ $SLURMD_NODENAME == node[01] || -e go ]]; do sleep 0.1; done\n"
            f'exec {upmi} "$@"',
        )
        start = upmi, "start", f"--remote-upmi={remote}", "--connect-timeout=60m"
        return Launcher(slurm, "salloc", "--quiet", "-N4", *start)

    def test_it_names_the_awaited_nodes(self, terminal, tmp_path):
        terminal.launch("echo", "ran")
        before = terminal.expect(r".*?upmi: 2 of 4 hosts are up; waiting for node\[2-3\]")[0]
        (tmp_path / "go").touch()
        assert screen(before + terminal.expect(f"(.*?){PROMPT}")[1]) == ["ran"] * 4
