"""Host lists, host files and Slurm allocations, as the placement shows them."""

import pytest

from messages import sorted_lines


def homes(result):
    assert (result.status, result.stderr) == (0, "")
    return " ".join(line.split()[1] for line in result.stdout.splitlines())


@pytest.mark.parametrize(
    "options, expected",
    [
        ("-H a,b:2,n[09-10]", "a b b n09 n10"),
        ("-host a -hosts b -n 5", "a a a b b"),
        ("--hosts a:1,b:2 -n 5", "a b b a b"),
        ("--hosts a:1,b:3 --map-by node", "a b b b"),
        ("--hosts a:9,b -ppn 2", "a a b b"),
        ("--hosts a,b --map-by node -n 3", "a b a"),
        ("--hosts a:2,b:2 -n 1 leader :", "a a b b"),
    ],
)
def test_the_placement_follows_the_list(start, options, expected):
    assert homes(start.run("--dry-run", *options.split(), "app")) == expected


@pytest.mark.parametrize("option", ["-f", "-hostfile", "--hostfile", "-machinefile"])
def test_a_host_file_saved_on_windows(start, tmp_path, option):
    (tmp_path / "nodes").write_bytes(b"\xef\xbb\xbfa:2\r\n\r\n# spare\r\nb\tslots=1\r\na")
    assert homes(start.run("--dry-run", option, "nodes", "app")) == "a a a b"


@pytest.mark.parametrize(
    "path, fault",
    [
        ("nodes", 'nodes:3: host "-x" starts with "-"'),
        ("absent", '"absent": No such file'),
        (".", "Is a directory"),
        ("/dev/null", "names no host"),
        ("/dev/zero", "limit of 32 MiB"),
    ],
)
def test_a_bad_host_file_is_a_usage_error(start, tmp_path, path, fault):
    (tmp_path / "nodes").write_text("a\n\n-x\n")
    result = start.run("--dry-run", "-f", path, "app")
    assert (result.status, result.stdout) == (2, "")
    assert fault in result.stderr


@pytest.mark.parametrize(
    "hosts", ["n[0-4000000000]", "[0-9]" * 30, "a[1-60000],b[1-60000]", "n[1-60000]," * 5000]
)
def test_an_endless_list_is_refused_under_a_memory_cap(run, upmi, hosts):
    result = run("prlimit", f"--data={64 << 20}", upmi, "start", "--dry-run", "-H", hosts, "app")
    assert result.status == 2
    assert "limit" in result.stderr


def test_a_host_file_may_be_a_pipe(run, upmi):
    show = "sh -c 'echo $UPMI_RANK $UPMI_LOCAL_SIZE; ls -l /proc/$$/fd | grep upmi-hosts; true'"
    result = run("bash", "-c", f"{upmi} start --launcher=local -f <(echo a:2; echo b) {show}")
    assert (result.status, sorted_lines(result)) == (0, ["0 2", "1 2", "2 1"])


def test_this_host_alone_needs_no_login(start):
    result = start.run("-H", "localhost:3", "/bin/echo", "hi", env={"PATH": "/absent"})
    assert (result.status, result.stdout) == (0, "hi\n" * 3)


def test_an_allocation_gives_a_rank_for_each_task(slurm, upmi):
    salloc = "salloc", "--quiet", "--nodelist=node[1-3]", "-N3", "--ntasks-per-node=2"
    result = slurm.run(*salloc, upmi, "start", "--dry-run", "app")
    assert homes(result) == "node1 node1 node2 node2 node3 node3"


def test_sallocs_interactive_step_may_spread(slurm, upmi):
    salloc = "salloc", "--quiet", "--nodelist=node[1-2]", "-N2", "-n2"
    shell = "srun", "--interactive", "--preserve-env"
    assert homes(slurm.run(*salloc, *shell, upmi, "start", "--dry-run", "app")) == "node1 node2"


def test_launcher_local_starts_no_step(slurm, upmi, tmp_path):
    show = "sh -c 'echo $UPMI_RANK ${SLURM_STEP_ID-no step}'"
    line = f"--wrap={upmi} start --launcher=local -n 2 {show}"
    assert slurm.run("sbatch", "--wait", "-N1", "-n2", "--output=log", line).status == 0
    assert sorted((tmp_path / "log").read_text().splitlines()) == ["0 no step", "1 no step"]


def test_a_logins_variable_crosses_ssh_only_when_exported(hosts, upmi):
    show = "sh", "-c", "echo ${DISPLAY-unset} ${KRB5CCNAME-unset}"
    login = {"DISPLAY": ":7", "KRB5CCNAME": "cache"}
    result = hosts.run(upmi, "start", "-H", "node1", "-x", "DISPLAY", *show, env=login)
    assert result.stdout == ":7 unset\n"
