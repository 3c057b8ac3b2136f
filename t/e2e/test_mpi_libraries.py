"""MPI libraries that a program reaches in an unusual way."""

import pytest

from messages import cause
import peers
from test_accidental_jobs import cray_folder  # noqa: F401


def test_crays_mpich_gets_the_drop_ins_behind_a_wrapper_despite_its_rpath(
    start, run, compile_c, script, cray_folder  # noqa: F811
):
    rpath = f"-Wl,--disable-new-dtags,-rpath,{cray_folder}"
    program = compile_c("cray_mpich_mock.c", cray_folder / "libmpi_cray.so.12", rpath)
    assert run(program, env={"PMI_RANK": 1, "PMI_SIZE": 2}).stdout == "size=1\n"
    result = start.run("-n", 2, script("choose-gpu", 'exec "$@"'), program)
    assert (result.status, result.stdout) == (0, "size=2\n" * 2)


@pytest.mark.parametrize("package, name", [("mpich", "MPICH"), ("impi_rt", "Intel MPI")])
def test_an_mpi_is_known_behind_the_standard_abi(start, compile_c, tmp_path, package, name):
    folder = peers.conda_peer(package) / "lib"
    if not (folder / "libmpi_abi.so").exists():
        pytest.skip(f"this {name} does not provide the standard ABI")
    source = tmp_path / "abi.c"
    source.write_text("int MPI_Init(int*, char***);\nint main(void) { return MPI_Init(0, 0); }\n")
    program = compile_c(source, f"-L{folder}", f"-Wl,-rpath,{folder}", "-lmpi_abi")
    result = start.run("--pmi=pmix", program)
    assert result.status == 2 and "needs PMI" in cause(result)
    result = start.run("--with-ft", "ulfm", program)
    assert result.status == 2 and f"uses {name} (" in cause(result)
