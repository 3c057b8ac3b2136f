"""The command lines, files and variables that people have for other launchers."""

from pathlib import Path
import re
import shlex

import pytest

from machines import previewed
from messages import cause, said, sorted_lines

ROWS = (Path(__file__).parent / "command-lines.tsv").read_text().splitlines()[1:]
BOTH_STREAMS = "sh", "-c", "echo out$UPMI_RANK; echo err$UPMI_RANK >&2"


@pytest.fixture
def preview(start, need):
    def run(*argv, **env):
        need("hwloc")
        env["HWLOC_SYNTHETIC"] = "pack:2 numa:2 l3:2 core:8 pu:2"
        return start.run("--dry-run", *argv, env=env)

    return run


def test_lines_that_people_wrote_are_accepted(preview, tmp_path):
    (tmp_path / "hosts").write_text("a:16\nb:16\n")
    assert len(ROWS) == 51
    for row in ROWS:
        words = shlex.split(row.split("\t")[1].replace("PROG", "true"))
        assert preview("--launcher=local", *words, "true").status == 0


@pytest.mark.parametrize(
    "line, hosts",
    [
        ("-host a -n 1 x : -host b,c -n 2 y", "a b c"),
        ("-H a:2,b:2 -n 1 x : -H a:2,b:2 -n 3 y", "a a b b"),
        ("-H b x : -H a:2 y : -H b z", "b a a b"),
        ("-hosts a:2,b:2 -n 1 x : -host c -n 1 y : -n 2 z", "a c a b"),
        ("-H a,b -n 1 x : -n 3 y", "a a b b"),
        ("-H a,b,a,c --map-by seq x", "a b a c"),
        ("-H localhost,a,b -nolocal x", "a b"),
        ("-H a:4,b:4 -pernode x", "a b"),
        ("-H a,b -perhost 2 -n 5 x", "a a b b a"),
        ("-H a:2,b:2 -bynode x", "a b a b"),
        ("-H a,b -rf ranks x", "b a b"),
        ("-H a,b -rf ranks -n 2 x", "b a"),
    ],
)
def test_ranks_go_to_their_hosts(preview, tmp_path, line, hosts):
    text = "rank 0=b slot=0\nrank 2 = b  slot = 1 # c\n\nrank 1=+n0 slot=0"
    (tmp_path / "ranks").write_text(text)
    result = preview(*line.split())
    assert " ".join(row.split()[1] for row in result.stdout.splitlines()) == hosts


def test_programs_run_on_their_own_hosts(hosts, upmi, probe):
    show = "sh", "-c", f"echo $UPMI_RANK $(hostname); exec {probe} init exchange finalize"
    result = hosts.run(upmi, "start", "-host", "node2", *show, ":", "-host", "node1,node2", *show)
    assert (result.status, sorted_lines(result)) == (0, ["0 node2", "1 node1", "2 node2"])


def test_a_rank_file_may_be_a_pipe_and_slurms_numbers_follow_it(slurm, upmi):
    show = "sh", "-c", "echo $UPMI_RANK $SLURMD_NODENAME $SLURM_NODEID"
    argv = "salloc", "--quiet", "-N3", upmi, "start", "-rf", "/dev/stdin", *show
    result = slurm.run(*argv, input="rank 0=node2\nrank 1=node0\nrank 2=node2\n")
    assert sorted_lines(result) == ["0 node2 0", "1 node0 1", "2 node2 0"]


@pytest.mark.parametrize(
    "text, options, words",
    [
        ("rank 0=a slot=0\nrank 2=a slot=1\n", [], "ranks: rank 1 has no line"),
        ("rank 0=a slot=0\nrank 0=a slot=1\n", [], "ranks:2: rank 0 has a line already"),
        ("rank 0=a slot=3-1\n", [], "ranks:1: cannot understand"),
        ("rank 0=-oProxyCommand=x slot=0\n", [], "ranks:1: "),
        ("rank 0=a slot=0\n", ["-n", 2], "only the first 1"),
        ("rank 0=c slot=0\n", ["-H", "a,b"], '"c" is not among'),
        ("rank 0=a slot=2:0\n", [], "number 2 of the 2 packages"),
    ],
)
def test_a_bad_rank_file_is_refused(preview, tmp_path, text, options, words):
    (tmp_path / "ranks").write_text(text)
    result = preview("-rf", "ranks", *options, "app")
    assert result.status == 2 and words in cause(result)


