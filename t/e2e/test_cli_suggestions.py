"""What a message tells the user to type works when it is typed."""

import ast
import os
import re
import shlex
import signal
from pathlib import Path

import pytest

from messages import cause

# Comments and characters are matched too, so that a quote in them starts no string.
C_TOKEN = re.compile(
    r"""//[^\n]*|/\*.*?\*/|'(?:\\.|[^'\\])'|R"(\w*)\((?P<raw>.*?)\)\1"|"""
    r"""(?P<strings>(?:"(?:\\.|[^"\\\n])*"\s*)+)""",
    re.S,
)
OPTION = re.compile(r"(?<![\w%$/.:)\]-])--?[A-Za-z][\w-]*")
# Messages also name these options, which belong to other programs.
FOREIGN = {
    "a compiler": "-g -static",
    "env": "-u",
    "grep": "-A2",
    "man": "-M",
    "pip": "--target",
    "py-spy": "--pid",
    "srun": "--cpus-per-task --mpi -N4",
    "qconf": "-sp",
    "sh": "-e -p",
    "ssh": "-X",
    "ulimit": "-Hn",
}


def strings_of(path):
    """The string literals of a source file, with adjacent ones joined."""
    text = path.read_text()
    if path.suffix == ".py":
        constants = (each for each in ast.walk(ast.parse(text)) if isinstance(each, ast.Constant))
        return [each.value for each in constants if isinstance(each.value, str)]
    return [
        token["raw"] or "".join(re.findall(r'"((?:\\.|[^"\\\n])*)"', token["strings"]))
        for token in C_TOKEN.finditer(text)
        if token["raw"] or token["strings"]
    ]


@pytest.fixture(scope="module")
def strings(source_dir):
    folders = [source_dir / each for each in ("cli", "server", "libupmi", "plugins")]
    files = [path for each in folders for path in each.rglob("*")]
    sources = [path for path in files if path.suffix in (".c", ".cpp", ".h", ".hpp", ".py")]
    return [text for path in sources for text in strings_of(path)]


@pytest.fixture(scope="module")
def named(strings):
    """named(pattern): the matches in the product's sentences. Each pattern must find some."""
    sentences = [text for text in strings if re.search(r"(^| )[a-z]{2,}[ ,]| [a-z]{2,}$", text)]

    def find(pattern):
        found = {each for text in sentences for each in re.findall(pattern, text)}
        assert found
        return found

    return find


@pytest.fixture
def offered(run, upmi):
    def words(*line):
        rows = run(upmi, "--complete", *line).stdout.splitlines()[1:]
        return {row.partition("\t")[0] for row in rows}

    return words


def bare(options):
    return {option.lstrip("-") for option in options}


def test_every_option_in_a_message_exists(named, offered):
    commands = [[each] for each in offered("")] + [["pmi", each] for each in offered("pmi", "")]
    known = bare(set().union(*(offered(*each, "-") for each in commands)))
    # Only upmi itself passes --placed, and its message says so.
    known |= bare(" ".join(FOREIGN.values()).split()) | {"placed"}
    assert {each for each in bare(named(OPTION)) - known if not each.startswith("D")} == set()


def test_every_command_in_a_message_takes_its_options(named, offered):
    commands = offered("")
    assert named(r"\b(?:see|run|try|mean|with|start) upmi (?!from|under)([a-z]+)\b") <= commands
    assert named(r"\bupmi help ([a-z]+)") - {"lists"} <= offered("help", "")
    for command, option in named(r"(?<!-)\bupmi ([a-z]+) (--?[a-z][\w-]*)"):
        assert command in commands and (command == "help" or option in offered(command, "-"))


def test_every_page_in_a_message_exists(named, source_dir):
    for name, section in named(r"\b((?:lib)?upmi[\w-]*)\((\d)\)"):
        assert (source_dir / "man" / f"{name}.{section}").exists()
    for name in named(r"\b\w+\.md\b"):
        assert (source_dir / "docs" / name).exists()


def test_every_setting_in_a_message_exists(named, strings, source_dir):
    headers = "".join(path.read_text() for path in source_dir.glob("*/**/include/upmi/*.h"))
    constants = set(re.findall(r"UPMI_\w+", headers))
    assert named(r"\bUPMI_[A-Z_]+") <= set(strings) | constants
    options = (source_dir / "meson_options.txt").read_text()
    assert named(r" -D(\w+)=") <= set(re.findall(r"option\('(\w+)'", options))


