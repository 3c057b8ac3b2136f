"""A rank's children never join its job, ranks never fall apart, and upmi's defaults give way."""

import re
import shutil
import subprocess

import pytest

from messages import said

ALONE = "size=1 sum=0\n"
TOGETHER = "size=2 sum=1\n"
OPEN_MPI = ["openmpi", "openmpi5"]

# All of this file's tests run MPI programs.
pytestmark = pytest.mark.slow


@pytest.fixture
def hello(build_for):
    return lambda library: build_for(library, "mpi_steps.c")


@pytest.fixture
def farm(build_for):
    """farm(library, when, task): a command that is offered both interfaces, as a script is."""

    def command(library, when, task):
        tasks = (task, "true") if when == "during" else ("true", task)
        return "env", build_for(library, "mpi_farm.c"), *tasks

    return command


@pytest.fixture
def shows_its_port(run, hello):
    """Whether a library that cannot use PMI_PORT prints its value. MPICH 4.2 does not."""

    def ask(library):
        return "no-such-port" in run(hello(library), env={"PMI_PORT": "no-such-port"}).stderr

    return ask


def cure_in(result):
    """The command that the refusal of a helper gives."""
    assert "size=" not in result.stdout
    (cure,) = set(re.findall(r"ran a helper .*: upmi (start .*) PROGRAM", result.stderr))
    return cure


@pytest.mark.parametrize(
    "parent, when, child",
    [
        ("mpich", "during", "openmpi"),
        ("intel", "after", "openmpi5"),
        ("mvapich-pmi2", "during", "mvapich-pmi2"),
        ("openmpi", "during", "intel"),
        ("openmpi", "after", "openmpi"),
        ("openmpi5", "during", "mpich5"),
        ("openmpi5", "after", "mpich"),
    ],
)
def test_a_task_is_refused_with_a_cure_that_works(start, upmi, farm, hello, parent, when, child):
    refused = start.run("-n", 2, *farm(parent, when, hello(child)))
    assert refused.status != 0
    cured = start.run("-n", 2, *farm(parent, when, f"{upmi} {cure_in(refused)} {hello(child)}"))
    assert (cured.status, cured.stdout) == (0, ALONE * 2)


def test_the_cure_keeps_a_task_on_its_host_in_an_allocation(slurm, start, upmi, farm, hello):
    cure = cure_in(start.run(*farm("mpich", "during", hello("mpich"))))
    task = f"{upmi} {cure} sh -c '{hello('openmpi')} && hostname'"
    result = slurm.run("salloc", "-Q", "-N2", "-n2", upmi, "start", *farm("mpich", "during", task))
    assert (result.status, said(result)) == (0, [])
    assert sorted(result.stdout.splitlines()) == ["node0", "node1", *[ALONE.strip()] * 2]


@pytest.mark.parametrize("parent, child", [("mpich", "openmpi"), ("openmpi", "mpich")])
def test_a_task_of_one_rank_does_not_wait_for_the_others(start, farm, hello, parent, child):
    task = f"[ $UPMI_RANK = 0 ] || {hello(child)}"
    result = start.run("-n", 2, *farm(parent, "during", task))
    assert cure_in(result)
    assert re.search(r"rank 1 on \S+ ran a helper", result.stderr)


@pytest.mark.parametrize("parent, child", [("mpich", "openmpi"), ("openmpi", "mpich")])
def test_an_orphaned_task_is_refused(start, farm, hello, parent, child):
    """The task begins once its shell has gone. The farm is not the rank's first process."""
    orphan = f"{{ while [ -e /proc/$$ ]; do sleep 0.01; done; {hello(child)}; }} &"
    task = f"sh -c '{orphan}' | cat"
    wrapper = "sh", "-c", '"$@"; exit $?', "sh"
    assert cure_in(start.run("-n", 2, *wrapper, *farm(parent, "during", task)))


def test_a_task_of_a_libupmi_client_is_refused(start, hello, build_dir):
    code = "import subprocess, sys, upmi\nwith upmi.Client(): pass\nsubprocess.run(sys.argv[1])"
    env = {"PYTHONPATH": build_dir / "libupmi" / "python"}
    assert cure_in(start.run("-n", 2, "/usr/bin/python3", "-c", code, hello("openmpi"), env=env))


