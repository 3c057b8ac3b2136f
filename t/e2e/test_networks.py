"""Several networks, firewalls, jump hosts and the options of ssh, among private hosts."""

import fcntl
import signal

import pytest

from harness import eventually, poll
from messages import cause, said, sorted_lines
from places import Launcher

HEALTHY = "init", "exchange", "finalize"
FIREWALL = (
    "add table inet f; add chain inet f in { type filter hook input priority 0; };"
    "add rule inet f in ct state established accept; add rule inet f in iif lo accept;"
    "add rule inet f in tcp dport != { 22, 20000-20003 } drop"
)


@pytest.fixture
def remote(hosts, upmi):
    return Launcher(hosts, upmi, "start")


def add_dead_end(hosts, host, address):
    """A network that leads nowhere, with the default route and the host's name."""
    commands = (
        f"ip link add wan0 type veth peer name wan1; ip address add {address}/24 dev wan0;"
        "ip link set wan0 up; ip link set wan1 up; ip route add default dev wan0;"
        f"sed 's/.* {host}$/{address} {host}/' /etc/hosts >{host}; mount --bind {host} /etc/hosts"
    )
    hosts.control("hostctl", "exec", host, "sh", "-ec", commands)


@pytest.mark.parametrize("alike", [False, True], ids=["own-networks", "as-docker"])
def test_hosts_with_several_networks_need_no_option(remote, hosts, probe, alike):
    for number in range(3):
        add_dead_end(hosts, f"node{number}", "172.17.0.1" if alike else f"10.{number}.0.1")
    options = "--fanout=1", "--port-range=20000-20000", "--hosts=node1,node2"
    result = remote.run(*options, probe, *HEALTHY)
    assert (result.status, result.stderr) == (0, "")


@pytest.mark.parametrize(
    "options, env",
    [
        (["--port-range=20000-20003"], {"MPIEXEC_PORT_RANGE": "40000:40100"}),
        ([], {"MPIEXEC_PORT_RANGE": "20000:20003"}),
        ([], {"MPIR_CVAR_CH3_PORT_RANGE": "20000:20003"}),
    ],
)
def test_every_port_is_within_the_range(remote, hosts, need, probe_pmix, options, env):
    need("nft")
    for host in ("node0", "node1"):
        hosts.control("hostctl", "exec", host, "nft", FIREWALL)
    steps = "init", "barrier", "up", "hold"
    job = remote.spawn(*options, "--fanout=1", "--hosts=node1,node2", probe_pmix, *steps, env=env)
    job.await_ranks(2)
    listening = hosts.control("hostctl", "exec", "node1", "ss", "-Hltn", "sport != 22")
    ports = [int(line.split()[3].rpartition(":")[2]) for line in listening.splitlines()]
    assert len(ports) == 2 and all(20000 <= port <= 20003 for port in ports)


def test_a_full_range_is_named_and_a_freed_port_is_used_again(remote, probe):
    argv = "--port-range=20000-20000", "--hosts=node1", probe
    first = remote.spawn(*argv, "up", "await=go")
    first.await_ranks(1)
    second = remote.spawn(*argv)
    assert second.process.wait(60) == 1
    assert "no port from 20000 to 20000 is free" in second.stderr
    (remote.place.folder / "go").touch()
    assert first.wait().status == 0
    assert remote.run(*argv).status == 0


@pytest.mark.parametrize("setting", ["--port-range=9-1", "--interface=10.0.0.0/33"])
def test_a_malformed_network_option_is_refused(start, setting):
    result = start.run(setting, "true")
    assert result.status == 2
    assert setting.split("=")[0] in cause(result)


def test_the_interface_steers_the_libraries_unless_the_user_has(remote):
    show = "sh", "-c", "echo $OMPI_MCA_btl_tcp_if_include $FI_TCP_IFACE $UCX_NET_DEVICES"
    argv = "--interface=192.0.2.0/24", "--hosts=node1", *show
    assert remote.run(*argv).stdout == "192.0.2.0/24 eth0 eth0\n"
    chosen = {"OMPI_MCA_btl_tcp_if_exclude": "lo", "UCX_NET_DEVICES": "all"}
    assert remote.run(*argv, env=chosen).stdout == "eth0 all\n"


@pytest.mark.parametrize("mpi", ["mpich", "openmpi"])
def test_mpi_avoids_a_dead_end_with_the_interface(remote, hosts, compile_mpi, mpi):
    for number in (1, 2):
        add_dead_end(hosts, f"node{number}", f"10.0.0.{number}")
    argv = "--interface=eth0", "--hosts=node1,node2", compile_mpi(mpi, "mpi_across_hosts.c")
    result = remote.run(*argv)
    assert (result.status, result.stdout) == (0, "size=2 sum=1 hosts=2\n")


def test_a_jump_host_with_stock_limits_lets_all_through(cluster, upmi):
    hosts = cluster("with-hosts", 26)
    options = "--ssh=ssh -J node1", "--hosts=node[2-25]"
    result = hosts.run(upmi, "start", *options, "hostname", timeout=200)
    assert (result.status, result.stderr, len(set(sorted_lines(result)))) == (0, "", 24)


def test_a_host_that_the_jump_host_cannot_reach_is_named(remote):
    result = remote.run("--connect-timeout=60m", "--ssh=ssh -J node1", "--hosts=nowhere", "true")
    assert result.status == 1
    assert "nowhere" in cause(result)


