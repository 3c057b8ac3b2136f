"""What the launcher keeps of each MPI_Comm_spawn. ./dev bench spawns compares it with mpirun.

This is not among the sanitized tests, since a sanitizer holds on to freed memory.
"""

from pathlib import Path
import sys

import pytest

sys.path.append(str(Path(__file__).resolve().parents[1] / "bench"))

import growth  # noqa: E402

WARM, LAST = 20, 40


@pytest.mark.slow
def test_a_finished_spawn_leaves_no_copy_of_the_topology(here, upmi, compile_mpi):
    program = str(compile_mpi("openmpi", growth.SPAWNS_SOURCE))
    # A large topology makes a copy plain to see. --quiet stops the watch, which starts a helper.
    here.env["HWLOC_SYNTHETIC"] = "package:2 core:32 pu:2"
    launcher = growth.Launcher("upmi", [upmi, "start", "--quiet"])
    before, after = growth.memory_after(here, launcher, program, [WARM, LAST])
    # In KiB. libpmix itself loses about 13 for each spawn. One copy of the topology has over 100.
    assert (after - before) / (LAST - WARM) < 80