@pytest.mark.parametrize("parent, child", [("mpich", "openmpi"), ("openmpi", "mpich")])
def test_a_task_of_an_mpi_that_is_not_offered_runs_alone(start, farm, hello, parent, child):
    # Open MPI 4's singletons would otherwise each start a daemon, and race for a folder.
    task = f"mkdir $UPMI_RANK; TMPDIR=$PWD/$UPMI_RANK {hello(child)}"
    env = {"OMPI_MCA_ess_singleton_isolated": "1"}
    result = start.run("-n", 2, *farm(parent, "during", task)[1:], env=env)
    assert (result.status, result.stdout) == (0, ALONE * 2)


def test_a_program_joins_while_its_finalized_sibling_lives(start, farm, hello):
    first = " ".join(farm("mpich", "after", "'echo >finalized$UPMI_RANK; cat done$UPMI_RANK'"))
    script = f"""mkfifo finalized$UPMI_RANK done$UPMI_RANK
        {first} &
        read line <finalized$UPMI_RANK; {hello("openmpi")}; : >done$UPMI_RANK; wait"""
    result = start.run("-n", 2, "sh", "-c", script)
    assert (result.status, result.stdout, said(result)) == (0, TOGETHER, [])


@pytest.mark.parametrize("library", ["mpich", "mpich5", "mvapich", "mvapich-pmi2", "intel"])
def test_a_hidden_mpich_without_pmi_fails_aloud(start, hello, shows_its_port, library):
    result = start.run("--pmi=pmix", "-n", 2, "env", hello(library))
    assert (result.status != 0, result.stdout) == (True, "")
    if library == "mpich" and shows_its_port(library):
        assert "upmi-offers-this-job-no-PMI" in result.stderr


@pytest.mark.parametrize("parent, child", [("mpich5", "openmpi"), ("openmpi", "mpich")])
def test_a_spawned_program_of_another_mpi_fails_aloud(start, hello, shows_its_port, parent, child):
    result = start.run(hello(parent), "spawn-program", hello(child))
    assert result.status != 0 and "size=" not in result.stdout
    if child == "openmpi" or shows_its_port(child):
        assert "upmi-offers-this-job-no-PMI" in result.stderr


def test_open_mpi_beside_libupmi_fails_aloud_without_pmix(start, build_for, with_libupmi):
    program = build_for("openmpi", "mpi_steps.c", "-Wl,--no-as-needed", *with_libupmi)
    result = start.run("--pmi=pmi", "-n", 2, program)
    assert (result.status != 0, result.stdout) == (True, "")
    assert "upmi-offers-this-job-no-PMIx" in result.stderr


def test_open_mpi_fails_aloud_where_pmix_cannot_be_had(run, upmi, hello, need):
    need("root", "namespaces")
    result = run("unshare", "--net", upmi, "start", "--pmi=both", "-n", 2, hello("openmpi5"))
    assert (result.status != 0, result.stdout) == (True, "")
    assert "upmi-offers-this-job-no-PMIx" in result.stderr


def test_libupmi_behind_a_wrapper_finds_pmix(start, upmi):
    result = start.run("--pmi=pmix", "-n", 2, "env", upmi, "pmi", "info")
    assert (result.status, result.stdout.count("pmix")) == (0, 2)


@pytest.mark.parametrize("library", OPEN_MPI)
@pytest.mark.parametrize("source", ["inherited", "option", "script", "file"])
def test_no_setting_hides_the_launcher_from_open_mpi(start, hello, tmp_path, library, source):
    settings = {"OMPI_MCA_schizo": "orte", "OMPI_MCA_pmix": "isolated"}
    if source != "script":
        settings |= {"PMIX_MCA_psec": "none", "PMIX_MCA_gds": "ds21"}
    words = [f"{name}={value}" for name, value in settings.items()]
    if source == "file":
        for folder, prefix in (".openmpi", "OMPI_MCA_"), (".pmix", "PMIX_MCA_"):
            lines = [word.removeprefix(prefix) + "\n" for word in words if word.startswith(prefix)]
            (tmp_path / folder).mkdir()
            (tmp_path / folder / "mca-params.conf").write_text("".join(lines))
    before, env = {
        "inherited": ([], settings | {"OMPI_MCA_orte_schizo": "orte"}),
        "option": ([part for word in words for part in ("-x", word)], {}),
        "script": (["env", *words], {}),
        "file": ([], {"HOME": tmp_path}),
    }[source]
    result = start.run("-n", 2, *before, hello(library), env=env)
    assert (result.status, result.stdout) == (0, TOGETHER)


