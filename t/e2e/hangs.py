"""What the tests of hung jobs share."""

from pathlib import Path
import re

PROGRAMS = Path(__file__).parent / "programs"
FLAGS = "-g", "-O2", "-fopenmp", "-pthread"
ALL, ODD, OTHERS = "ranks 0-3", "rank 2", "ranks 0-1,3"


def at(mark, source="mpi_hangs.c"):
    """The line that has the comment "at: MARK", as upmi names it."""
    lines = (PROGRAMS / source).read_text().splitlines()
    (number,) = [i for i, line in enumerate(lines, 1) if re.search(rf"at: {mark}\b", line)]
    return f"({source}:{number})"


def place_of(ranks, text):
    """What the one line about exactly these ranks says of them."""
    found = re.findall(rf"^(?:upmi:   )?{ranks}(?: on \S+)?: (.*)", text, re.M)
    assert len(found) == 1, text
    return found[0]


def assert_places(text, places):
    for ranks, words in places.items():
        assert all(word in place_of(ranks, text) for word in words), text
