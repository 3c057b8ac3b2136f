"""A restart leaves nothing behind in upmi's own processes. ./dev bench leaks looks more closely.

This is not among the sanitized tests, since a sanitizer holds on to freed memory.
"""

from pathlib import Path
import sys

import pytest

from harness import poll

sys.path.append(str(Path(__file__).resolve().parents[1] / "bench"))

from footprint import FailingJob, footprint_of  # noqa: E402

WARM, LAST = 20, 200
SLACK = 4 << 20  # bytes: room for one more huge page, and the allocator's whims


@pytest.mark.parametrize("hosts", [[], ["--launcher=local", "-H", "a:2,b:2"]], ids=["one", "two"])
def test_descriptors_threads_and_memory_stay_flat(here, upmi, probe, hosts):
    # Every attempt sends the environment to each host. At this size, keeping the copies would show.
    here.env["PADDING"] = "x" * 64_000
    # --quiet stops the watch, which opens files at moments of its own.
    options = "--quiet", "--torch", "--output-dir=logs", "--health-check=true", *hosts
    job = FailingJob(here, [upmi, "start", *options], probe, [WARM, LAST])
    before = {pid: footprint_of(pid) for pid in job.run_until(WARM, 120).values()}
    assert set(job.run_until(LAST, 240).values()) == set(before)

    def growth():
        found = []
        for pid, old in before.items():
            new = footprint_of(pid)
            counts = "descriptors", "threads", "children"
            has_more = any(getattr(new, name) > getattr(old, name) for name in counts)
            if has_more or new.anonymous > old.anonymous + SLACK:
                found.append((old, new))
        return found

    # What the start of the ranks needed may not have been closed yet.
    assert poll(lambda: not growth(), 30), growth()
