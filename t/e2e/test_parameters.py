"""Each parameter of Open MPI's launcher is honoured or refused by name, wherever it is set."""

import re
import socket

import pytest

from messages import cause, homes, said

SOURCES = ["--mca", "--prtemca", "variable", "--tune", "mca-params.conf", "named file"]


@pytest.fixture
def program(compile_mpi):
    return compile_mpi("openmpi", "mpi_steps.c")


@pytest.fixture
def with_parameter(start, tmp_path):
    """with_parameter(source, name, value, *argv) runs upmi start with that parameter set there."""

    def run(source, name, value, *argv):
        options, env = [], {"HOME": tmp_path}
        path = tmp_path / (".openmpi/mca-params.conf" if source == "mca-params.conf" else "tuned")
        path.parent.mkdir(exist_ok=True)
        line = f"--mca {name} '{value}'" if source == "--tune" else f"{name}\t= {value} "
        path.write_text(f"\ufeff# as saved on Windows\r\n\r\n{line}\r\n")
        if source == "variable":
            env[f"OMPI_MCA_{name}"] = value
        elif source == "named file":
            env["OMPI_MCA_mca_base_param_files"] = path
        elif source.startswith("--"):
            options = [source, path] if source == "--tune" else [source, name, value]
        return start.run(*options, *argv, env=env)

    return run


@pytest.mark.parametrize("source", SOURCES)
def test_every_source_counts(with_parameter, program, tmp_path, source):
    (tmp_path / "hosts").write_text("a slots=1\nb slots=2\n")
    result = with_parameter(source, "orte_default_hostfile", "hosts", "--dry-run", program)
    assert homes(result) == "a b b"
    result = with_parameter(source, "orte_fork_agent", "numactl", program)
    assert result.status == 2 and "orte_fork_agent is a parameter" in cause(result)
    assert (":3: " in cause(result)) == (source in SOURCES[3:])


@pytest.mark.parametrize(
    "name, value, options, hosts",
    [
        ("orte_default_dash_host", "a,b:2", "", "a b b"),
        ("orte_default_dash_host", "a,b:2", "-host +n1", "b b"),
        ("orte_set_default_slots", "2", "-H a,b", "a a b b"),
        ("orte_rmaps_base_mapping_policy", "node", "-H a:2,b:2", "a b a b"),
        ("rmaps_base_bynode", "true", "-H a:2,b:2", "a b a b"),
        ("rmaps_base_bynode", "false", "-H a:2,b:2", "a a b b"),
        ("rmaps_base_bynode", "1", "-H a:2,b:2 --map-by slot", "a a b b"),
        ("rmaps_ppr_n_pernode", "1", "-H a:2,b:2", "a b"),
        ("rmaps_base_no_schedule_local", "1", "-H localhost,a", "a"),
        ("plm_rsh_no_tree_spawn", "1", "-H a", "a"),
    ],
)
def test_parameters_place_ranks(with_parameter, name, value, options, hosts):
    result = with_parameter("variable", name, value, "--dry-run", *options.split(), "app")
    assert (homes(result), said(result)) == (hosts, [])


@pytest.mark.parametrize(
    "variable, options, hosts",
    [
        ("rmaps_base_mapping_policy=slot", "--tune tuned", "a a b b"),
        ("rmaps_base_mapping_policy=slot", "--mca rmaps_base_bynode 1", "a b a b"),
        ("rmaps_base_no_oversubscribe=1", "--oversubscribe -n 5", "a a b b a"),
        ("plm_slurm_args=--external-launcher", "--tune tuned", "a b a b"),
    ],
)
def test_the_stronger_source_wins(start, tmp_path, variable, options, hosts):
    (tmp_path / "tuned").write_text("rmaps_base_mapping_policy = node\n")
    env = dict([f"OMPI_MCA_{variable}".split("=")])
    assert homes(start.run("--dry-run", "-H", "a:2,b:2", *options.split(), "x", env=env)) == hosts


def test_default_hosts_and_slots_hold_for_a_job_with_no_hosts(with_parameter):
    result = with_parameter("variable", "orte_default_dash_host", "none", "--dry-run", "x")
    assert homes(result) == socket.gethostname()
    result = with_parameter("variable", "orte_set_default_slots", "3", "printenv", "UPMI_SIZE")
    assert result.stdout == "3\n" * 3


@pytest.mark.parametrize(
    "name, value, words",
    [
        ("orte_do_not_launch", "0 # off", 'cannot be "0 # off"; write 1 or 0'),
        ("orte_set_default_slots", "cores", "--map-by ppr:1:core"),
        ("opal_set_max_sys_limits", "stacksize:unlimited", "ulimit"),
    ],
)
def test_a_value_that_cannot_be_honoured_is_refused(with_parameter, name, value, words):
    result = with_parameter("variable", name, value, "true")
    assert result.status == 2 and words in cause(result)


