"""Cores and GPUs, previewed on a made-up machine: see t/support/machines.py."""

import re

import pytest

from machines import AMD, INTEL, NOT_GPUS, NVIDIA, Device
from machines import named, numbers, previewed, tiles, write_machine
from messages import cause, said, sorted_lines

ONE_FOR_EACH_NODE = [Device(NVIDIA, numa) for numa in range(4)]
OUT_OF_ORDER = [Device(AMD, numa) for numa in (3, 1, 0, 2)]
GEFORCE, QUADRO = Device("0300 [10de:2684]", 0), Device("0300 [10de:1fb2]", 0)
RADEON, ARC = Device("0300 [1002:744c]", 0), Device("0300 [8086:56a0]", 0)
INTEL_PROCESSOR = Device("0380 [8086:a780]", 0, address="00:02.0")
AMD_PROCESSOR = [
    Device("0380 [1002:164e]", 0, address="00:08.0"),
    Device("1080 [1022:1649]", 0, address="00:08.2"),
]
TWO_TILES_EACH = [Device(INTEL, 0, tiles(0, 2)), Device(INTEL, 2, tiles(1, 2))]
WHOLE_CARDS = {"ZE_FLAT_DEVICE_HIERARCHY": "COMPOSITE"}


@pytest.fixture
def machine(need, tmp_path):
    need("hwloc")
    return lambda devices=(): {"HWLOC_XMLFILE": write_machine(tmp_path / "machine.xml", devices)}


@pytest.fixture
def preview(start, machine):
    def run(options, devices=(), **env):
        argv = "--dry-run", "--report-bindings", *options.split(), "app"
        return start.run(*argv, env=machine(devices) | env)

    return run


def cores(result):
    """Each rank's first hardware threads, whose numbers are those of the cores."""
    firsts = [sorted(n for n in numbers(rank.cpus) if n < 16) for rank in previewed(result)]
    assert all(each == list(range(each[0], each[-1] + 1)) for each in firsts)
    return " ".join(f"{each[0]}-{each[-1]}" if each[1:] else f"{each[0]}" for each in firsts)


def gpus(result):
    return " ".join(rank.gpus for rank in previewed(result))


def test_a_line_has_the_systems_numbers(preview):
    result = preview("-H a -n 2 -c 4 --gpus-per-rank 1", ONE_FOR_EACH_NODE)
    assert result.stdout == "0 a cpus=0-3,16-19 gpus=0 app\n1 a cpus=4-7,20-23 gpus=1 app\n"
    assert result.stderr == ""


@pytest.mark.parametrize(
    "options, expected",
    [
        ("-n 2", "0-15 0-15"),
        ("-c 3", "0-2"),
        ("-n 3 -c 3", "0-2 3-5 6-8"),
        ("-n 3 -c 2 --bind-to numa", "0-3 0-3 4-7"),
        ("-n 2 -c 4 --bind-to none", "0-15 0-15"),
        ("-n 1 --bind-to auto", "0-15"),
        ("-n 2 --bind-to auto", "0-7 8-15"),
        ("-n 4 --bind-to auto", "0-3 4-7 8-11 12-15"),
        ("-n 6 --bind-to auto", "0-1 2-3 4-7 8-9 10-11 12-15"),
        ("-n 4 --bind-to auto -c 3", "0-2 4-6 8-10 12-14"),
        ("-n 5 --bind-to auto -c 3", "0-2 3-5 6-8 9-11 12-14"),
        ("-n 1 -c 1 app : -n 2 -c 4", "0 1-4 5-8"),
        ("-n 1 -c 2 app : -n 2", "0-1 2-3 4-5"),
        ("-n 1 -c 4 app : -n 3 --bind-to auto", "0-3 4-7 8-11 12-15"),
        ("--bind-to auto --cpu-set 0-1 app : --cpu-set 6-7", "0-1 6-7"),
        ("-n 1 --bind-to none app : -n 2 -c 2", "0-15 0-1 2-3"),
        ("-n 1 --bind-to auto app : -n 3", "0-3 4-7 8-11 12-15"),
        ("-n 3 --bind-to auto app : -n 1 --bind-to numa", "4-7 8-11 12-15 0-3"),
    ],
)
def test_cores_are_given_out(preview, options, expected):
    result = preview(options)
    assert (cores(result), said(result)) == (expected, [])


