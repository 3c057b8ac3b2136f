"""What the launcher tells people about their job: stall notices and the report."""

import json
import os
import re
import signal

import pytest

from messages import said

TIMES = "spawn", "init", "first_barrier", "exit"


class TestStallNotice:
    STEPS = "init", "up", "2:await=go", "barrier", "finalize"

    def test_it_names_the_late_rank_and_only_informs(self, launcher, probe, tmp_path):
        job = launcher.spawn("--notice-after=1s", "-n", 4, probe, *self.STEPS)
        late = job.await_ranks(4)[2]
        launcher.place.control("kill", "-STOP", late.pid)
        job.await_output("stopped")
        (line,) = [line for line in job.stderr.splitlines() if "stopped" in line]
        assert re.search(r"rank 2\b", line) and late.host in line and str(late.pid) in line
        launcher.place.control("kill", "-CONT", late.pid)
        (tmp_path / "go").touch()
        assert job.wait().status == 0

    def test_it_comes_again_at_doubling_intervals(self, start, probe):
        job = start.spawn("--notice-after=500ms", "-n", 4, probe, *self.STEPS)
        job.await_output("barrier 1", 4)
        ages = re.findall(r"([\d.]+) ?(ms|s)\b", job.stderr)[:4]
        seconds = [float(number) / (1000 if unit == "ms" else 1) for number, unit in ages]
        assert len(seconds) == 4 and seconds[3] >= 4

    @pytest.mark.parametrize("options", [("--quiet", "--notice-after=100ms"), ()])
    def test_quiet_or_a_short_wait_prints_none(self, launcher, probe, options):
        result = launcher.run(
            *options, "-n", 2, probe, "init", "1:sleep=700", "barrier", "finalize"
        )
        assert (result.status, result.stderr) == (0, "")

    def test_it_stays_short_when_many_ranks_are_late(self, start, probe):
        limits = "--notice-after=1s", "--barrier-timeout=1500ms"
        result = start.run(*limits, "-n", 200, probe, "init", "0:barrier", "hold")
        assert "1-199" in result.stderr
        assert len(said(result)) < 30


class TestReport:
    @pytest.fixture
    def report(self, tmp_path):
        return lambda: json.loads((tmp_path / "report.json").read_text())

    def test_it_lists_each_rank_of_a_healthy_job(self, launcher, probe, report):
        job = launcher.spawn(
            "--report=report.json", "-n", 4, probe, "init", "up", "barrier", "finalize"
        )
        seen = job.await_ranks(4)
        assert job.wait().status == 0
        assert (report()["version"], report()["verdict"]["status"]) == (1, 0)
        assert [entry["rank"] for entry in report()["ranks"]] == [0, 1, 2, 3]
        for entry in report()["ranks"]:
            rank = seen[entry["rank"]]
            assert (entry["host"], entry["pid"], entry["status"]) == (rank.host, rank.pid, 0)
            times = [entry["times"][name] for name in TIMES]
            assert times == sorted(times)

    def test_a_forgotten_name_overwrites_no_program(self, start, tmp_path):
        program = tmp_path / "app"
        program.write_text("#!/bin/sh\n")
        program.chmod(0o755)
        assert start.run("-n", 2, "--report", program, "input.dat").status == 2
        assert program.read_text() == "#!/bin/sh\n"

    def test_a_dash_is_standard_output(self, start):
        assert json.loads(start.run("--report", "-", "true").stdout)["size"] == 1

    def test_what_never_happened_has_no_time(self, start, report):
        start.run("--report=report.json", "-n", 1, "true")
        (entry,) = report()["ranks"]
        assert [entry["times"][name] is None for name in TIMES] == [False, True, True, False]

    def test_an_abort_message_stays_text(self, launcher, probe, report):
        message = os.fsdecode(b'say "hi" \\ \x1b \xff end')
        abort = f"1:send=cmd=abort exitcode=7 message={message}\n"
        assert (
            launcher.run("--report=report.json", "-n", 2, probe, "init", abort, "hold").status == 7
        )
        assert report()["verdict"]["status"] == 7
        assert "end" in json.dumps(report()["verdict"])
        assert len(report()["ranks"]) == 2

    @pytest.mark.parametrize(
        "argv, status",
        [(["./absent"], 127), (["--timeout=300ms", "sleep", 600], 124), (["false"], 1)],
    )
    def test_it_is_written_however_the_job_ends(self, launcher, report, argv, status):
        assert launcher.run("--report=report.json", "-n", 2, *argv).status == status
        assert report()["verdict"]["status"] == status

    def test_it_is_written_after_a_signal(self, launcher, probe, report):
        job = launcher.spawn("--report=report.json", "-n", 2, probe, "up", "hold")
        job.await_ranks(2)
        os.kill(job.pid, signal.SIGTERM)
        assert job.wait().status == report()["verdict"]["status"] == 143

    def test_a_path_that_cannot_be_written_starts_nothing(self, start, tmp_path):
        result = start.run("--report=absent/report.json", "-n", 2, "touch", "started")
        assert result.status == 2
        assert "absent/report.json" in result.stderr
        assert not (tmp_path / "started").exists()
