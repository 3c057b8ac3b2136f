"""Brokers placed over ssh, among private hosts with real sshd."""

import os
import re
import signal

import pytest

from harness import arguments, environment, eventually
from messages import cause, said, sorted_lines
from places import Launcher

WHERE = "sh", "-c", "echo $UPMI_RANK $(hostname)"


@pytest.fixture
def over_ssh(hosts, upmi):
    return Launcher(hosts, upmi, "start")


def assert_names(result, *facts):
    assert result.status == 1
    for fact in facts:
        assert fact in result.stderr


def test_slots_decide_where_ranks_run(over_ssh):
    result = over_ssh.run("--hosts", "node3:2,node[0-1]", "-n", 4, *WHERE)
    assert sorted_lines(result) == ["0 node3", "1 node3", "2 node0", "3 node1"]


def test_a_host_file_does_too(over_ssh, tmp_path):
    (tmp_path / "hosts").write_text("node2 slots=2\nnode1\n")
    result = over_ssh.run("--hostfile", "hosts", "-n", 3, *WHERE)
    assert sorted_lines(result) == ["0 node2", "1 node2", "2 node1"]


def test_launcher_local_simulates_the_hosts(over_ssh):
    result = over_ssh.run("--launcher=local", "--hosts=nowhere,node1", "-n", 2, *WHERE)
    assert sorted_lines(result) == ["0 node0", "1 node0"]


def test_logins_overlap(over_ssh, script):
    """No login proceeds until all three have begun."""
    ssh = script(
        "ssh", 'echo >>begun; until (($(wc -l <begun) == 3)); do sleep 0.02; done; exec ssh "$@"'
    )
    assert over_ssh.run(f"--ssh={ssh}", "--hosts=node[1-3]", "-n", 3, "true").status == 0


def test_the_ssh_command_may_have_options(over_ssh):
    ssh = "--ssh=ssh -o ConnectTimeout=20 -x"
    assert over_ssh.run(ssh, "--hosts=node1", "-n", 1, "hostname").stdout == "node1\n"


def test_a_login_banner_is_harmless(over_ssh, hosts, probe, tmp_path):
    (tmp_path / "rc").write_text(
        "echo Welcome; echo cmd=abort; echo upmi: Warning >&2; printf 'no newline'"
    )
    hosts.control("cp", "rc", f"{hosts.env['WITH_HOSTS_DIR']}/home/.bashrc")
    assert "Welcome" in hosts.control("ssh", "-n", "node1", "true")
    result = over_ssh.run("--hosts=node1,node2", "-n", 4, probe, "init", "exchange", "finalize")
    assert (result.status, result.stdout, result.stderr) == (0, "", "")


def test_the_remote_path_may_be_awkward(over_ssh, upmi, script):
    remote = script("it's $a name", f'exec {upmi} "$@"')
    assert over_ssh.run(f"--remote-upmi={remote}", "--hosts=node1", "-n", 1, "true").status == 0


def test_no_key_shows_in_a_command_line_or_the_environment(over_ssh, hosts, probe):
    job = over_ssh.spawn(
        "--hosts=node1,node2", "-n", 2, probe, "up", "hold", env={"TOKEN": "s3cret"}
    )
    job.await_ranks(2)
    for pid in job.members():
        added = [value for name, value in environment(pid).items() if name not in hosts.env]
        assert "s3cret" not in " ".join(arguments(pid))
        for text in arguments(pid) + added:
            # A CURVE key takes 40 characters or more in any usual encoding.
            assert not re.search(
                r"\S{40}", re.sub(r"/(tmp|run|usr)/\S*", "", text.replace(job.argv[0], ""))
            )


def test_a_host_whose_name_resolves_to_loopback_advertises_a_real_address(over_ssh, hosts, probe):
    """Debian's installer writes such a line for the host's own name."""
    for host in ("node0", "node1"):
        own_file = f"sed 's/.* {host}$/127.0.1.1 {host}/' /etc/hosts >{host}"
        own_file += f"; mount --bind {host} /etc/hosts"
        hosts.control("hostctl", "exec", host, "sh", "-ec", own_file)
    argv = "--fanout=1", "--hosts=node1,node2", "-n", 2, probe, "init", "exchange", "finalize"
    assert over_ssh.run(*argv).status == 0


def test_a_loopback_interface_is_refused_between_hosts(over_ssh):
    result = over_ssh.run(
        "--connect-timeout=60m", "--interface=lo", "--hosts=node1", "-n", 1, "true"
    )
    assert result.status != 0
    assert "loopback" in result.stderr