def test_parameters_choose_among_schedulers(start, script, tmp_path):
    script("blaunch", "exit 1")
    script("ssh", 'exec sh -c "${!#}"')
    env = {"LSB_HOSTS": "a", "PATH": f"{tmp_path}:/usr/bin:/bin"}
    assert start.run("true", env=env).status == 1
    assert start.run("--mca", "plm", "rsh", "true", env=env).status == 0
    assert homes(start.run("--mca", "ras", "^lsf", "--dry-run", "true", env=env)) != "a"


def test_parameters_shape_output_and_endings(with_parameter):
    result = with_parameter("variable", "orte_tag_output", "1", "echo", "up")
    assert result.stdout == "[1,0]<stdout>:up\n"
    late = "if [ $UPMI_RANK = 0 ]; then echo $$ >p; mv p pid; exit 3; fi; "
    late += "until [ -e pid ] && ! kill -0 $(cat pid); do sleep 0.02; done; sleep 0.2; echo done"
    argv = "-n", 2, "sh", "-c", late
    assert with_parameter("--mca", "orte_abort_on_non_zero_status", "0", *argv).stdout == "done\n"


def test_a_file_steers_only_programs_of_open_mpi(with_parameter, program):
    assert with_parameter("mca-params.conf", "orte_xml_output", "1", "env", program).status == 2
    assert with_parameter("mca-params.conf", "orte_xml_output", "1", "true").status == 0


def test_a_refusals_cure_works(with_parameter, program):
    argv = "--mca", "orte_xml_output", "", program
    assert "--mca orte_xml_output ''" in cause(with_parameter("variable", argv[1], "1", program))
    for source in "variable", "mca-params.conf":
        assert with_parameter(source, "orte_xml_output", "1", *argv).status == 0


def test_variables_for_the_ranks_come_from_lists_and_tune_files(launcher, tmp_path):
    (tmp_path / "tuned").write_text("-x C=3 -x D\n/* no\n-x A=0 */\n--mca pml ob1\nbtl = self\n")
    options = "--mca", "mca_base_env_list", "A=1;B", "--tune", "tuned", "--mca", "btl", "tcp"
    show = "sh", "-c", "echo $A$B$C$D $OMPI_MCA_pml $OMPI_MCA_btl"
    result = launcher.run("-genvnone", *options, "-n", 1, *show, env={"B": 2, "D": 4})
    assert result.stdout == "1234 ob1 tcp\n"


@pytest.mark.parametrize("text, words", [("\n--mca pml\n", "tuned:2: cannot"), (None, "No such")])
def test_a_bad_tune_file_is_refused(start, tmp_path, text, words):
    if text:
        (tmp_path / "tuned").write_text(text)
    result = start.run("--tune", "tuned", "true")
    assert result.status == 2 and words in cause(result)


def test_what_mpirun_hands_to_its_ranks_has_no_second_effect(run, need, upmi):
    need("openmpi")
    outer = "mpirun.openmpi", "--tag-output", "--mca", "orte_allowed_exit_without_sync", 1, "-n", 1
    result = run(*outer, "-npernode", 2, upmi, "start", "echo", "up")
    assert re.fullmatch(r"\[1,0\]<stdout>: ?up\n", result.stdout)


def test_what_mpi_init_sets_is_no_parameter_of_the_users(run, need, upmi):
    need("mpi4py")
    driver = f"from mpi4py import MPI; import os; os.system('{upmi} start -n 2 echo up')"
    assert run("/usr/bin/python3", "-c", driver, may_leave=True).stdout == "up\nup\n"


def test_a_binding_that_an_option_asks_for_has_to_fit(start, need):
    need("hwloc")
    assert start.run("--mca", "rmaps_base_mapping_policy", "slot:PE=60000", "true").status == 2


def test_no_parameter_for_placement_is_passed_over(run, start, need):
    """Those that Open MPI 4 lists change a dry run, or are refused by name."""
    need("openmpi4", "hwloc")
    listed = run("ompi_info", "--all", "--parsable").stdout
    names = set(re.findall(r":param:((?:rmaps|hwloc_base|ras_simulator)\w*):value", listed))
    moot = "verbose|priority|inherit|physical|failure_action|byslot|oversubscribe|hwthreads"
    names = sorted(name for name in names if not re.search(moot, name))
    assert len(names) > 30

    def preview(*options):
        argv = "--dry-run", "-H", "localhost:4,a:4", *options, "app"
        result = start.run(*argv, env={"HWLOC_SYNTHETIC": "pack:2 core:4 pu:1"})
        return result.stdout + result.stderr

    for shown in [], ["--report-bindings"]:
        usual = preview(*shown)
        names = [name for name in names if preview(*shown, "--mca", name, 1) == usual]
    assert names == []
