"""Tab completion in the real shells, and the verdict's colour, on a real pseudo-terminal."""

import json
import os
from pathlib import Path
import re
import select
import shutil
import tty

import pytest

from places import LIMIT

RED, PLAIN = "\x1b[1;31m", "\x1b[0m"
CTRL_A = "\x01"


@pytest.fixture
def pty():
    """The two ends of a pseudo-terminal."""
    ends = os.openpty()
    yield ends
    for end in ends:
        os.close(end)


def read_until(master, pattern):
    text = ""
    while not (found := re.search(pattern, text, re.S)):
        assert select.select([master], [], [], LIMIT)[0], f"no {pattern!r} in {text!r}"
        text += os.read(master, 65536).decode(errors="replace")
    return found


@pytest.fixture
def shown(run, pty):
    """shown(*argv): what the command writes to its standard error, which is a terminal."""
    master, slave = pty
    tty.setraw(slave)

    def text(*argv, env={}):
        run(*argv, env={"TERM": "xterm", "NO_COLOR": None} | env, stderr=slave)
        os.write(slave, b"END")
        return read_until(master, "(.*)END")[1]

    return text


@pytest.mark.parametrize("env", [{}, {"NO_COLOR": ""}])
def test_the_cause_is_red_on_a_terminal(shown, upmi, probe, tmp_path, env):
    job = "-n", 2, "--report=report.json", probe, "init", "1:abort=7", "hold"
    first, second = shown(upmi, "start", *job, env=env).splitlines()
    assert first.startswith(RED + "upmi: rank 1 ") and first.endswith(PLAIN)
    assert second.startswith("upmi: killed rank 0") and "\x1b" not in second
    report = json.loads((tmp_path / "report.json").read_text())
    assert "aborted" in str(report) and "\\x1b" not in str(report)


def test_a_job_that_cannot_start_is_red_too(shown, upmi):
    assert shown(upmi, "start", "./missing").startswith(RED + "upmi: cannot run")


@pytest.mark.parametrize("env", [{"NO_COLOR": "1"}, {"TERM": "dumb"}])
def test_colour_can_be_turned_off(shown, upmi, env):
    text = shown(upmi, "start", "false", env=env)
    assert text.startswith("upmi: rank 0") and "\x1b" not in text


def test_a_file_gets_no_colour_although_the_output_is_a_terminal(start, pty):
    result = start.run("false", env={"TERM": "xterm", "NO_COLOR": None}, stdout=pty[1])
    assert result.stderr.startswith("upmi: rank 0") and "\x1b" not in result.stderr


def test_a_verdict_that_another_upmi_relays_has_no_colour(shown, upmi):
    text = shown(upmi, "start", "-n", 2, "-x", "TERM=xterm", upmi, "broker", "-n", 1, "false")
    assert "upmi: rank 0" in text and "\x1b" not in text


def test_a_rank_cannot_colour_the_verdict(shown, upmi):
    rank = r"printf '\033[2J\033[32moops\n' >&2; exit 1"
    text = shown(upmi, "start", "--output-dir=.", "sh", "-c", rank)
    assert "oops" in text and re.findall("\x1b[^m]*m?", text) == [RED, PLAIN]


# What is typed before Tab, and the last word afterwards.
TABS = {
    "upmi st": "start",
    "upmi help rec": "recovery",
    "upmi pmi barrier --ab": "--abort",
    "upmi pmi --method sim": "simple",
    "upmi pmi --method pmix,sim": "pmix,simple",
    "upmi broker --fan": "--fanout",
    "upmi broker --hostf": "--hostf",
    "upmiexec -n 4 --kee": "--keep-going",
    "upmiexec -bind-to nu": "numa",
    "upmiexec --bind-to=nu": "--bind-to=numa",
    "upmiexec -bootstrap slu": "slurm",
    "upmiexec --hostfile my-f": "my-file",
    "upmiexec --report=my-f": "--report=my-file",
    "upmiexec -wdir my-": "my-dir/",
    "upmiexec -x MY_VARIA": "MY_VARIABLE",
    "upmiexec -H a:2,my-ho": "a:2,my-host",
    "upmiexec -n my-f": "my-f",
    "upmiexec -env A upmiex": "upmiex",
    "upmiexec -env A 1 -l upmiex": "upmiexec",
    "upmiexec -genv A=1 -H a:2 --ssh 'ssh -v' upmiex": "upmiexec",
    "upmiexec ./my-p": "./my-program",
    "upmiexec ./app --kee": "--kee",
    "upmiexec ./app my-f": "my-file",
    "upmiexec ./app x : -wdi": "-wdir",
    "upmiexec -- ./app : -wdi": "-wdi",
}