@pytest.mark.parametrize("command", ["start", "broker"])
def test_the_advice_for_a_foreign_option_suits_the_command(run, upmi, source_dir, offered, command):
    rows = strings_of(source_dir / "cli" / "spellings" / "refused.cpp")
    foreign = [row.partition(",")[0] for row in rows if re.fullmatch(r"(-[\w-]+(, |$))+", row)]
    assert len(foreign) > 20
    accepted = offered(command, "-") | {"-u", "-X"}  # Those are of env and ssh.
    for option in foreign:
        advice = cause(run(upmi, command, option, "true")).partition("launcher's option; ")[2]
        assert advice and set(OPTION.findall(advice)) <= accepted, advice


EIGHT_CORES = {"HWLOC_SYNTHETIC": "package:1 core:8 pu:1"}
SLOTS = {"OMPI_MCA_orte_set_default_slots": "cores"}
HETEROGENEOUS = {"SLURM_HET_SIZE": 2, "SLURM_JOB_ID": 1, "SLURM_JOB_NODELIST": "a,b"}


@pytest.mark.parametrize(
    "env, line, suggestion",
    [
        (EIGHT_CORES, "--dry-run -n 9 -c 1 true", "--oversubscribe"),
        (EIGHT_CORES, "--dry-run -n 9 --bind-to core:no-overload true", "--oversubscribe"),
        (EIGHT_CORES, "--dry-run -n 9 -c 1 --oversubscribe true", "--bind-to none"),
        ({"OMPI_MCA_orte_xml_output": 1}, "true", "--mca orte_xml_output ''"),
        ({"PRTE_MCA_prte_launch_agent": "x"}, "true", "--mca orte_launch_agent ''"),
        ({}, "-n 2 PROBE init", "--keep-going"),
    ],
)
@pytest.mark.parametrize("command", ["upmi start", "upmiexec", "upmi broker"])
def test_adding_a_suggested_option_helps(run, upmi, probe, command, env, line, suggestion):
    program, *words = command.split()
    argv = [Path(upmi).with_name(program), *words]
    *options, last = shlex.split(line.replace("PROBE init", f"-- {probe} init"))
    own = options.index("--") if "--" in options else len(options)
    assert suggestion in cause(run(*argv, *options, last, env=env))
    options[own:own] = shlex.split(suggestion)
    result = run(*argv, *options, last, env=env)
    assert result.status == 0 and suggestion not in result.stderr


@pytest.mark.parametrize(
    "env, options, suggestion, value",
    [
        (SLOTS, ["-H", "a"], "--ppn", ["2"]),
        (SLOTS, ["-H", "a"], "--map-by ppr:1:core", []),
        (HETEROGENEOUS, [], "--launcher=local", []),
        ({"HYDRA_HOST_FILE": "missing"}, [], "--hosts", ["a"]),
        ({}, ["--launcher", "ssh"], "--hosts", ["a"]),
    ],
)
def test_adding_a_suggested_option_finds_hosts(start, env, options, suggestion, value):
    assert suggestion in cause(start.run("--dry-run", *options, "true", env=env))
    typed = [*options, *suggestion.split(), *value]
    assert start.run("--dry-run", *typed, "true", env=env).status == 0


@pytest.mark.parametrize(
    "line", ["", "xyzzy", "start", "start --xyzzy", "broker --xyzzy", "where a b", "pmi xyzzy"]
)
def test_the_help_that_an_error_points_to_is_there(run, upmi, line):
    suggested = cause(run(upmi, *line.split())).partition("; see upmi ")[2].split()
    assert suggested and run(upmi, *suggested).stdout.startswith("Examples:")


@pytest.mark.parametrize("line", ["-n 2 true", "-H localhost true", "/bin/true"])
def test_a_line_that_lacks_start_is_told_so(run, upmi, line):
    assert cause(run(upmi, *line.split())).endswith("did you mean upmi start?")
    assert run(upmi, "start", *line.split()).status == 0


