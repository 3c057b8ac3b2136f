"""How many logins a launch makes at a time, which it tries again, and which it leaves to relays."""

import fcntl
import os
import signal

import pytest

from harness import alive, eventually, status_field
from messages import cause
from places import children

# With a deadline of an hour, no login is given up for being slow.
PATIENT = "--connect-timeout=60m"


def logged(folder):
    path = folder / "logins"
    return path.read_text().splitlines() if path.exists() else []


class TestAtATime:
    """No login gets through, so the launcher makes as many as it may and no more."""

    def assert_makes(self, count, start, folder, ssh, hosts):
        job = start.spawn(f"--ssh={ssh}", PATIENT, "-H", f"h[1-{hosts}]", "true")
        eventually(lambda: len(logged(folder)) >= count, f"{count} logins", 120)
        os.kill(job.pid, signal.SIGTERM)
        assert job.wait().status == 143
        assert len(logged(folder)) == count

    def test_128(self, start, script, tmp_path):
        login = script("login", 'echo "$1" >>logins; read -r')
        self.assert_makes(128, start, tmp_path, login, hosts=140)

    def test_32_if_ssh_goes_through_a_proxy(self, start, need, script, tmp_path):
        need("ssh")
        proxy = script("proxy", 'echo "$1" >>logins; while read -r; do :; done')
        (tmp_path / "config").write_text(f"Host h*\nProxyCommand {proxy} %h\n")
        # With upmi's own ConnectTimeout, the first ssh would give up after 10 s.
        ssh = "ssh -F config -o ConnectTimeout=3600"
        self.assert_makes(32, start, tmp_path, ssh, hosts=40)


class TestALoginThatFails:
    @pytest.fixture
    def launch(self, start, script):
        def run(words, status=255, times=99, name="ssh-wrapper"):
            login = script(
                name,
                f'echo "$1" >>logins; (($(wc -l <logins) > {times})) && exec sh -c "$2"\n'
                f"printf '{words}' >&2; exit {status}",
            )
            return start.run(f"--ssh={login}", PATIENT, "-H", "a", "echo", "ran")

        return run

    @pytest.mark.parametrize(
        "words",
        [
            "",
            r"Welcome to the jump host\n",
            r"Connection closed by 192.0.2.1 port 22\r\n",
            r"kex_exchange_identification: read: Connection reset by peer\r\n",
        ],
        ids=["silent", "banner", "closed", "reset"],
    )
    def test_is_tried_again_if_ssh_names_no_lasting_cause(self, launch, words):
        result = launch(words, times=2)
        assert (result.status, result.stdout, result.stderr) == (0, "ran\n", "")

    def test_is_tried_again_under_any_name_if_ssh_speaks(self, launch):
        result = launch(r"Connection closed by 192.0.2.1 port 22\r\n", times=2, name="login")
        assert (result.status, result.stdout) == (0, "ran\n")

    @pytest.mark.parametrize("words", ["", "no such container"])
    def test_is_not_tried_again_if_it_is_not_ssh(self, launch, tmp_path, words):
        result = launch(words, name="enter")
        assert (result.status, len(logged(tmp_path))) == (1, 1)
        assert "sshd" not in cause(result)

    def test_but_only_five_times(self, launch, tmp_path):
        result = launch("")
        assert (result.status, len(logged(tmp_path))) == (1, 6)
        assert "MaxStartups" in cause(result)

    @pytest.mark.parametrize(
        "words, status",
        [
            ("me@a: Permission denied (publickey).", 255),
            ("Host key verification failed.", 255),
            ("ssh: Could not resolve hostname a: Name or service not known", 255),
            ("ssh: connect to host a port 22: Network is unreachable", 255),
            ("Connection timed out during banner exchange", 255),
            ("stdio forwarding failed", 255),
            ("Access denied by pam_slurm_adopt: you have no active jobs on this node", 255),
            ("Connection closed by the shell", 1),
        ],
    )
    def test_ends_the_launch_at_once_otherwise(self, launch, tmp_path, words, status):
        result = launch(words, status)
        assert (result.status, len(logged(tmp_path))) == (1, 1)
        assert words in result.stderr

    def test_is_judged_by_its_unfinished_line_too(self, start, script, tmp_path):
        """A helper keeps the login's standard error open, so no end of file finishes that line."""
        helper = "exec 3<&0; cat <&3 >/dev/null &"
        login = script("myssh", f"echo >>logins; {helper} printf 'Permission denied' >&2; exit 255")
        result = start.run(f"--ssh={login}", PATIENT, "-H", "a", "true")
        assert (result.status, len(logged(tmp_path))) == (1, 1)

    @pytest.mark.parametrize("command", ["ssh -q", "ssh -o LogLevel=QUIET", "ssh-direct -q"])
    def test_is_not_repeated_if_ssh_would_hide_a_wrong_key(self, start, script, tmp_path, command):
        script(command.split()[0], "echo >>logins; exit 255")
        result = start.run(f"--ssh={tmp_path}/{command}", PATIENT, "-H", "a", "true")
        assert (result.status, len(logged(tmp_path))) == (1, 1)
        assert "without -q" in cause(result)

    @pytest.mark.parametrize("options", ["-o Unknown=yes", "-F absent", "-Z"])
    def test_is_not_blamed_on_an_sshd_if_ssh_rejects_its_options(self, start, need, options):
        need("ssh")
        result = start.run(f"--ssh=ssh {options} -o ProxyCommand=false", PATIENT, "-H", "a", "true")
        assert result.status == 1 and "MaxStartups" not in cause(result)

    @pytest.mark.parametrize(
        "words, is_advised", [("sh: /opt/upmi: not found", True), ("upmi: no such option", False)]
    )
    def test_advises_installing_upmi_unless_upmi_has_spoken(self, launch, words, is_advised):
        assert ("install upmi" in cause(launch(words, 127))) == is_advised

    def test_does_not_hide_a_signal_that_comes_with_it(self, start, script, tmp_path):
        """The launch would go on without the spare, and wait for the other host for an hour."""
        login = script("login", 'echo "$1 $$" >>logins; while read -r; do :; done')
        hosts = "-H", "a,b", "-n", 1
        job = start.spawn(f"--ssh={login}", PATIENT, "--max-restarts=1", *hosts, "true")
        eventually(lambda: len(logged(tmp_path)) == 2, "both logins")
        spare = int(dict(map(str.split, logged(tmp_path)))["b"])
        (supervisor,) = children(job.pid)

        def is_pending(number):
            return int(status_field(supervisor, "ShdPnd"), 16) >> (number - 1) & 1

        os.kill(supervisor, signal.SIGSTOP)
        eventually(lambda: status_field(supervisor, "State") == "T", "the supervisor to stop")
        os.kill(spare, signal.SIGKILL)
        # The front passes this on inside a real-time signal, which is read after SIGCHLD.
        os.kill(job.pid, signal.SIGTERM)
        eventually(lambda: is_pending(signal.SIGCHLD) and is_pending(signal.SIGRTMIN), "signals")
        os.kill(supervisor, signal.SIGCONT)
        assert job.wait().status == 143