SHELLS = {
    "bash": ("bash --norc --noprofile -i", "source <(upmi completion bash)"),
    "zsh": ("zsh -f -i", "bindkey -e; autoload compinit; compinit -uD; . <(upmi completion zsh)"),
    "fish": ("fish -i", "set fish_autosuggestion_enabled 0; upmi completion fish | source"),
}
# The same shells, which find the installed scripts by themselves.
INSTALLED = {
    "zsh": "bindkey -e; fpath+=~/share/zsh/site-functions; autoload compinit; compinit -uD",
    "fish": "set -a fish_complete_path ~/share/fish/vendor_completions.d",
    "bash": "source ~/share/bash-completion/completions/upmiexec",
}


@pytest.fixture
def shell(need, spawn, pty, upmi, tmp_path, job_env):
    """shell(name, setup) gives a function that types a line and Tab, and returns the last word."""
    master, slave = pty
    (tmp_path / "my-dir").mkdir()
    (tmp_path / "my-file").touch()
    (tmp_path / "my-program").touch(0o755)
    (tmp_path / "hosts").write_text("192.0.2.1 my-host\n")
    (tmp_path / ".ssh").mkdir()
    (tmp_path / ".ssh/known_hosts").write_text("my-host ssh-ed25519 AAAA\n")
    # Otherwise fish reads all man pages in the background.
    (tmp_path / ".local/share/fish/generated_completions").mkdir(parents=True)
    env = {name: None for name in job_env if name.startswith("XDG_")} | {
        "HOME": tmp_path,
        "HOSTFILE": tmp_path / "hosts",
        "MY_VARIABLE": 1,
        "PATH": f"{Path(upmi).parent}:/usr/bin:/bin",
        "TERM": "dumb",
    }

    def complete(line):
        # The rest of the line prints the words. X keeps zsh from removing a directory's slash.
        os.write(master, f"{line}\tX{CTRL_A}printf '<%s>' \r".encode())
        return read_until(master, r"<([^<>%]*?)(><)?X>")[1]

    def begin(name, setup):
        need(name)
        program, *options = SHELLS[name][0].split()
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), slave)
        spawn("setsid", "--wait", "--ctty", shutil.which(program), *options, env=env, **streams)
        os.write(master, f"{setup}; printf 'is %s' ready\r".encode())
        read_until(master, "is ready")
        return complete

    return begin


@pytest.mark.parametrize("name", SHELLS)
def test_tab_completes_what_may_stand_there(shell, name):
    complete = shell(name, SHELLS[name][1])
    assert {line: complete(line) for line in TABS} == TABS


@pytest.mark.parametrize("name", SHELLS)
def test_the_installed_scripts_work(shell, name, build_dir, source_dir, tmp_path):
    installed = json.loads((build_dir / "meson-info" / "intro-install_plan.json").read_text())
    for source, plan in installed["data"].items():
        if Path(source).parent == source_dir / "cli" / "completion":
            target = tmp_path / plan["destination"].replace("{datadir}", "share")
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(source, target)
    assert shell(name, INSTALLED[name])("upmiexec --kee") == "--keep-going"


def test_tab_completes_the_name_of_a_running_job(start, run, upmi, probe):
    job = start.spawn(probe, "up", "hold")
    job.await_ranks(1)
    jobs = json.loads(run(upmi, "jobs", "--json").stdout)["jobs"]
    (name,) = [each["job"] for each in jobs if each["pid"] == job.pid]
    assert f"\n{name}\t" in run(upmi, "--complete", "where", "").stdout
