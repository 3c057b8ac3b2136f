"""The command line: its names, its errors, and the options that mpiexec's users type."""

import os
from pathlib import Path
import re
import shutil

import pytest

from messages import sorted_lines

AWKWARD = ["two words", "", "it's", "$HOME", "a\nb'\\", "*", "é", os.fsdecode(b"\xff\x1b"), "A=1"]


@pytest.fixture
def upmiexec(upmi):
    return Path(upmi).with_name("upmiexec")


def test_every_name_gives_the_version(run, upmi, upmiexec):
    version = run(upmi, "--version").stdout
    assert re.match(r"upmi \d+\.\d+\.\d+\n", version)
    assert run(upmiexec, "--version").stdout == version


@pytest.mark.parametrize("library", ["pmix", "hwloc", "libdw"])
def test_the_version_lists_what_is_built_in(run, need, upmi, library):
    need(library)
    release = run("pkg-config", "--modversion", library).stdout
    assert re.search(f"yes, with (lib)?{library} {release}", run(upmi, "--version").stdout)


@pytest.mark.parametrize("command", ["start", "where", "jobs", "pmi", "broker", "completion"])
def test_help_goes_to_standard_output(run, upmi, command):
    result = run(upmi, command, "--help")
    assert (result.status, result.stderr) == (0, "")
    assert f"\nUsage: upmi {command} " in result.stdout
    assert run(upmi, "help", command).stdout == result.stdout
    assert f"\n  {command} " in run(upmi, "help").stdout


def test_help_on_an_option_shows_its_topic(run, upmi):
    assert run(upmi, "help", "--grace").stdout == run(upmi, "help", "failures").stdout != ""


def test_help_says_where_the_manual_is_installed(run, upmi, build_dir, tmp_path):
    assert "not installed" in run(upmi, "--help").stdout
    root = tmp_path / "my root"
    installed = run("meson", "install", "-C", build_dir, "--no-rebuild", "--destdir", root)
    assert installed.status == 0
    (tmp_path / "upmi").symlink_to(next(root.glob("**/bin/upmi")))
    text = run("./upmi", "--help").stdout
    for page in "tutorial.md", "troubleshooting.md":
        assert f" {next(root.rglob(page))}\n" in text
    assert f" man -M '{next(root.rglob('upmi.1')).parents[1]}' upmi\n" in text


@pytest.mark.parametrize("argv", [["--help"], ["start", "--dry-run", "true"]])
def test_output_that_cannot_be_written_is_an_error(run, upmi, argv):
    result = run("sh", "-c", '"$@" >/dev/full', "-", upmi, *argv)
    assert result.status == 1
    assert "No space left" in result.stderr


@pytest.mark.parametrize(
    "argv, advice",
    [
        ([], "upmi --help"),
        (["strat"], "did you mean start?"),
        (["help", "borker"], "did you mean broker?"),
        (["help", "hsots"], "did you mean hosts?"),
        (["help", "xyzzy"], "upmi help lists them"),
        (["help", "pmi", "barier"], "did you mean barrier?"),
        (["completion"], "bash, zsh or fish"),
        (["completion", "tcsh"], "bash, zsh or fish"),
        (["start"], "no program"),
        (["start", "--lable", "touch", "started"], "did you mean --label?"),
        (["start", "--\x1b[2J", "touch", "started"], "\\x1b[2J"),
        (["start", "-n", 2, "--stdin", 2, "touch", "started"], "last rank is 1"),
        (["start", "touch", "started", ":"], "program on each side"),
        (["broker", "--fan-out=2"], "did you mean --fanout?"),
    ],
)
def test_a_usage_error_is_one_line_and_starts_nothing(run, upmi, tmp_path, argv, advice):
    result = run(upmi, *argv)
    assert (result.status, result.stdout) == (2, "")
    (line,) = result.stderr.splitlines()
    assert line.startswith("upmi: ") and advice in line
    assert not (tmp_path / "started").exists()


def test_one_brokers_bad_option_does_not_hang_the_others(slurm, upmi):
    """Slurm by itself would leave them in their barrier."""
    script = f'[ $SLURM_PROCID != 1 ] || set -- --fanout=0; exec {upmi} broker "$@"'
    result = slurm.run("srun", "--mpi=pmi2", "-N3", "sh", "-c", script)
    assert result.status != 0
    assert "--fanout needs" in result.stderr


