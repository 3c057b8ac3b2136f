"""GPUs as their drivers show them. The bus is made up, and the drivers' files are mocks."""

import pytest

from machines import AMD, INTEL, NVIDIA, Device, previewed, write_machine
from messages import cause, said, sorted_lines
from places import Launcher

MOUNTS = """
touch dev/null; mount --bind /dev/null dev/null
mount --rbind dev /dev; mount --bind sys /sys; mount --bind driver /proc/driver; exec "$@"
"""


class Host:
    """What one cgroup or container sees. Cards are on bus 1, 2 and so on."""

    def __init__(self, folder, place, upmi, devices):
        self.folder = folder
        for name in "dev", "sys", "driver":
            (folder / name).mkdir(parents=True)
        bus = f"HWLOC_XMLFILE={write_machine(folder / 'bus.xml', devices)}"
        words = "env", f"--chdir={folder}", bus, "HWLOC_THISSYSTEM=1", "unshare", "--mount"
        self.start = Launcher(place, *words, "sh", "-ec", MOUNTS, "sh", upmi, "start")

    def write(self, name, text=""):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_text(text)

    def gpus(self, ranks, **env):
        options = "--dry-run", "--report-bindings", "--bind-to=none", "--gpus-per-rank=1"
        return self.start.run(*options, "-n", ranks, "app", env=env)


@pytest.fixture
def host(need, here, upmi, tmp_path):
    need("root", "namespaces", "hwloc")
    return lambda devices, name="host": Host(tmp_path / name, here, upmi, devices)


@pytest.mark.parametrize("tile", ["tile{}/gt0", "drm/card1/gt/gt{}/id"], ids=["xe", "i915"])
def test_intels_tiles_are_counted(host, tile):
    machine = host([Device(INTEL, 0)] * 2)
    for bus in 1, 2:
        for name in f"drm/renderD{127 + bus}", tile.format(0), tile.format(1):
            machine.write(f"sys/bus/pci/devices/0000:0{bus}:00.0/{name}")
        machine.write(f"dev/dri/renderD{127 + bus}")
    assert "upmi finds 4 GPUs" in cause(machine.gpus(5))
    assert "upmi finds 2 GPUs" in cause(machine.gpus(5, ZE_FLAT_DEVICE_HIERARCHY="COMPOSITE"))


def test_the_order_of_intels_mask_does_not_renumber_the_gpus(start, need, tmp_path):
    need("hwloc")
    machine = write_machine(tmp_path / "machine.xml", [Device(INTEL, 0), Device(INTEL, 2)])

    def cpus_with(mask):
        env = {"HWLOC_XMLFILE": machine, "ZE_AFFINITY_MASK": mask}
        result = start.run("--dry-run", "--report-bindings", "-n", 2, "--near-gpus", "app", env=env)
        return [rank.cpus for rank in previewed(result)]

    assert cpus_with("1,0") == cpus_with("0,1")
    assert len(set(cpus_with("0,1"))) == 2


def test_amds_partitions_are_counted_in_the_drivers_order(host):
    # The last card has no compute node, as a management controller's ATI chip has none.
    machine = host([Device(AMD, 3), Device(AMD, 0), Device(AMD, 0)])
    nodes = "sys/devices/virtual/kfd/kfd/topology/nodes"
    machine.write(f"{nodes}/0/properties", "cpu_cores_count 32\nsimd_count 0\n")
    for number in range(12):
        bus, partition = 2 - number // 6, number % 6
        properties = f"simd_count 152\nlocation_id {bus << 8 | partition}\ndomain 0\n"
        properties += f"drm_render_minor {128 + number}\nunique_id {0xa0 + number}\n"
        machine.write(f"{nodes}/{number + 1}/properties", properties)
        if number != 2:
            machine.write(f"dev/dri/renderD{128 + number}")
    assert "upmi finds 11 GPUs" in cause(machine.gpus(12))
    # The made-up CPUs that are also real are all beside the card on bus 2.
    near = "--dry-run", "--report-bindings", "--bind-to=user:0", "--gpus-per-rank=1", "app"
    for listed, nearest in ("5,4", "4"), ("10,GPU-00000000000000a1", "GPU-00000000000000a1"):
        result = machine.start.run(*near, env={"ROCR_VISIBLE_DEVICES": listed})
        assert previewed(result)[0].gpus == nearest


def test_a_claim_holds_in_a_cgroup_that_numbers_the_gpus_differently(host):
    def seeing(name, *buses):
        machine = host([Device(NVIDIA, 0)] * 3, name)
        for bus in buses:
            machine.write(f"driver/nvidia/gpus/0000:0{bus}:00.0/information", "Device Minor: 0\n")
        return machine

    show = "--bind-to=none", "--gpus-per-rank=1", "sh", "-c", 'echo $CUDA_VISIBLE_DEVICES; $0'
    seeing("first", 2, 3).start.spawn(*show, "sleep 600").await_output("0")
    result = seeing("second", 1, 2, 3).start.run("-n", 2, *show, "true")
    assert (sorted_lines(result), said(result)) == (["0", "2"], [])