@pytest.mark.parametrize("option", ["-configfile", "--app"])
def test_programs_come_from_a_file(launcher, tmp_path, option):
    (tmp_path / "apps").write_text(
        "\ufeff# two programs\r\n-genv ALL 1\r\n\r\n"
        "-n 1 -x WHO=a sh -c 'echo $WHO$ALL \"#\"' # the first\r\n"
        "-n 2 \\\r\n  sh -c 'echo b$WHO$ALL'"
    )
    assert sorted_lines(launcher.run(option, "apps")) == ["a1 #", "b1", "b1"]


@pytest.mark.parametrize(
    "text, words",
    [
        ("# nothing\n", "apps: the file names no program"),
        ("true\n-n x true\n", "apps:2: -n needs"),
        ("echo 'a\n", "apps:1: a quote is left open"),
        ("\u2013n 2 true\n", "typographic dash"),
        ("-n 2\n", "apps:1: this line names no program"),
        ("true\n-x A=1\n", "apps:2: this line names no program"),
        ("--app apps\n", "cannot name another"),
    ],
)
def test_a_bad_file_of_programs_is_refused(start, tmp_path, text, words):
    (tmp_path / "apps").write_text(text)
    result = start.run("--app", "apps")
    assert result.status == 2 and words in cause(result)


@pytest.mark.parametrize(
    "options, env, cpus",
    [
        ([], {"OMPI_MCA_hwloc_base_binding_policy": "core"}, "2-3"),
        ([], {"PRTE_MCA_rmaps_default_mapping_policy": "slot:PE=2"}, "4-7"),
        ([], {"PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe"}, "0-127"),
        ([], {"HYDRA_BINDING": "core", "HYDRA_MAPPING": "socket"}, "64-65"),
        ([], {"I_MPI_PIN": "off", "I_MPI_PIN_DOMAIN": "core"}, "0-127"),
        ([], {"I_MPI_PIN_DOMAIN": "[3,f0]"}, "4-7"),
        (["-c", 2], {"OMPI_MCA_hwloc_base_binding_policy": "none"}, "4-7"),
        (["--bind-to=none"], {"I_MPI_PIN_DOMAIN": "core"}, "0-127"),
        (["-genv", "I_MPI_PIN_DOMAIN", "socket"], {"I_MPI_PIN_DOMAIN": "core"}, "64-127"),
        (["-binding", "domain=core;order=compact"], {}, "2-3"),
        (["--bind-to=none", "--mca", "hwloc_base_binding_policy", "core"], {}, "0-127"),
        (["--mca", "hwloc_default_binding_policy", "core"], {}, "2-3"),
        (["-n", 1, "x", ":"], {"OMPI_MCA_rmaps_base_mapping_policy": "ppr:2:node:PE=2"}, "4-7"),
        (["--mca", "hwloc_base_binding_policy", "numa"], {}, "32-63"),
    ],
)
def test_variables_ask_for_binding_unless_an_option_does(preview, options, env, cpus):
    result = preview("--report-bindings", "-n", 2, *options, "app", **env)
    assert (previewed(result)[1].cpus, said(result)) == (cpus, [])


def test_a_variable_that_cannot_be_honoured_gets_a_notice(start):
    result = start.run("true", ":", "true", env={"I_MPI_PIN_DOMAIN": "tile"})
    assert result.status == 0 and len(said(result)) == 1 and "I_MPI_PIN_DOMAIN" in cause(result)


def test_a_variable_that_does_not_fit_leaves_the_ranks_unbound(start):
    result = start.run("echo", "up", env={"I_MPI_PIN_DOMAIN": "60000"})
    assert result.stdout == "up\n" and "the ranks run unbound" in cause(result)


def test_hydras_gpus_go_by_local_rank_and_bind_nothing(preview):
    options = "--report-bindings", "-n", 2, "-gpus-per-proc", 2
    result = preview(*options, "app", CUDA_VISIBLE_DEVICES="0,1,2,3")
    assert [rank[1:] for rank in previewed(result)] == [("0-127", "0,1"), ("0-127", "2,3")]