@pytest.mark.alone
@pytest.mark.timeout(400)
class TestRelays:
    """Each login notes which host it comes from. The launcher's own come from "root"."""

    HOSTS = [f"h{number}" for number in range(1, 261)]
    # As with a real sshd, the command outlives its login, and only sees its input end.
    DETACHED = (
        'exec 3<&0 4>"pids.$FROM.$1"; FROM=$1 setsid sh -c "exec $2" <&3 4>&- &\n'
        "echo $$ $! >&4; wait; exit"
    )

    @pytest.fixture
    def spawn(self, start, script):
        def launch(first_step, *program):
            ssh = script(
                "ssh", f'echo "$FROM $1" >>logins\n{first_step}\nFROM=$1 exec sh -c "exec $2"'
            )
            argv = f"--ssh={ssh}", PATIENT, "--notice-after=1h", "-H", ",".join(self.HOSTS)
            return start.spawn(*argv, *program, env={"FROM": "root"})

        return launch

    @pytest.fixture
    def launch(self, spawn, probe, tmp_path):
        def run(refusal="false"):
            refuse = f'if {refusal}; then echo "$1: Permission denied" >&2; exit 255; fi'
            result = spawn(refuse, probe, "init", "finalize").wait(300)
            pairs = [line.split() for line in logged(tmp_path)]
            own = {host for source, host in pairs if source == "root"}
            return result, own, {host for source, host in pairs if source != "root"}

        return run

    def test_they_make_the_logins_beyond_the_launchers_first(self, launch):
        result, own, relayed = launch()
        assert (result.status, result.stderr) == (0, "")
        assert own | relayed == set(self.HOSTS) and len(own) <= 131

    def test_the_launcher_takes_over_if_hosts_cannot_log_in_to_each_other(self, launch):
        result, own, relayed = launch("[ $FROM != root ]")
        assert (result.status, result.stderr) == (0, "")
        assert own == set(self.HOSTS) and relayed

    def test_a_host_that_refuses_everyone_is_named(self, launch):
        result, own, relayed = launch("[ $1 = h129 ]")
        assert result.status == 1 and "h129" in own & relayed
        assert "cannot start a broker on h129" in cause(result)
        assert "h129: Permission denied" in result.stderr

    def test_a_relay_ends_its_logins_when_the_launcher_is_killed(self, spawn, tmp_path):
        """Only h1 answers, and becomes a relay whose logins ignore the end of their input."""
        job = spawn(
            f'case "$FROM $1" in "root h1") {self.DETACHED} ;;'
            " root*) while read -r; do :; done; exit ;; *) exec sleep 600 ;; esac",
            "true",
        )
        eventually(lambda: len(logged(tmp_path)) == 129 + 64, "the relay's logins", 120)
        os.kill(job.pid, signal.SIGKILL)
        assert job.wait().survivors == 0

    def test_a_running_job_outlives_a_relay(self, spawn, tmp_path):
        def pids_behind(*login):
            path = tmp_path / ".".join(["pids", *login])
            return [int(pid) for pid in path.read_text().split()]

        with open(tmp_path / "lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            job = spawn(self.DETACHED, "sh", "-c", "echo up; exec flock -s lock true")
            eventually(lambda: job.stdout.count("up") == len(self.HOSTS), "all ranks", 300)
            (relay,) = (line.split()[0] for line in logged(tmp_path) if line.endswith(" h129"))
            eventually(lambda: pids_behind("root", relay) and pids_behind(relay, "h129"), "pids")
            os.kill(pids_behind("root", relay)[1], signal.SIGKILL)
            eventually(lambda: not alive(pids_behind(relay, "h129")[0]), "the relay's login to end")
        result = job.wait(300)
        assert (result.status, result.stderr) == (0, "")