@pytest.mark.parametrize("hard", ["0", "unlimited"])
def test_core_files_are_suggested_only_if_the_user_may_turn_them_on(run, upmi, hard):
    if run("bash", "-c", f"ulimit -c {hard}").status != 0:
        pytest.skip("the hard limit on core files cannot be raised")
    crash = [upmi, "start", "sh", "-c", "kill -SEGV $$"]
    result = run("bash", "-c", f'ulimit -c {hard}; ulimit -Sc 0; "$@"', "-", *crash)
    assert result.status == 139
    if "no core file" not in result.stderr:
        pytest.skip("this kernel gives core files to a program")
    assert ("ulimit -c unlimited" in result.stderr) == (hard == "unlimited")


@pytest.mark.parametrize(
    "line, advice",
    [
        ("start --restart 3 true", "did you mean --max-restarts or --restart-interval?"),
        ("start --spare node2 true", "; see upmi help recovery"),
        ("help restart", "; see upmi help recovery"),
        ("help Checkpoint", "; see upmi help recovery"),
        ("help spare", "; see upmi help recovery"),
        ("help deadlock", "upmi help hangs"),
        ("help torch", "; see upmi help programs or upmi help hangs"),
        ("help python", "upmi-python(3)"),
        ("help libupmi", "libupmi(3)"),
        ("help tutorial", "tutorial.md"),
        ("run", "upmi start runs a job"),
        ("status", "upmi jobs lists"),
        ("ps", "upmi jobs lists"),
        ("kill", "kill PID"),
        ("stop", "kill PID"),
        ("start 4 true", "use -n 4"),
        ("start -n 2 FOO=/a/b true", "use -x FOO=/a/b"),
        ("start ./a=b", "check its path"),
        ("start -H ./hosts true", "use -f"),
        ("start -f node0,node1 true", "use -H"),
        ("where 2", "use -r 2"),
    ],
)
def test_a_newcomers_mistake_is_named(run, upmi, line, advice):
    result = run(upmi, *line.split())
    assert result.status != 0 and advice in cause(result)


@pytest.mark.parametrize(
    "line, notice",
    [
        ("--restart-interval 5s true", "add --max-restarts"),
        ("--no-restart-on 2 true", "add --max-restarts"),
        ("--no-restart-on 2 --max-restarts 0 true", None),
        ("-H a:4,b:4,c:4 -n 8 --max-restarts 1 true", "upmi: c is a spare"),
        ("-H a,b,c -n 2 --health-check true true", "upmi: c is a spare"),
        ("-H a,b,c -n 8 --max-restarts 1 true", "no host is a spare"),
        ("-H a:4,b:4,c:4 -n 8 true", None),
        ("--max-restarts 1 true", None),
        ("-n 2 mpirun -np 2 true", "a job of its own"),
        ("-H a,b /opt/mpiexec.hydra -n 2 true", "a job of its own"),
        ("-n 2 --pmi none mpirun -np 2 true", None),
        ("-n 1 mpirun -np 2 true", None),
        ("-H a,b mpirun --version", None),
        ("-H node0 node1 true", "use commas: -H node0,node1"),
        ("-H node0 solver2 true", None),
        ("-H gpu1,gpu2 gpu2cpu", None),
        ("--quiet -H node0 node1 true", None),
        ("-n 2 ./mpirun_test -n 100", None),
    ],
)
def test_a_doubtful_line_gets_a_notice_and_is_accepted(start, line, notice):
    result = start.run("--dry-run", "--launcher=local", *line.split())
    assert result.status == 0 and re.fullmatch(r"(\d+ .*\n)+", result.stdout)
    assert notice in result.stderr if notice else result.stderr == ""


def test_a_file_in_place_of_a_host_gets_a_notice(start, tmp_path):
    (tmp_path / "hosts").write_text("a\nb\n")
    assert "use -f" in start.run("--dry-run", "-H", "hosts", "true").stderr
    assert start.run("--dry-run", "-f", "hosts", "true").stderr == ""


def test_kill_with_the_pid_of_upmi_jobs_ends_the_job(run, upmi, start):
    assert "kill PID" in run(upmi, "jobs", "--help").stdout
    job = start.spawn("sh", "-c", f"echo up; exec sleep 600 # {os.getpid()}")
    job.await_output("up")
    rows = run(upmi, "jobs").stdout.splitlines()
    (pid,) = [row.split()[1] for row in rows if row.endswith(f"600 # {os.getpid()}")]
    os.kill(int(pid), signal.SIGTERM)
    assert job.wait().status in (128 + signal.SIGTERM, -signal.SIGTERM)