@pytest.mark.parametrize("name", ["upmiexec", "mpiexec", "mpirun"])
def test_a_link_with_an_mpiexec_name_starts_jobs(run, upmiexec, tmp_path, name):
    (tmp_path / name).symlink_to(upmiexec)
    flags = "--oversubscribe", "--allow-run-as-root", "-prepend-rank"
    result = run(tmp_path / name, *flags, "-np", 2, "echo", "hi")
    assert (result.status, sorted_lines(result)) == (0, ["[0] hi", "[1] hi"])


def test_each_program_has_its_own_directory_and_variables(launcher, tmp_path):
    (tmp_path / "inner").mkdir()
    show = "sh", "-c", "echo $UPMI_RANK/$UPMI_SIZE $A $B $C $(basename $(pwd -P))"
    first = "-genv", "A", "all", "-x", "B=b", "-x", "C", "-n", 1, "-env", "A", "own", *show
    second = "-n", 2, "-wdir", "inner", *show
    # An outer launcher would take the colon for its own, were it not for the "--".
    words = list(launcher.words)
    if "broker" in words:
        words.insert(words.index("broker") - 1, "--")
    result = launcher.place.run(*words, *first, ":", *second, env={"A": "outer", "C": "c"})
    assert sorted_lines(result) == [
        f"0/3 own b c {tmp_path.name}",
        "1/3 all b c inner",
        "2/3 all b c inner",
    ]


def test_a_dry_run_starts_nothing(launcher, tmp_path):
    result = launcher.run("--dry-run", "--report=report", "-n", 3, "touch", "started")
    assert result.status == 0
    assert re.fullmatch("".join(rf"{rank} \S+ touch started\n" for rank in range(3)), result.stdout)
    assert not (tmp_path / "started").exists() and not (tmp_path / "report").exists()


def test_a_shell_reads_a_dry_run_back_as_the_same_command(run, start):
    (line,) = start.run("--dry-run", "printf", "%s\\0", *AWKWARD).stdout.splitlines()
    rank, host, command = line.split(" ", 2)
    assert (rank, host) == ("0", os.uname().nodename)
    printed = run("bash", "-c", command).raw_stdout.split(b"\0")[:-1]
    assert printed == [os.fsencode(word) for word in AWKWARD]


def test_only_brokers_need_the_broker_executable(run, upmi, tmp_path):
    alone = shutil.copy(upmi, tmp_path)
    assert run(alone, "start", "-H", "localhost:2", alone, "pmi", "barrier").status == 0
    result = run(alone, "broker")
    assert result.status == 1
    assert "lacks its file" in result.stderr and "upmi-broker" in result.stderr


def test_cmake_runs_its_mpi_tests_with_upmiexec(run, need, upmiexec, tmp_path):
    need("cmake", "make", "mpich")
    (tmp_path / "size.c").write_text(
        """#include <mpi.h>
        int main(int argc, char** argv) {
          int size;
          MPI_Init(&argc, &argv);
          MPI_Comm_size(MPI_COMM_WORLD, &size);
          if (argc > 1) MPI_Abort(MPI_COMM_WORLD, 7);
          MPI_Finalize();
          return size != 3;
        }"""
    )
    (tmp_path / "CMakeLists.txt").write_text(
        """cmake_minimum_required(VERSION 3.16)
        project(size C)
        find_package(MPI REQUIRED)
        add_executable(size size.c)
        target_link_libraries(size MPI::MPI_C)
        enable_testing()
        set(launch ${MPIEXEC_EXECUTABLE} ${MPIEXEC_NUMPROC_FLAG} 3 ${MPIEXEC_PREFLAGS})
        add_test(NAME works COMMAND ${launch} $<TARGET_FILE:size> ${MPIEXEC_POSTFLAGS})
        add_test(NAME aborts COMMAND ${launch} $<TARGET_FILE:size> abort)"""
    )
    settings = f"-DMPIEXEC_EXECUTABLE={upmiexec}", f"-DMPI_C_COMPILER={shutil.which('mpicc.mpich')}"
    assert run("cmake", "-B", "build", *settings, timeout=120).status == 0
    assert run("cmake", "--build", "build").status == 0
    assert run("ctest", "--test-dir", "build", "--no-tests=error", "-R", "works").status == 0
    result = run("ctest", "--test-dir", "build", "--output-on-failure", "-R", "aborts")
    assert result.status != 0
    assert re.search(r"upmi: rank \d .*aborted with code 7", result.stdout)