@pytest.mark.parametrize("ranks", [3, 5, 7, 16, 17, 31, 32])
def test_equal_shares_cover_the_host_and_keep_to_numa_nodes(preview, ranks):
    shares = [numbers(rank.cpus) for rank in previewed(preview(f"-n {ranks} --bind-to auto"))]
    assert sorted(cpu for share in shares for cpu in share) == list(range(32))
    assert ranks < 4 or all(len({cpu % 16 // 4 for cpu in share}) == 1 for share in shares)


def test_hardware_threads_can_be_the_unit(preview):
    result = preview("-n 2 -c 3 --bind-to hwthread")
    assert [rank.cpus for rank in previewed(result)] == ["0-1,16", "2,17-18"]


def test_ranks_go_on_to_the_next_host_when_its_cores_are_taken(preview):
    assert [rank.host for rank in previewed(preview("-H a:9,b:9 -n 4 -c 6"))] == list("aabb")
    result = preview("-H a:16,b:16 -n 1 -c 10 app : -n 3 -c 4")
    assert [rank.host for rank in previewed(result)] == list("aabb")
    result = preview("-H a:4,b:4 -n 4 -c 2 --cpu-set 0-3")
    assert [rank.host for rank in previewed(result)] == list("aabb")
    assert len(previewed(preview("-H a:4,b:4 -c 1 app : -c 2 -n 1"))) == 8


@pytest.mark.parametrize(
    "options, words",
    [
        ("-n 5 -c 4", "5 ranks to 4 cores each, 20 in all: upmi may use 16 cores"),
        ("-H a:8 -c 4", "8 ranks to 4 cores each"),
        ("-n 17 --bind-to core:no-overload", "17 ranks to 1 core each"),
        ("-n 1 -c 17 --oversubscribe", "1 rank to 17 cores: upmi may use 16 cores"),
        ("-n 1 -c 14 app : -n 1 -c 3", "of which other ranks leave 2"),
        ("-n 2 --map-by numa:PE=5", "in 4 NUMA nodes that a rank must not cross"),
        ("-n 5 --map-by ppr:2:package", "5 ranks do not fit in the 4 slots"),
        ("-n 1 --bind-to user:32", "CPU 32: upmi may use only CPUs 0-31"),
        ("-n 1 --cpu-set 3-16", "number 16 of the 16 cores"),
        ("-n 1 --gpus-per-rank 1", "upmi finds no GPU"),
        ("-n 1 --near-gpus", "upmi finds no GPU"),
    ],
)
def test_what_does_not_fit_is_refused_with_the_numbers(preview, options, words):
    result = preview(options, [Device(kind, 0) for kind in NOT_GPUS])
    assert (result.status, result.stdout) == (2, "")
    assert words in cause(result)


@pytest.mark.parametrize(
    "options, words",
    [
        ("-n 2 --bind-to core -x OMP_NUM_THREADS=4", "rank 0 will run 4 threads on 2 CPUs"),
        ("-n 8 --bind-to numa -x OMP_NUM_THREADS=5,1", "ranks 0,4 will run 10 threads on 8 CPUs"),
        ("-n 33 --bind-to hwthread", "ranks 0,32 will run 2 threads on 1 CPU"),
    ],
)
def test_more_threads_than_cpus_get_one_notice(preview, options, words):
    result = preview(options)
    assert result.status == 0 and len(said(result)) == 1 and words in cause(result)


@pytest.mark.parametrize(
    "options, expected, notices",
    [
        ("-n 2", "0-15 0-15", 0),
        ("-n 2 --bind-to core", "0-3 4-7", 0),
        ("-n 2 --bind-to auto", "0-3 8-11", 0),
        ("-n 2 -c 1", "0 1", 0),
        ("-n 2 --bind-to numa", "0-3 4-7", 0),
        # Slurm counts hardware threads, so these have what they asked for.
        ("-n 8 --bind-to core", "0-1 2-3 4-5 6-7 8-9 10-11 12-13 14-15", 0),
        ("-n 9 --bind-to core", "0 1 2 3 4 5 6 7 8", 1),
    ],
)
def test_slurm_gives_the_number_of_cores(preview, options, expected, notices):
    result = preview("--launcher=local " + options, SLURM_JOB_ID="7", SLURM_CPUS_PER_TASK="4")
    assert (cores(result), len(said(result))) == (expected, notices)


@pytest.mark.parametrize(
    "devices, options, expected_cores, expected_gpus",
    [
        (ONE_FOR_EACH_NODE, "-n 4", "0-3 4-7 8-11 12-15", "0 1 2 3"),
        (ONE_FOR_EACH_NODE, "-n 2", "0-7 8-15", "0 2"),
        (ONE_FOR_EACH_NODE, "-n 4 -c 2", "0-1 4-5 8-9 12-13", "0 1 2 3"),
        (ONE_FOR_EACH_NODE, "-n 3 -c 3", "0-2 4-6 8-10", "0 1 2"),
        (ONE_FOR_EACH_NODE, "-n 2 --gpus-per-rank 2", "0-7 8-15", "0,1 2,3"),
        (ONE_FOR_EACH_NODE, "-n 2 --bind-to none", "0-15 0-15", "0 1"),
        (OUT_OF_ORDER, "-n 4", "0-3 4-7 8-11 12-15", "2 1 3 0"),
        (OUT_OF_ORDER, "-n 4 --near-gpus", "12-15 4-7 0-3 8-11", "   "),
        (OUT_OF_ORDER, "-n 2 -x ROCR_VISIBLE_DEVICES=3,0", "8-11 12-15", "3 0"),
        (OUT_OF_ORDER, "-n 2 -x ROCR_VISIBLE_DEVICES=0,1 --near-gpus", "12-15 4-7", " "),
        ([Device(INTEL, 3)] * 2, "-n 2", "12-13 14-15", "0 1"),
    ],
)
def test_ranks_and_their_gpus_are_near(preview, devices, options, expected_cores, expected_gpus):
    asked = options if "--near-gpus" in options else "--gpus-per-rank 1 " + options
    result = preview(asked, [Device(NOT_GPUS[1], 0), *devices])
    assert (cores(result), gpus(result), said(result)) == (expected_cores, expected_gpus, [])


def test_only_the_ranks_that_do_not_fit_are_far_from_their_gpus(preview):
    result = preview("-n 3 -c 3 --near-gpus", [Device(AMD, numa) for numa in (3, 3, 1)])
    assert cores(result) == "12-14 8-10 4-6" and "GPUs of rank 1 are" in cause(result)


def test_ranks_do_not_share_cores_to_be_near(preview):
    result = preview("-n 6 --bind-to core --gpus-per-rank 1", [Device(NVIDIA, 1)] * 6)
    assert cores(result) == "4 5 6 7 0 1"


def test_too_few_gpus_are_shared_evenly_and_the_user_is_told(preview):
    result = preview("-n 8 --gpus-per-rank 1", ONE_FOR_EACH_NODE)
    assert gpus(result) == "0 0 1 1 2 2 3 3"
    assert len(said(result)) == 1 and "4 GPUs" in cause(result) and "2 ranks share" in cause(result)


def test_gpus_are_known_by_their_drivers_names(preview):
    swapped = [Device(AMD, 0, named("rsmi1")), Device(AMD, 2, named("rsmi0"))]
    assert gpus(preview("-n 2 --gpus-per-rank 1", swapped)) == "1 0"
    uuid = '<info name="NVIDIAUUID" value="GPU-{}f3"/>'.format
    cards = [Device(NVIDIA, n, named(f"nvml{n}", uuid(n)) + named(f"cuda{n}")) for n in range(4)]
    result = preview("-n 2 --gpus-per-rank 1", cards, CUDA_VISIBLE_DEVICES="GPU-3f,GPU-1f")
    assert gpus(result) == "GPU-1f GPU-3f"


@pytest.mark.parametrize(
    "devices, options, expected",
    [
        ([QUADRO, Device(NVIDIA, 0), Device(NVIDIA, 0)], "", "1 2 1"),
        ([QUADRO, Device(NVIDIA, 0)], "-x CUDA_VISIBLE_DEVICES=0,1", "0 1 0"),
        ([GEFORCE, GEFORCE, Device(NVIDIA, 0)], "", "0 1 2"),
        ([INTEL_PROCESSOR, ARC], "", "1 1 1"),
        ([INTEL_PROCESSOR], "-x ZE_AFFINITY_MASK=0", "0 0 0"),
        ([INTEL_PROCESSOR], "-x CUDA_VISIBLE_DEVICES=4,5,6", "4 5 6"),
        ([*AMD_PROCESSOR, RADEON], "", "1 1 1"),
        ([QUADRO, Device(INTEL, 0, tiles(0, 2))], "", "0 1 0"),
    ],
)
def test_a_display_adapter_is_given_out_only_if_listed(preview, devices, options, expected):
    assert gpus(preview(f"-n 3 --bind-to none --gpus-per-rank 1 {options}", devices)) == expected


def test_a_host_with_only_a_display_adapter_has_no_gpu(preview):
    result = preview("--gpus-per-rank 1", [INTEL_PROCESSOR])
    assert result.status == 2 and re.search("no GPU.*ZE_AFFINITY_MASK=0", cause(result))


@pytest.mark.parametrize(
    "env, expected",
    [
        ({}, "0 1 2 3"),
        ({"ZE_AFFINITY_MASK": ""}, "0 1 2 3"),
        ({"ZE_AFFINITY_MASK": "3,0"}, "0 0 3 3"),
        ({"ZE_FLAT_DEVICE_HIERARCHY": "COMBINED"}, "0 1 2 3"),
        (WHOLE_CARDS, "0 0 1 1"),
        (WHOLE_CARDS | {"ZE_AFFINITY_MASK": "1.0,0.1"}, "0.1 0.1 1.0 1.0"),
    ],
)
def test_intels_tiles_are_numbered_as_level_zero_does(preview, env, expected):
    assert gpus(preview("-n 4 --gpus-per-rank 1", TWO_TILES_EACH, **env)) == expected


def test_a_mask_that_level_zero_would_ignore_is_refused(preview):
    result = preview("--gpus-per-rank 1", TWO_TILES_EACH, ZE_AFFINITY_MASK="0.1")
    assert result.status == 2 and "COMPOSITE" in cause(result)


def test_amds_partitions_are_gpus(preview):
    cards = [Device(AMD, 2 - n, named(f"rsmi{n}") + named(f"rsmi{n + 1}")) for n in (0, 2)]
    result = preview("-n 4 --gpus-per-rank 1", cards)
    assert (gpus(result), said(result)) == ("2 3 0 1", [])


@pytest.mark.parametrize("visible, words", [("", "has no GPU"), ("0,7", "names GPU 7")])
def test_a_list_without_usable_gpus_is_refused(preview, visible, words):
    result = preview("--gpus-per-rank 1", ONE_FOR_EACH_NODE, CUDA_VISIBLE_DEVICES=visible)
    assert result.status == 2 and f"CUDA_VISIBLE_DEVICES={visible} {words}" in cause(result)


@pytest.mark.parametrize(
    "kind, options, expected",
    [
        (NVIDIA, "", "CUDA_DEVICE_ORDER=PCI_BUS_ID CUDA_VISIBLE_DEVICES=1"),
        (NVIDIA, "--near-gpus", "CUDA_DEVICE_ORDER=PCI_BUS_ID"),
        (NVIDIA, "-x CUDA_DEVICE_ORDER=mine", "CUDA_DEVICE_ORDER=mine CUDA_VISIBLE_DEVICES=1"),
        (NVIDIA, "--gpus-per-rank 0", "CUDA_DEVICE_ORDER=PCI_BUS_ID CUDA_VISIBLE_DEVICES="),
        (AMD, "", "ROCR_VISIBLE_DEVICES=1"),
        (AMD, "-x HIP_VISIBLE_DEVICES=0,2", "HIP_VISIBLE_DEVICES=0 ROCR_VISIBLE_DEVICES=2"),
        (INTEL, "", "ZE_AFFINITY_MASK=1 ZE_ENABLE_PCI_ID_DEVICE_ORDER=1"),
        (INTEL, "--gpus-per-rank 0", "ZE_AFFINITY_MASK=-1 ZE_ENABLE_PCI_ID_DEVICE_ORDER=1"),
    ],
)
def test_ranks_get_the_vendors_variables(start, machine, kind, options, expected):
    argv = "-l", "--bind-to=none", "--gpus-per-rank=1", *options.split(), "-n", 2, "env"
    result = start.run(*argv, env=machine([Device(kind, 0)] * 3))
    found = re.findall(r"^1: ((?:CUDA|ROCR|HIP|ZE)_.*)", result.stdout, re.M)
    assert (result.status, " ".join(sorted(found))) == (0, expected)


@pytest.mark.parametrize(
    "devices, setting",
    [
        ([Device(NVIDIA, 0), QUADRO, Device(NVIDIA, 0)], "CUDA_VISIBLE_DEVICES=0,2"),
        (TWO_TILES_EACH, "ZE_FLAT_DEVICE_HIERARCHY=FLAT"),
    ],
)
def test_a_program_that_chooses_its_gpu_counts_as_upmi_does(start, machine, devices, setting):
    result = start.run("--bind-to=none", "--near-gpus", "env", env=machine(devices))
    assert setting in result.stdout.splitlines()


def test_slurms_gpus_are_shared_out_on_each_node(slurm, upmi, need):
    need("hwloc")
    show = "sh", "-c", "echo $SLURMD_NODENAME $CUDA_VISIBLE_DEVICES"
    asked = "-N2", "--ntasks-per-node=2", "--gpus-per-node=4"
    result = slurm.run("salloc", "--quiet", *asked, upmi, "start", "--gpus-per-rank=2", *show)
    assert sorted_lines(result) == [f"node{n} {own}" for n in (0, 1) for own in ("0,1", "2,3")]


@pytest.mark.parametrize("name", ["HWLOC_XMLFILE", "HWLOC_SYNTHETIC"])
def test_a_machine_that_hwloc_cannot_read_is_not_taken_for_this_one(start, need, name):
    need("hwloc")
    result = start.run("--dry-run", "-c", 1, "app", env={name: "nonsense"})
    assert result.status == 2 and name in cause(result)


def test_a_preview_of_other_hosts_says_that_it_guesses(start, need):
    need("hwloc")
    result = start.run("--dry-run", "--report-bindings", "-H", "a,b", "-c", 1, "app")
    assert len(previewed(result)) == 2 and "like this one" in cause(result)
