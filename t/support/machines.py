"""Made-up machines for hwloc, and upmi's previews of them."""

from pathlib import Path
import re
from typing import NamedTuple, Sequence

from harness import Outcome

NVIDIA, AMD, INTEL = "0302 [10de:20b0]", "0380 [1002:740c]", "0380 [8086:0bd5]"
NOT_GPUS = "0300 [1a03:2000]", "0680 [10de:1af1]"  # A controller's display, and an NVSwitch.


class Device(NamedTuple):
    kind: str  # Its PCI class and ids.
    numa: int
    inside: str = ""  # What its vendor's plugin would add, as XML.
    address: str = ""  # On the bus, as in "00:02.0", unless it is the next free one.


def named(name: str, inside: str = "") -> str:
    """What a vendor's plugin calls a device, such as "rsmi0"."""
    return f'<object type="OSDev" name="{name}" osdev_type="1">{inside}</object>'


def tiles(card: int, count: int) -> str:
    """An Intel card's tiles, as the plugin for Level Zero lists them."""
    return named(f"ze{card}", "".join(named(f"ze{card}.{tile}") for tile in range(count)))


def write_machine(path: Path, devices: Sequence[Device] = ()) -> str:
    """2 packages of 2 NUMA nodes of 4 cores. Core N has CPUs N and N+16. Devices in bus order."""

    def element(kind: str, index: int, cores: range, inside: str = "", only: int = -1) -> str:
        cpus = sum(1 << core | 1 << core + 16 for core in cores) if only < 0 else 1 << only
        nodes = sum({1 << core // 4 for core in cores})
        sets = "".join(
            f' {prefix}cpuset="{cpus:#x}" {prefix}nodeset="{nodes:#x}"'
            for prefix in ("", "complete_", "allowed_")[: 3 if kind == "Machine" else 2]
        )
        return f'<object type="{kind}" os_index="{index}"{sets}>{inside}</object>\n'

    def core(n: int) -> str:
        threads = (element("PU", cpu, range(n, n + 1), only=cpu) for cpu in (n, n + 16))
        return element("Core", n, range(n, n + 1), "".join(threads))

    def node(n: int) -> str:
        cores = range(4 * n, 4 * n + 4)
        cards = "".join(
            f'<object type="PCIDev" pci_busid="0000:{device.address or f"{bus + 1:02x}:00.0"}"'
            f' pci_type="{device.kind} [0000:0000] 00">{device.inside}</object>'
            for bus, device in enumerate(devices)
            if device.numa == n
        )
        inside = element("NUMANode", n, cores) + "".join(map(core, cores)) + cards
        return element("Group", n, cores, inside)

    packages = (
        element("Package", n, range(8 * n, 8 * n + 8), node(2 * n) + node(2 * n + 1))
        for n in range(2)
    )
    machine = element("Machine", 0, range(16), "".join(packages))
    path.write_text(f'<?xml version="1.0"?>\n<topology version="2.0">\n{machine}</topology>\n')
    return str(path)


def numbers(text: str) -> frozenset[int]:
    """Those of "0-3,8"."""
    spans = [[int(end) for end in span.split("-")] for span in text.split(",")]
    return frozenset(n for span in spans for n in range(span[0], span[-1] + 1))


class Previewed(NamedTuple):
    host: str
    cpus: str
    gpus: str


def previewed(result: Outcome) -> list[Previewed]:
    """By rank, from --dry-run --report-bindings."""
    assert result.status == 0
    rows = re.findall(r"^(\d+) (\S+) cpus=([\d,-]+) (?:gpus=(\S+) )?", result.stdout, re.M)
    assert [int(row[0]) for row in rows] == list(range(len(result.stdout.splitlines())))
    return [Previewed(*row[1:]) for row in rows]
