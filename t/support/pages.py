"""Reads the Markdown pages of the manual, and types their commands into a shell.

A ```console block is a transcript: each "$ " line is a command, and the lines below are its output.
A line "..." stands for any further output. A block that follows the words "as `NAME`:" is a file
that the reader saves under that name.
"""

from __future__ import annotations

import re
import shlex
import subprocess
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from harness import eventually, poll
from places import LIMIT, Place

SOURCE = Path(__file__).resolve().parents[2]
HEADING_OR_BLOCK = re.compile(
    r"^#+ (?P<title>[^\n]*)"
    r"|(?:\bas\s`(?P<file>[^`\s]+)`:\n\n)?^```(?P<language>\w*)\n(?P<text>.*?)^```$",
    re.M | re.S,
)
# What differs from run to run.
VARYING = [
    (r"\b(pid|process) \d+", r"\1 N"),
    (r"\bupmi-\d+-\d+", "JOB"),
    (r"\btcp://\S+", "ADDRESS"),
    (r'(?<="peak_memory": )1\d{8}\b', "100 MB or a little more"),
]
# What the other ranks were doing when a job failed depends on how far they had come.
OTHER_RANKS = re.compile(r"upmi: (killed ranks? |also: )")
# These only look at a job, so they may be repeated until the job has come far enough.
QUESTIONS = ("upmi where", "upmi jobs")


@dataclass
class Command:
    line: str
    output: list[str]


@dataclass
class Block:
    language: str
    text: str
    file: str | None

    def commands(self) -> list[Command]:
        """Those of a transcript. A command goes on in the next line after a backslash."""
        found = re.findall(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", self.text, re.M)
        return [Command(line, output.splitlines()) for line, output in found]


@dataclass
class Section:
    blocks: list[Block]

    def text(self, language: str) -> str:
        return "".join(block.text for block in self.blocks if block.language == language)


def text(page: str | Path) -> str:
    return (SOURCE / page).read_text()


def read(page: str | Path) -> dict[str, Section]:
    """The sections of a page such as docs/tutorial.md, by their headings of any level."""
    sections: dict[str, Section] = {}
    for found in HEADING_OR_BLOCK.finditer(text(page)):
        if found["title"]:
            assert found["title"] not in sections, f"{page} repeats the heading {found['title']}"
            section = sections[found["title"]] = Section([])
        else:
            section.blocks.append(Block(found["language"], found["text"], found["file"]))
    return sections


def steady(lines: list[str]) -> Counter[str]:
    """The lines without their order, and without what differs from run to run."""
    kept = [line.rstrip() for line in lines if not OTHER_RANKS.match(line)]
    for pattern, replacement in VARYING:
        kept = [re.sub(pattern, replacement, line) for line in kept]
    return Counter(kept)


def matches(shown: list[str], printed: list[str]) -> bool:
    if "..." not in shown:
        return steady(shown) == steady(printed)
    return not steady([line for line in shown if line != "..."]) - steady(printed)


class Reader:
    """Follows a page in one bash, which `prefix` starts. `scratch` holds the commands' output."""

    def __init__(self, place: Place, scratch: Path, *prefix: object):
        self._shell = place.spawn(*prefix, "bash", stdin=subprocess.PIPE)
        self._scratch = scratch
        self._typed = 0

    def type(self, line: str) -> tuple[int, list[str]]:
        """Run a command, and return its status and what a terminal would show."""
        self._typed += 1
        output, status = (self._scratch / f"{self._typed}.{kind}" for kind in ("out", "status"))
        # The last command restores $? for the page's next one.
        script = f"{{ {line}\n}} </dev/null &>{output}; s=$?; echo $s >{status}; (exit $s)\n"
        keyboard = self._shell.process.stdin
        assert keyboard
        keyboard.write(script.encode())
        keyboard.flush()
        number = eventually(lambda: status.exists() and status.read_text(), line, 2 * LIMIT)
        return int(number), output.read_text().splitlines()

    def prepare(self, line: str) -> None:
        """Run a command that has to succeed."""
        status, printed = self.type(line)
        assert status == 0, "\n".join([f"$ {line}", *printed])

    def check(self, command: Command) -> None:
        status = 0
        printed: list[str] = []

        def prints_as_shown() -> bool:
            nonlocal status, printed
            status, printed = self.type(command.line)
            return matches(command.output, printed)

        is_as_shown = poll(prints_as_shown, LIMIT if command.line.startswith(QUESTIONS) else 0)
        report = [f"$ {command.line}", *printed, f"(status {status}) The page shows:"]
        assert is_as_shown, "\n".join(report + command.output)
        assert status == 0 or command.output, "\n".join(report)

    def follow(self, section: Section) -> None:
        """Save the section's files, and check its transcripts."""
        for block in section.blocks:
            if block.file:
                self.prepare(f"printf %s {shlex.quote(block.text)} >{block.file}")
            elif block.language == "console":
                for command in block.commands():
                    self.check(command)

    def leave(self, may_leave: bool = False) -> None:
        """End the shell. Unless `may_leave`, a process that the page has left fails the test."""
        assert self._shell.process.stdin
        self._shell.process.stdin.close()
        self._shell.wait(may_leave=may_leave)


def programs_in_man_page(page: str) -> list[str]:
    """The listings of that page that begin with an #include."""
    text = (SOURCE / "man" / page).read_text()
    listings = re.findall(r"^\.nf\n(#include .*?)^\.fi$", text, re.M | re.S)
    return [listing.replace("\\-", "-").replace("\\e", "\\") for listing in listings]