class TestAFailedLogin:
    """With a deadline of an hour, only the failure itself can end these launches."""

    OPTIONS = "--connect-timeout=60m", "-n", 2

    def test_an_unknown_host(self, over_ssh):
        result = over_ssh.run("--hosts=node1,nowhere", *self.OPTIONS, "sleep", 600)
        assert_names(result, "nowhere", "Could not resolve hostname")

    def test_a_refused_connection(self, over_ssh):
        result = over_ssh.run("--ssh=ssh -p 2", "--hosts=node1", *self.OPTIONS, "true")
        assert_names(result, "node1", "Connection refused")

    def test_a_host_that_wants_a_password(self, over_ssh, hosts, tmp_path):
        """On a terminal, where ssh would otherwise sit at its prompt."""
        folder = hosts.env["WITH_HOSTS_DIR"]
        (tmp_path / "sshd_config").write_text(
            f"Port 2222\nHostKey {folder}/host_key\nPidFile {tmp_path}/pid\nUsePAM no\n"
            "PermitRootLogin yes\nAuthenticationMethods password\n"
        )
        hosts.control("hostctl", "exec", "node1", "/usr/sbin/sshd", "-f", tmp_path / "sshd_config")
        eventually((tmp_path / "pid").exists, "the second sshd")
        ssh = f"--ssh=ssh -F none -p 2222 -o UserKnownHostsFile={folder}/known_hosts"
        master, terminal = os.openpty()
        argv = *over_ssh.words, ssh, "--hosts=node1", *self.OPTIONS, "true"
        result = hosts.run("setsid", "--wait", "--ctty", *argv, stdin=terminal, may_leave=True)
        os.close(master)
        os.close(terminal)
        assert_names(result, "node1", "Permission denied")

    def test_a_missing_upmi(self, over_ssh):
        result = over_ssh.run("--remote-upmi=/absent/upmi", "--hosts=node1", *self.OPTIONS, "true")
        assert_names(result, "node1", "/absent/upmi", "No such file")

    def test_something_else_called_upmi(self, over_ssh, script):
        remote = script("upmi", "echo 'unknown option' >&2; exit 2")
        result = over_ssh.run(f"--remote-upmi={remote}", "--hosts=node1", *self.OPTIONS, "true")
        assert_names(result, "node1", "unknown option")

    @pytest.mark.parametrize("limit", [10, 17, 22])
    def test_a_broker_that_runs_out_of_descriptors(self, over_ssh, upmi, script, limit):
        remote = script("upmi", f'ulimit -n {limit}; exec {upmi} "$@"')
        result = over_ssh.run(f"--remote-upmi={remote}", "--hosts=node1", *self.OPTIONS, "true")
        assert result.status == 1
        assert "node1" in cause(result) and "file descriptors" in cause(result)

    def test_a_missing_ssh(self, over_ssh):
        result = over_ssh.run("--ssh=/absent/ssh", "--hosts=node1", *self.OPTIONS, "true")
        assert result.status != 0
        assert "/absent/ssh" in result.stderr

    def test_a_host_without_the_interface(self, over_ssh, hosts):
        for host in ("node0", "node1"):
            alias = "ip", "address", "add", f"198.51.100.{host[-1]}1/24", "dev", "eth0"
            hosts.control("hostctl", "exec", host, *alias)
        interface = "--interface=198.51.100.0/24"
        result = over_ssh.run(interface, "--hosts=node1,node2", *self.OPTIONS, "true")
        assert_names(result, "node2", "198.51.100.0/24")

    def test_a_signal_ends_a_login_that_hangs(self, over_ssh, script, tmp_path):
        ssh = script("ssh", "touch begun; sleep 600")
        job = over_ssh.spawn(f"--ssh={ssh}", "--hosts=node1", *self.OPTIONS, "true")
        eventually((tmp_path / "begun").exists, "the login")
        os.kill(job.pid, signal.SIGINT)
        assert job.wait().status == 130


def test_a_host_that_does_not_answer_is_named_at_the_deadline(over_ssh, hosts):
    hosts.control("hostctl", "cut", "node2")
    result = over_ssh.run("--connect-timeout=8s", "--hosts=node1,node2", "-n", 2, "true")
    assert_names(result, "node2")
    assert "node1" not in "".join(said(result))


def test_a_program_missing_on_one_host_names_that_host(over_ssh, hosts):
    program = f"{hosts.env['TMPDIR']}/only-on-node1"
    hosts.control("hostctl", "exec", "node1", "cp", "/bin/sleep", program)
    result = over_ssh.run("--hosts=node1,node2", "-n", 4, program, 600)
    assert result.status == 127
    assert "node2" in result.stderr