@pytest.mark.parametrize(
    "options, env",
    [
        (["--mca", "plm_rsh_args", "-p 2"], {}),
        (["--mca", "plm_rsh_agent", "absent : ssh -p 2"], {}),
        (["--mca", "plm_rsh_agent", "absent:ssh", "--mca", "plm_rsh_args", "-p 2"], {}),
        (["--prtemca", "plm_ssh_args", "-p 2"], {}),
        (["-bootstrap", "ssh", "-bootstrap-exec-args", "-p 2"], {}),
        (["-launcher-exec", "ssh -p 2"], {}),
        ([], {"OMPI_MCA_plm_rsh_args": "-p 2"}),
        ([], {"HYDRA_LAUNCHER_EXTRA_ARGS": "-p 2"}),
    ],
)
def test_other_launchers_spellings_reach_ssh(remote, options, env):
    result = remote.run(*options, "-H", "node1", "true", env=env)
    assert "port 2: Connection refused" in result.stderr


def test_a_command_that_a_variable_chose_is_traced_to_it(remote):
    result = remote.run("-H", "node1", "true", env={"OMPI_MCA_plm_rsh_agent": "false"})
    assert "OMPI_MCA_plm_rsh_agent chose this command" in cause(result)


def test_what_slurm_sets_for_hydras_srun_does_not(remote):
    env = {"HYDRA_BOOTSTRAP": "slurm", "HYDRA_LAUNCHER_EXTRA_ARGS": "--external-launcher"}
    assert remote.run("-H", "node1", "true", env=env).status == 0


@pytest.mark.parametrize("jump", ["", "-J node2"], ids=["direct", "jump"])
def test_a_failed_job_spares_a_shared_ssh_connection(remote, hosts, open_folder, jump):
    ssh = f"ssh {jump} -oControlMaster=auto -oControlPath={open_folder}/c -oControlPersist=60"
    job = remote.spawn(f"--ssh={ssh}", "-H", "node1", "sh", "-c", "exit 3")
    assert job.process.wait(60) == 3
    only_shared = "-oProxyCommand=false", f"-oControlPath={open_folder}/c"
    assert hosts.control("ssh", "-n", *only_shared, "node1", "hostname") == "node1\n"


def test_soft_limits_reach_remote_ranks(hosts, upmi):
    limits = "--stack=unlimited:", "--nofile=777:", "--core=4096000:"
    show = "bash", "-c", "echo $(ulimit -s) $(ulimit -n) $(ulimit -c)"
    result = hosts.run("prlimit", *limits, upmi, "start", "-H", "node1", *show)
    assert (result.stdout, result.stderr) == ("unlimited 777 4000\n", "")


def test_a_limit_that_cannot_be_had_is_said_once(hosts, upmi, script):
    limited = script("upmi", f'ulimit -s 4096; exec {upmi} "$@"')
    argv = upmi, "start", f"--remote-upmi={limited}", "-H", "node1,node2", "true"
    result = hosts.run("prlimit", "--stack=unlimited:", *argv)
    (notice,) = said(result)
    assert result.status == 0 and "ulimit -s 4096 and not unlimited" in notice


@pytest.mark.sanitized
@pytest.mark.parametrize("way", ["start", "broker"])
def test_a_broker_that_is_held_up_is_not_silent(start, upmi, tmp_path, way):
    """Opening a file on which another process has a lease waits, as on a slow file system."""
    program = tmp_path / "program"
    program.write_text("#!/bin/sh\n")
    program.chmod(0o755)
    brokers = {"start": ["--launcher=local", "-H", "a,b", "--pmi=none"],
               "broker": ["-n", 2, upmi, "broker"]}[way]
    before = signal.signal(signal.SIGIO, signal.SIG_IGN)
    with program.open() as held:
        fcntl.fcntl(held, fcntl.F_SETLEASE, fcntl.F_WRLCK)
        job = start.spawn(*brokers, "--host-timeout=1s", program)
        eventually(lambda: fcntl.fcntl(held, fcntl.F_GETLEASE) != fcntl.F_WRLCK, "upmi to open it")
        assert not poll(lambda: job.stderr, 2.5)
    signal.signal(signal.SIGIO, before)
    assert job.wait().status == 0


@pytest.mark.alone
def test_hosts_that_are_busy_with_a_large_store_are_not_silent(start, upmi):
    options = "--launcher=local", "-H", "a,b", "--host-timeout=1s", "-n", 8
    result = start.run(*options, upmi, "pmi", "exchange", "--size=16000000", timeout=200)
    assert (result.status, result.stderr) == (0, "")


@pytest.mark.parametrize(
    "login, advice",
    [
        ('exec ssh -tt "$@"', "no ssh -t"),
        ('exec ssh -n "$@"', "no ssh -n"),
        ('ssh "$@" | grep -v Warning', "and 1 more host; check that the login works"),
        ('sleep 600 | ssh "$@"', "passes its input on"),
    ],
)
def test_a_login_that_spoils_the_streams_gets_advice(remote, script, login, advice):
    options = f"--ssh={script('login', login)}", "--connect-timeout=8s", "--hosts=node1,node2"
    result = remote.run(*options, "true")
    assert result.status == 1
    assert advice in result.stderr
