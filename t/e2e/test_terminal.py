"""A launcher typed at an interactive bash on a real pseudo-terminal."""

import os
import re
import select
import shlex
import time

import pytest

from harness import eventually, status_field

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
        env = {"PS1": PROMPT, "HISTFILE": os.devnull}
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