@pytest.fixture(scope="session")
def cray_folder(tmp_path_factory, source_dir):
    """A mock of Cray's libraries, linked with each other as the real ones are."""
    folder = tmp_path_factory.mktemp("cray")
    source = source_dir / "t/e2e/programs/cray_mpich_mock.c"
    below = []
    for name in "pals.so.0", "pmi2.so.0", "pmi.so.0", "mpi_cray.so.12":
        part = "-DLIB" + name.partition(".")[0].upper()
        flags = "-shared", "-fPIC", part, f"-Wl,-soname,lib{name},--no-as-needed"
        subprocess.run(["cc", *flags, "-o", folder / f"lib{name}", source, *below], check=True)
        below = [folder / f"lib{name}", *(below if name == "pmi.so.0" else [])]
    return folder


@pytest.mark.parametrize("how", ["direct", "script", "run-path"])
def test_crays_mpich_gets_the_drop_ins(start, run, compile_c, cray_folder, how):
    link = "--disable-new-dtags,-rpath" if how == "run-path" else "-rpath-link"
    library = cray_folder / "libmpi_cray.so.12"
    program = compile_c("cray_mpich_mock.c", library, f"-Wl,{link},{cray_folder}")
    env = {"LD_LIBRARY_PATH": cray_folder}
    assert run(program, env=env | {"PMI_RANK": 1, "PMI_SIZE": 2}).stdout == "size=1\n"
    result = start.run("-n", 2, *(["env"] if how == "script" else []), program, env=env)
    assert (result.status, result.stdout) == (0, "size=2\n" * 2)


def test_a_script_keeps_its_library_path_away_from_cray(start):
    result = start.run("sh", "-c", "echo $LD_LIBRARY_PATH", env={"LD_LIBRARY_PATH": "/mine"})
    assert result.stdout == "/mine\n"


# Open MPI's TCP refuses to start with both this and a btl_tcp_if_include.
ONLY_TCP = {"pml": "ob1", "btl": "tcp,self", "btl_tcp_if_exclude": "sppp"}


@pytest.mark.parametrize("library", OPEN_MPI)
@pytest.mark.parametrize("wrapper", [[], ["sh", "-c", "exec $0"]], ids=["direct", "script"])
def test_no_default_clashes_with_a_parameter_file(start, hello, tmp_path, library, wrapper):
    (tmp_path / ".openmpi").mkdir()
    lines = [f"{name} = {value}\n" for name, value in ONLY_TCP.items()]
    (tmp_path / ".openmpi/mca-params.conf").write_text("".join(lines))
    result = start.run("-n", 2, *wrapper, hello(library), env={"HOME": tmp_path})
    assert (result.status, result.stdout) == (0, TOGETHER)


@pytest.mark.parametrize("how", ["words", "script", "interpreter"])
def test_no_default_clashes_with_a_wrappers_setting(start, hello, script, how):
    words = ["env", *(f"OMPI_MCA_{name}={value}" for name, value in ONLY_TCP.items())]
    path = script("wrapper", " ".join(words) + ' "$@"')
    wrapper = {"words": words, "script": [path], "interpreter": ["sh", path]}[how]
    result = start.run("-n", 2, *wrapper, hello("openmpi"))
    assert (result.status, result.stdout) == (0, TOGETHER)


@pytest.mark.parametrize("found_by", ["linking", "argument", "path", "spawning"])
def test_defaults_give_way_to_the_installations_file(start, hello, compile_c, tmp_path, found_by):
    """The installation is a stand-in, since the real ones are not ours to change."""
    for folder in "bin", "lib", "etc":
        (tmp_path / folder).mkdir()
    library = tmp_path / "lib/libmpi.so.40"
    subprocess.run(["cc", "-shared", "-xc", "/dev/null", "-o", library], check=True)
    source = tmp_path / "show.c"
    source.write_text('int system(const char*); int main(void) { return system("env"); }')
    flags = f"-L{library.parent}", f"-Wl,-rpath,{library.parent},--no-as-needed", "-l:libmpi.so.40"
    program = shutil.copy(compile_c(source, *flags), tmp_path / "bin/ompi_info")
    (tmp_path / "etc/openmpi-mca-params.conf").write_text("btl_sm_backing_directory = /tmp\n")
    argv = {
        "linking": [program],
        "argument": ["env", "A=b", program],
        "path": ["-x", f"PATH={tmp_path}/bin:/usr/bin:/bin", "env"],
        "spawning": [hello("openmpi"), "spawn-program", program],
    }[found_by]
    given = start.run(*argv).stdout
    assert "OMPI_MCA_osc_sm_backing_directory=" in given
    assert "OMPI_MCA_btl_vader_backing_directory=" not in given
