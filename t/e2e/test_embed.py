"""examples/launcher.c, built against an installed upmi-server, runs real programs."""

import os
import re
import shlex
import subprocess

import pytest

import peers


def output(*argv, **options):
    return subprocess.check_output([str(word) for word in argv], text=True, **options)


@pytest.fixture(scope="module")
def library(build_dir, tmp_path_factory):
    root = tmp_path_factory.mktemp("installed")
    output("meson", "install", "-C", build_dir, "--no-rebuild", "--destdir", root)
    return next(root.rglob("libupmi-server.so.1"))


@pytest.fixture(scope="module")
def prefix(library):
    return next(up for up in library.parents if (up / "include/upmi/server.h").exists())


@pytest.fixture(scope="module")
def example(library, prefix, source_dir):
    peers.need("pkg-config")
    env = os.environ | {"PKG_CONFIG_PATH": str(library.parent / "pkgconfig")}
    flags = output("pkg-config", f"--define-variable=prefix={prefix}", "--cflags", "--libs",
                   "upmi-server", env=env)
    program = prefix / "launcher"
    output("cc", "-std=c99", "-pedantic", "-Wall", "-Wextra", *peers.werror(), "-o", program,
           source_dir / "examples/launcher.c", *shlex.split(flags))
    return program


def test_it_runs_an_mpich_program(run, example, compile_mpi):
    result = run(example, 4, compile_mpi("mpich", "mpi_across_hosts.c"))
    assert (result.status, result.stdout) == (0, "size=4 sum=6 hosts=1\n")


def test_an_mpi_abort_gives_its_code(run, example, compile_mpi):
    result = run(example, 4, compile_mpi("mpich", "mpi_across_hosts.c"), "abort")
    assert result.status == 7
    assert re.search("rank 3 on .* aborted with code 7", result.stderr)


def test_it_serves_libupmi(run, example, prefix):
    assert run(example, 5, prefix / "bin/upmi", "pmi", "exchange").status == 0


@pytest.mark.parametrize("status", [0, 3])
def test_a_rank_that_leaves_before_init_ends_the_job(run, example, prefix, status):
    script = f'[ $PMI_RANK != 1 ] || exit {status}; exec "$0" pmi barrier'
    result = run(example, 3, "sh", "-c", script, prefix / "bin/upmi")
    assert result.status == (status or 1)
    assert re.search(f"rank 1 on .* exited with status {status}", result.stderr)


def test_the_exports_the_header_and_the_manual_agree(library, prefix, source_dir):
    header = (prefix / "include/upmi/server.h").read_text()
    declared = set(re.findall(r"UPMI_EXPORT [^(\n]*\b(upmi_\w+)\(", header))
    symbols = output("nm", "-D", "--defined-only", "--format=just-symbols", library).split()
    assert {name.partition("@@UPMI_")[0] for name in symbols if name[:5] != "UPMI_"} == declared
    manual = (source_dir / "man/upmi-server.3").read_text()
    assert set(re.findall(r"\\fB(upmi_\w+)\\fP\(", manual)) == declared
    assert not re.search(r"NEEDED.*lib(uv|zmq|pmix|upmi)", output("readelf", "-d", library))
