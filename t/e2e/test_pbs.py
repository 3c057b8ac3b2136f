"""A PBS site that allows no ssh. The hosts are real namespaces, and pbs_tmrsh is a mock."""

import sys

import pytest

from messages import cause, said, sorted_lines
from places import Launcher

# As OpenPBS's does, this needs the caller's place in the job, and knows a host only as the node
# file spells it. The task gets no shell, no input and none of the caller's variables. Its output
# goes to the job's, and it outlives a pbs_tmrsh that is killed.
PBS_TMRSH = """
: "${PBS_JOBID?} ${PBS_JOBCOOKIE?} ${PBS_NODENUM?} ${PBS_TASKNUM?} ${PBS_MOMPORT?}"
host=$1
shift
grep -qx "$host" "$PBS_NODEFILE" || { echo "pbs_tmrsh: $host is not in the job" >&2; exit 255; }
eval "$BEFORE_TASK"
hostctl exec "${host%%.*}" env -i PATH=/usr/bin:/bin PBS_JOBID="$PBS_JOBID" \\
    PBS_JOBCOOKIE="$PBS_JOBCOOKIE" PBS_NODENUM="${host:4:1}" PBS_TASKNUM="1${host:4:1}" \\
    "$@" </dev/null &>>job-output &
wait $!
"""
TMRSH = "--ssh", "pbs_tmrsh"
COOKIE = "6B8B4567327B23C6643C986966334873"


@pytest.fixture
def pbs(hosts, upmi, script, tmp_path):
    """`upmi start` in the script of a job that has node0, two slots of node1, and node2."""
    (tmp_path / "nodes").write_text("node0\nnode1\nnode1\nnode2.example\n")
    script("pbs_tmrsh", PBS_TMRSH)
    script("ssh", "echo 'Permission denied (publickey).' >&2; exit 255")
    hosts.env.update(
        PATH=f"{tmp_path}:{hosts.env['PATH']}",
        PBS_JOBID="7.head",
        PBS_JOBCOOKIE=COOKIE,
        PBS_NODEFILE=str(tmp_path / "nodes"),
        PBS_NODENUM="0",
        PBS_TASKNUM="1",
        PBS_MOMPORT="15003",
    )
    return Launcher(hosts, upmi, "start")


@pytest.mark.parametrize(
    "options, env", [(TMRSH, {}), ([], {"OMPI_MCA_plm_rsh_agent": "pbs_tmrsh"})]
)
def test_ranks_run_in_tasks_of_pbs(pbs, tmp_path, options, env):
    result = pbs.run(*options, "sh", "-c", "echo $(hostname) $PBS_NODENUM $PBS_TASKNUM", env=env)
    assert sorted_lines(result) == ["node0 0 1", "node1 1 11", "node1 1 11", "node2 2 12"]
    assert (result.status, result.stderr, (tmp_path / "job-output").read_text()) == (0, "", "")


def test_a_host_is_named_as_the_node_file_spells_it(pbs):
    assert pbs.run(*TMRSH, "--hosts=node2", "hostname").stdout == "node2\n"


def test_a_refused_ssh_points_to_pbs_tmrsh(pbs):
    result = pbs.run("true")
    assert result.status == 1 and "--ssh pbs_tmrsh" in cause(result)


def test_pbs_tmrsh_is_the_default_where_ssh_is_not_installed(pbs, script, tmp_path):
    (tmp_path / "ssh").unlink()
    script("pbs_tmrsh", f"PATH={pbs.place.env['PATH']}\n{PBS_TMRSH}")
    result = pbs.place.run("env", f"PATH={tmp_path}", *pbs.words, "/bin/hostname")
    assert sorted_lines(result) == ["node0", "node1", "node1", "node2"]


def test_a_failed_job_is_restarted_and_leaves_nothing(pbs, probe):
    steps = "init", "up", "barrier", "3:abort=7", "hold"
    result = pbs.run(*TMRSH, "--max-restarts=1", probe, *steps)
    assert (result.status, result.stdout.count("up rank=3")) == (7, 2)


