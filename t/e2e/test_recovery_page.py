"""The program that upmi-recovery(7) prints does what the page says."""

import pytest

from pages import programs_in_man_page


@pytest.fixture(scope="module")
def solver(compile_mpi, tmp_path_factory):
    (listing,) = programs_in_man_page("upmi-recovery.7")
    source = tmp_path_factory.mktemp("page") / "solver.c"
    source.write_text(listing)
    return compile_mpi("mpich", source)


def test_it_resumes_from_its_checkpoint_and_replaces_it(start, solver, tmp_path):
    (tmp_path / "checkpoint").write_text("4\n")
    result = start.run("-n", 2, solver)
    assert (result.status, result.stdout) == (0, "resuming after step 4\nsaved step 5\n")
    assert (tmp_path / "checkpoint").read_text() == "5\n"


def test_a_damaged_checkpoint_is_not_retried(start, solver, tmp_path):
    (tmp_path / "checkpoint").write_text("damaged\n")
    result = start.run("-n", 2, "--max-restarts", 10, "--no-restart-on", 2, solver)
    assert result.status == 2
    assert result.stderr.count("aborted with code 2") == 1
