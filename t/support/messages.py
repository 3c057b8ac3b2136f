"""Reads what upmi and the probe print, for tests that match facts and not whole sentences."""

from __future__ import annotations

import re

from harness import Outcome


def said(result: Outcome) -> list[str]:
    """The launcher's own lines."""
    return [line for line in result.stderr.splitlines() if line.startswith("upmi")]


def cause(result: Outcome) -> str:
    """The first line of the verdict."""
    assert said(result), f"no verdict in: {result.stderr!r}"
    return said(result)[0]


def blamed(result: Outcome) -> int | None:
    """The first rank that the verdict names."""
    found = re.search(r"\branks? (\d+)", cause(result))
    return int(found[1]) if found else None


def replies(result: Outcome, rank: int) -> list[dict[str, str]]:
    """The fields of each reply to one probe's `ask` steps."""
    lines = re.findall(rf"^{rank}< (.*)", result.stdout, re.M)
    return [dict(word.split("=", 1) for word in line.split(" ") if "=" in word) for line in lines]


def sorted_lines(result: Outcome) -> list[str]:
    return sorted(result.stdout.splitlines())


def homes(result: Outcome) -> str:
    """The host of each rank in a dry run that succeeded, with spaces between them."""
    assert result.status == 0, result.stderr
    return " ".join(line.split()[1] for line in result.stdout.splitlines())
