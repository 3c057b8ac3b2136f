"""Hosts from PBS, LSF, Grid Engine and other launchers' variables. The schedulers are mocks."""

import socket

import pytest

from messages import said, sorted_lines


@pytest.fixture
def homes(start, tmp_path):
    """homes(env, *options) is the host of each rank, and what upmi said."""
    (tmp_path / "slots").write_text("a\na\nb\n")
    (tmp_path / "names").write_text("c\nd\n")
    (tmp_path / "queues").write_text("a 2 all.q@a UNDEFINED\nb 1 all.q@b UNDEFINED\n")
    (tmp_path / "comments").write_text("# the file that Open MPI installs\n")

    def place(env, *options):
        result = start.run("--dry-run", *options, "app", env=env)
        assert result.status == 0
        return " ".join(line.split()[1] for line in result.stdout.splitlines()), said(result)

    return place


@pytest.mark.parametrize(
    "setting",
    [
        "PBS_NODEFILE=slots",
        "LSB_MCPU_HOSTS=a 2 b 1 ",
        "LSB_HOSTS=a a b",
        "LSB_DJOB_HOSTFILE=slots",
        "PE_HOSTFILE=queues",
        "HYDRA_HOST_FILE=slots",
        "I_MPI_HYDRA_HOST_FILE=slots",
        "OMPI_MCA_orte_default_hostfile=slots",
        "PRTE_MCA_prte_default_hostfile=slots",
    ],
)
def test_a_variable_gives_hosts_and_slots_unless_an_option_does(homes, setting):
    env = dict([setting.split("=")])
    assert homes(env) == ("a a b", [])
    assert homes(env, "--hosts=x") == ("x", [])
    assert homes(env, "--launcher=local") == (socket.gethostname(), [])


@pytest.mark.parametrize(
    "settings, expected",
    [
        ("PBS_NODEFILE=slots HYDRA_HOST_FILE=names", "c d"),
        ("PBS_NODEFILE=slots OMPI_MCA_orte_default_hostfile=names", "a a b"),
        ("HYDRA_HOST_FILE=names OMPI_MCA_orte_set_default_slots=2", "c c d d"),
        ("HYDRA_HOST_FILE=slots I_MPI_PERHOST=1", "a b"),
        ("PBS_NODEFILE=slots I_MPI_PERHOST=1", "a a b"),
        ("PBS_NODEFILE=slots I_MPI_PERHOST=1 I_MPI_JOB_RESPECT_PROCESS_PLACEMENT=off", "a b"),
        ("OMPI_MCA_orte_default_hostfile=comments", socket.gethostname()),
    ],
)
def test_the_variables_rank_as_under_their_own_launchers(homes, settings, expected):
    assert homes(dict(each.split("=") for each in settings.split())) == (expected, [])


def test_slots_on_the_command_line_beat_a_variable(homes):
    assert homes({"I_MPI_PERHOST": 1}, "--hosts=a:2,b") == ("a a b", [])


def test_hosts_in_different_domains_are_different(homes, start, script, tmp_path):
    names = [f"{socket.gethostname().partition('.')[0]}.{domain}.invalid" for domain in "abc"]
    (tmp_path / "nodes").write_text(f"{names[0]}\n{names[1]}\n")
    env = {"PBS_NODEFILE": "nodes"}
    assert homes(env, "--hosts", names[2]) == (names[2], [])
    login = script("login", 'echo "$1" >>asked; exec sh -c "$2"')
    assert start.run("-bootstrap-exec", login, "true", env=env).status == 0
    assert sorted((tmp_path / "asked").read_text().split()) == names[:2]


def test_what_cannot_be_honoured_is_said(homes, tmp_path):
    (tmp_path / "bound").write_text("a:1 binding=socket\nb:1 binding=core\n")
    hosts, notices = homes({"HYDRA_HOST_FILE": "bound", "I_MPI_PERHOST": "allcores"})
    assert (hosts, len(notices)) == ("a b", 2)
    assert "bound:1: ignoring binding" in notices[0] and "--ppn" in notices[1]


def test_a_missing_file_names_its_variable(start):
    result = start.run("true", env={"PBS_NODEFILE": "absent"})
    assert result.status == 2
    assert "PBS_NODEFILE" in result.stderr


def test_a_rank_stays_on_its_host_and_says_so(homes):
    hosts, (notice,) = homes({"PBS_NODEFILE": "slots", "PMI_RANK": 0, "PMI_SIZE": 1})
    assert hosts == socket.gethostname()
    assert "PBS" in notice and "--launcher ssh" in notice


def test_a_pbs_job_runs_over_ssh(hosts, upmi, tmp_path):
    (tmp_path / "nodes").write_text("node0.example\nnode0.example\nnode2\n")
    result = hosts.run(upmi, "start", "hostname", env={"PBS_NODEFILE": "nodes"})
    assert sorted_lines(result) == ["node0", "node0", "node2"]


@pytest.mark.parametrize(
    "variable, value, login, words",
    [("LSB_HOSTS", "a", "blaunch", "a"), ("PE_HOSTFILE", "nodes", "qrsh", "-inherit -V a")],
)
def test_the_schedulers_own_login_is_used(start, script, tmp_path, variable, value, login, words):
    (tmp_path / "nodes").write_text("a 1 all.q@a UNDEFINED\n")
    script(login, 'echo "${@:1:$#-1}" >asked; exec sh -c "${!#}"')
    env = {variable: value, "PATH": f"{tmp_path}:/usr/bin:/bin"}
    assert start.run("true", env=env).status == 0
    assert (tmp_path / "asked").read_text() == words + "\n"