def test_only_the_task_is_let_in(pbs):
    """Before the task calls back, one stranger stays silent and another has a wrong proof."""
    strangers = """
        exec 5<>"/dev/tcp/$5/$6" 6<>"/dev/tcp/$5/$6"
        printf %064d 0 >&6
        [ -z "$(cat <&6)" ] || exit 99
    """
    result = pbs.run(*TMRSH, "--hosts=node1", "hostname", env={"BEFORE_TASK": strangers})
    assert (result.status, result.stdout) == (0, "node1\n")


OTHER_LISTENER = """
import pathlib, socket
listener = socket.create_server(("", 0))
print(listener.getsockname()[1], flush=True)
connection, _ = listener.accept()
heard = connection.recv(4096)
pathlib.Path("heard").write_bytes(heard)
connection.sendall(heard)
"""


def test_a_task_trusts_no_other_listener(pbs, script, tmp_path):
    """A task may start after its launch has ended, when another program has taken the port."""
    (tmp_path / "listener.py").write_text(OTHER_LISTENER)
    change_port = f"""
        echo "$@" >command-line
        read -r port < <({sys.executable} listener.py)
        set -- "${{@:1:5}}" "$port" "${{@:7}}"
    """
    broker = script("broker", f"touch {tmp_path}/started")
    options = "--hosts=node1", "--remote-upmi", broker
    result = pbs.run(*TMRSH, *options, "true", env={"BEFORE_TASK": change_port})
    assert result.status == 1 and not (tmp_path / "started").exists()
    assert "is not this job's upmi" in (tmp_path / "job-output").read_text()
    heard, command_line = ((tmp_path / name).read_text() for name in ("heard", "command-line"))
    assert COOKIE not in heard + command_line and heard not in command_line


@pytest.mark.parametrize(
    "options, env, words",
    [
        (["--hosts=node3"], {}, "node3 is not in the job"),
        (
            ["--remote-upmi=/absent/upmi"],
            {},
            "status 127; install upmi at the same path there, or check the path that "
            "--remote-upmi gives\nupmi:   /bin/sh: ",
        ),
        ([], {"BEFORE_TASK": "exit 254"}, "pbs_tmrsh exited with status 254\nupmi:   no task"),
        ([], {"PBS_JOBCOOKIE": None}, "works only inside a PBS job"),
    ],
)
def test_a_login_that_fails_says_why(pbs, options, env, words):
    result = pbs.run(*TMRSH, *options, "true", env=env)
    assert result.status == 1 and "cannot start a broker on node" in cause(result)
    assert words in "\n".join(said(result))
    assert ": pbs_tmrsh exited with" in cause(result)
    assert all(line.count("upmi: ") == 1 for line in said(result) if "/bin/sh" not in line)


def test_a_pbs_tmrsh_that_fails_is_not_tried_again(pbs, tmp_path):
    env = {"BEFORE_TASK": "echo >>tries; exit 255"}
    result = pbs.run(*TMRSH, "--hosts=node1", "true", env=env)
    assert (result.status, (tmp_path / "tries").read_text()) == (1, "\n")


def test_a_task_that_cannot_connect_names_both_hosts(pbs, tmp_path):
    closed_port = 'set -- "${@:1:5}" 1 "${@:7}"'
    assert pbs.run(*TMRSH, "--hosts=node1", "true", env={"BEFORE_TASK": closed_port}).status == 1
    (line,) = (tmp_path / "job-output").read_text().splitlines()
    assert line.startswith("upmi: the task on node1: cannot connect to upmi start at node0:1 ")
    assert "(Connection refused)" in line


def test_a_pbs_tmrsh_that_hangs_points_to_the_way_back(pbs):
    env = {"BEFORE_TASK": "exec sleep 600"}
    result = pbs.run(*TMRSH, "--connect-timeout=1s", "--hosts=node1", "true", env=env)
    assert result.status == 1 and "check that pbs_tmrsh" in cause(result)
    assert "firewall" in cause(result)
