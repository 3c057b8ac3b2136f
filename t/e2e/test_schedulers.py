"""Hosts from PBS, LSF, Grid Engine, Flux and other launchers' variables. All are mocks."""

import os
import socket

import pytest

from messages import cause, said, sorted_lines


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


# These are the answers of flux-core 0.88. t/platforms/test_flux.py runs the real Flux.
# Like the real flux exec, this one passes on only its own variables, changes FLUX_URI, and holds
# back standard output. The Flux broker of rank N has GPU N.
FLUX = """
case $* in
"getattr security.owner") echo "$OWNER" ;;
"getattr hostlist") echo "$HOST_LIST" ;;
"resource list -s up -n -o {rlist}") echo "$RESOURCES" ;;
"exec --quiet --rank="*)
    CUDA_VISIBLE_DEVICES=${3#*=} bash -c '
        env -u CUDA_VISIBLE_DEVICES FLUX_URI="local:///flux/local-$0" "$@" >>held-back; exit' \\
        "${3#*=}" "${@:4}" ;;
*) exit 1 ;;
esac
"""


class TestFlux:
    @pytest.fixture
    def flux(self, script, tmp_path):
        """The variables of a script in an instance of three hosts."""
        script("flux", FLUX)
        return {
            "PATH": f"{tmp_path}:/usr/bin:/bin",
            "FLUX_URI": "local:///flux/local-0",
            "OWNER": os.getuid(),
            "HOST_LIST": "n[08-10]",
            "RESOURCES": "rank[0,2]/core0 rank1/core[0,3],gpu[0-1]",
        }

    def test_each_core_is_a_slot(self, homes, flux):
        assert homes(flux) == homes(flux, "--launcher=flux") == ("n08 n09 n09 n10", [])

    def test_a_host_with_several_flux_brokers_counts_once(self, homes, flux):
        flux.update(HOST_LIST="a,a,b", RESOURCES="rank[0-2]/core[0-1]")
        assert homes(flux) == ("a a b b", [])

    def test_a_host_that_is_down_is_left_out(self, homes, flux):
        hosts, (notice,) = homes(flux | {"RESOURCES": "rank[0,2]/core0"})
        assert hosts == "n08 n10" and "leaving out n09" in notice

    def test_each_host_keeps_its_own_gpu_and_flux_broker(self, start, flux):
        show = "sh", "-c", "echo $CUDA_VISIBLE_DEVICES $FLUX_URI"
        result = start.run("-H", "n09,n10", *show, env=flux | {"CUDA_VISIBLE_DEVICES": 0})
        assert sorted_lines(result) == ["1 local:///flux/local-1", "2 local:///flux/local-2"]

    def test_another_users_instance_is_no_allocation(self, homes, flux):
        assert homes(flux | {"OWNER": os.getuid() + 1}) == (socket.gethostname(), [])

    def test_another_users_instance_leaves_the_outer_allocation(self, run, upmi, flux, tmp_path):
        (tmp_path / "nodes").write_text("a\nb\n")
        line = f"FLUX_URI=local:///flux/local-0 {upmi} start --dry-run app; exit"
        outer = {"FLUX_URI": None, "OWNER": os.getuid() + 1, "PBS_NODEFILE": "nodes"}
        result = run("bash", "-c", line, env=flux | outer)
        assert [line.split()[1] for line in result.stdout.splitlines()] == ["a", "b"]

    def test_the_instance_counts_where_an_allocation_is_required(self, homes, flux):
        assert homes(flux, "--mca", "orte_allocation_required", 1)[0] == "n08 n09 n09 n10"

    def test_flux_does_not_get_the_ranks_python(self, homes, script, flux):
        script("flux", '[[ -z ${PYTHONHOME-} ]] || exit 1' + FLUX)
        assert homes(flux | {"PYTHONHOME": "/absent"})[0] == "n08 n09 n09 n10"

    def test_without_the_flux_command_the_job_stays_and_says_so(self, homes, flux):
        hosts, (notice,) = homes(flux | {"PATH": "/absent"})
        assert hosts == socket.gethostname() and "flux is not on the PATH" in notice

    def test_a_task_of_flux_run_stays_and_says_so(self, homes, flux):
        hosts, (notice,) = homes(flux | {"FLUX_TASK_RANK": 0, "FLUX_JOB_SIZE": 1})
        assert hosts == socket.gethostname() and "--launcher flux" in notice

    @pytest.mark.parametrize(
        "outer, inner, expected",
        [
            ("PBS_NODEFILE=nodes", "FLUX_URI=local:///flux/local-0", "n08 n09 n09 n10"),
            ("FLUX_URI=local:///flux/local-0", "PBS_NODEFILE=nodes", "a"),
            ("OMPI_COMM_WORLD_SIZE=3", "FLUX_URI=local:///flux/local-0", "n08 n09 n09 n10"),
        ],
    )
    def test_the_innermost_allocation_wins(self, run, upmi, flux, tmp_path, outer, inner, expected):
        (tmp_path / "nodes").write_text("a\n")
        line = f"{inner} {upmi} start --dry-run app; exit"
        result = run("env", outer, "bash", "-c", line, env=flux | {"FLUX_URI": None})
        assert [line.split()[1] for line in result.stdout.splitlines()] == expected.split()

    @pytest.mark.parametrize(
        "options, env, words",
        [
            ([], {"RESOURCES": ""}, "no host that is up"),
            ([], {"RESOURCES": "rank3/core0"}, '"rank3" is no rank'),
            (["--launcher=flux"], {"FLUX_URI": None}, "run it under flux alloc"),
            (["--launcher=flux", "--hosts=x"], {}, '"x" is not in this Flux allocation'),
        ],
    )
    def test_what_cannot_work_is_refused(self, start, flux, options, env, words):
        result = start.run(*options, "true", env=flux | env)
        assert result.status == 2 and words in cause(result)

    @pytest.mark.parametrize("body", ["exit 1", "sleep 600"])
    def test_an_instance_that_does_not_answer_is_an_error(self, start, script, flux, body):
        script("flux", body)
        result = start.run("--connect-timeout=0.2s", "true", env=flux)
        assert result.status == 2 and "--launcher local" in cause(result)
        assert start.run("--launcher=local", "true", env=flux).status == 0