def test_more_ranks_than_minus_n_allows_are_mentioned(start):
    result = start.run("-n", 3, "-N", 2, "true")
    assert result.status == 0 and "slots for 2 of the 3 ranks" in cause(result)


def test_streams_are_merged_and_lines_get_the_time(launcher):
    options = "--merge-stderr-to-stdout", "--timestamp-output", "--tag-output", "-n", 1
    result = launcher.run(*options, *BOTH_STREAMS)
    label = r"[\w :]{24}\[1,0\]<stdout>:"
    assert re.fullmatch(f"{label}out0\n{label}err0\n", result.stdout) and not result.stderr


@pytest.mark.parametrize(
    "options, files, shown",
    [
        ("-outfile-pattern all", {"all": "out0 out1"}, "err0 err1"),
        ("-outfile-pattern all -errfile-pattern all", {"all": "err0 err1 out0 out1"}, ""),
        ("-errfile-pattern e%%.%r", {"e%.0": "err0", "e%.1": "err1"}, "out0 out1"),
        ("-outfile-pattern o%g.%r -prepend-pattern <%r>", {"o0.1": "<1>out1"}, "<0>err0 <1>err1"),
        ("--output-filename d", {"d/1/rank.1/stderr": "err1"}, "err0 err1 out0 out1"),
        ("--output-filename d:nocopy", {"d/1/rank.1/stdout": "out1"}, ""),
        ("--output merge,dir=d:nocopy", {"d/1/rank.0/stdout": "err0 out0"}, ""),
        ("--output-dir d --merge-stderr-to-stdout", {"d/1.out": "err1 out1"}, ""),
    ],
)
def test_output_goes_to_files(launcher, tmp_path, options, files, shown):
    (tmp_path / "all").write_text("stale\n")
    result = launcher.run(*options.split(), "-n", 2, *BOTH_STREAMS)
    assert " ".join(sorted((result.stdout + result.stderr).split())) == shown
    for name, words in files.items():
        assert " ".join(sorted((tmp_path / name).read_text().split())) == words


def test_the_verdict_stays_out_of_the_ranks_file(start, tmp_path):
    result = start.run("-errfile-pattern", "errors", "sh", "-c", "echo oops >&2; exit 3")
    assert (result.status, (tmp_path / "errors").read_text()) == (3, "oops\n")
    assert "rank 0" in cause(result)


def test_output_that_a_file_cannot_take_is_not_lost(start, tmp_path):
    (tmp_path / "out0").symlink_to("/dev/full")
    result = start.run("-outfile-pattern", "out%r", "echo", "kept")
    assert result.stdout == "kept\n" and "No space left" in cause(result)


def test_only_the_listed_variables_cross_a_login(hosts, upmi):
    argv = upmi, "start", "-H", "node1", "-genvlist", "A,C", "sh", "-c", "echo $A.$B"
    assert hosts.run(*argv, env={"A": "1", "B": "2"}).stdout == "1.\n"


def test_directories_and_paths(start, tmp_path):
    (tmp_path / "mpi/bin").mkdir(parents=True)
    (tmp_path / "mpi/bin/where").symlink_to("/bin/pwd")
    result = start.run("--prefix", tmp_path / "mpi", "-wd", "mpi", "where")
    assert result.stdout == f"{tmp_path}/mpi\n"
    assert start.run("-path", "mpi/bin", "where").stdout == f"{tmp_path}\n"


@pytest.mark.parametrize("name", ["mpirun", "mpiexec", "oshrun"])
def test_a_link_under_another_name_works(run, upmi, tmp_path, name):
    (tmp_path / name).symlink_to(upmi)
    assert run(f"./{name}", "-np", 2, "echo", "up").stdout == "up\nup\n"
    assert run(f"./{name}", "-V").stdout == run(upmi, "--version").stdout


def test_every_option_in_the_other_launchers_help_is_known(run, start, need):
    need("hydra")
    names = re.findall(r"^ {4}(-[\w-]+)", run("mpiexec.hydra", "-help").stdout, re.M)
    assert len(names) > 30
    assert [name for name in names if "unknown option" in start.run(name).stderr] == []
