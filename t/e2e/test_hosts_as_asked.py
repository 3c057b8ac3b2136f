"""Ranks run on the hosts that the launcher for which a host file was written would choose."""

import random

import pytest

from messages import cause, homes, replies, said, sorted_lines
import peers
from places import Launcher
from test_spellings_maps import open_mpi_map

LOCAL_PLACE = "sh", "-c", "echo $(hostname):$UPMI_LOCAL_RANK/$UPMI_LOCAL_SIZE"
SLOTS = "a slots=2\nb slots=3\nc slots=2\n"


@pytest.fixture
def place(start, tmp_path):
    """place(text, options): a dry run, with that text in the file "hosts"."""

    def preview(text, options, program="app", **env):
        (tmp_path / "hosts").write_text(text)
        return start.run("--dry-run", *options.split(), program, env=env)

    return preview


@pytest.fixture
def remote(hosts, upmi):
    return Launcher(hosts, upmi, "start")


@pytest.mark.parametrize(
    "text, options, expected",
    [
        (SLOTS, "-hostfile hosts -host c:2,A", "c c a"),
        (SLOTS, "-hostfile hosts -host b,new", "b new"),
        (SLOTS, "-hostfile hosts -host +n1", "b b b"),
        (SLOTS, "-hostfile hosts -host +n2:1 x : -host +n0", "c a a"),
        ("a.example user=me\nb\n", "-f hosts -host a", "me@a.example"),
        ("a\nb\na\nb\n", "-f hosts -n 6", "a b a b a b"),
        ("a:2\nb\na\n", "-f hosts -n 6", "a a b a a a"),
        ("a\nb\na\nb\n", "-f hosts --map-by slot", "a a b b"),
        ("a\nb slots=1\na\n", "-f hosts", "a a b"),
        ("a\nb\na\nb\n", "-f hosts --torch", "a a b b"),
        ("a\nb\na\nb\n", "-f hosts -ppn 1", "a b"),
        ("a slots=0\nb slots=2\n", "-f hosts -n 3", "b b b"),
        ("a slots=0\nb\nc\n", "-f hosts -ppn 2", "b b c c"),
        ("a slots=0\nb\nc\n", "-f hosts --map-by seq", "b c"),
        ("a slots=0\nb\n", "-f hosts -host +n1", "b"),
        ("\ufeffA\tSLOTS=2\r\n\r\na\r\n", "-f hosts", "A A A"),
        ("\ufeffRANK 0=B\tSLOT=0\r\n\r\nRank 1=+N0 slot=0\r\n", "-H a,b -rf hosts", "b a"),
    ],
)
def test_a_host_file_places_ranks(place, text, options, expected):
    assert homes(place(text, options)) == expected


def test_a_program_of_open_mpi_keeps_the_ranks_of_a_host_together(place, compile_mpi):
    for mpi, expected in ("openmpi", "a a b b"), ("mpich", "a b a b"):
        assert homes(place("a\nb\na\nb\n", "-f hosts", compile_mpi(mpi, "mpi_steps.c"))) == expected


@pytest.mark.parametrize(
    "text, expected",
    [
        ("b\na\n", "b b a a a"),
        ("a slots=1\nb\nstranger\n", "a b b stranger"),
        ("+n1\n+n0 slots=1\n", "b b a"),
        ("a\na\nb\n", "a a b"),
    ],
)
def test_bare_names_get_the_schedulers_slots(place, tmp_path, text, expected):
    (tmp_path / "nodes").write_text("a\na\na\nb\nb\nc\n")
    assert homes(place(text, "-f hosts", PBS_NODEFILE="nodes")) == expected


def test_bare_names_get_slurms_slots(slurm, upmi, tmp_path):
    (tmp_path / "hosts").write_text("NODE2\n")
    salloc = "salloc", "--quiet", "--nodelist=node[1-2]", "-N2", "--ntasks-per-node=2"
    result = slurm.run(*salloc, upmi, "start", "-f", "hosts", "printenv", "SLURMD_NODENAME")
    assert result.stdout == "node2\nnode2\n"


@pytest.mark.parametrize(
    "text, options, words",
    [
        ("a slots=0\n", "-f hosts", "every host has 0 slots"),
        ("a\n\n+n1\n", "-f hosts", "hosts:3: +n1 stands for a host of an allocation"),
        ("a\n", "-f hosts -host +n1", "-host: +n1 counts from 0 among 1 host"),
        ("a\nb port=x\n", "-f hosts", "hosts:2: port must be"),
        ("rank 0=a\n\nrank 1=c\n", "-H a,b -rf hosts", 'hosts:3: host "c" is not among'),
        ("rank 0=a\n", "-H a:0,b -rf hosts", 'hosts:1: host "a" has 0 slots'),
        ("\nrank 0=a slot=9999\n", "-rf hosts", "hosts:2: cannot bind to number 9999"),
        ("true\n-c 9999 true\n", "--app hosts --", "hosts:2: cannot bind 1 rank"),
        ("true\n-wdir absent true\n", "--app hosts --", "hosts:2: cannot enter"),
        ("x\n-host a:x y\n", "--app hosts --", "hosts:2: -host: slots must be"),
        ("x\n-f absent y\n", "--app hosts --", 'hosts:2: cannot read "absent"'),
        ("x\n--mca orte_xml_output 1 y\n", "--app hosts --", "hosts:2: orte_xml_output is"),
        ("# many\n-NP 2 app\n", "--app hosts --", 'hosts:2: unknown option "-NP"; did you'),
    ],
)
def test_an_error_names_the_file_and_the_line(start, tmp_path, text, options, words):
    (tmp_path / "hosts").write_text(text)
    program = [] if "--app" in options else ["touch", "started"]
    result = start.run("--launcher=local", *options.split(), *program)
    assert result.status == 2 and words in cause(result)
    assert not (tmp_path / "started").exists()


def test_a_program_that_is_missing_has_its_line_named(start, tmp_path):
    (tmp_path / "programs").write_text("true\n./absent\n")
    result = start.run("--app", "programs")
    assert result.status == 127 and 'programs:2: cannot run "./absent"' in cause(result)


@pytest.mark.parametrize("text", ["echo a :\necho b\n", "echo a\n: echo b\n"])
def test_a_file_of_programs_may_have_a_colon_between_its_lines(start, tmp_path, text):
    (tmp_path / "programs").write_text(text)
    assert sorted_lines(start.run("-configfile", "programs")) == ["a", "b"]


def test_programs_keep_hosts_apart_that_differ_in_their_ports(place):
    options = "-f hosts -n 1 -host localhost x : -n 1 -host 127.0.0.1"
    result = place("localhost port=2201\n127.0.0.1 port=2202\n", options)
    assert homes(result) == "localhost 127.0.0.1"


def test_a_long_file_in_turns_still_has_a_mapping(start, probe, tmp_path):
    (tmp_path / "hosts").write_text("a\nb\n" * 128)
    ask = "0:ask=cmd=get kvsname=@ key=PMI_process_mapping"
    result = start.run("--launcher=local", "-f", "hosts", probe, "init", ask, "finalize")
    assert replies(result, 0)[0]["value"] == "(vector,(0,2,1))"


def test_a_host_with_no_slots_gets_no_login(remote):
    result = remote.run("-host", "nowhere:0,node1:2", "sh", "-c", "hostname")
    assert (result.stdout, said(result)) == ("node1\nnode1\n", [])


def test_a_port_leads_to_another_sshd(hosts, upmi, tmp_path):
    (tmp_path / "hosts").write_text("localhost port=2222\n")
    sshd = f"/usr/sbin/sshd -f $WITH_HOSTS_DIR/sshd_config -p 2222 -o PidFile={tmp_path}/pid"
    start = f"{upmi} start -f hosts"
    jobs = f"{start} printenv SSH_CLIENT; {start} -host localhost printenv SSH_CLIENT"
    listens = "until [ -s pid ]; do sleep 0.02; done"
    result = hosts.run("sh", "-c", f"{sshd} && {listens}; {jobs}; kill $(cat pid)")
    assert [line.split()[-1] for line in result.stdout.splitlines()] == ["2222", "2222"]


@pytest.mark.parametrize("names", ["localhost,node0", "192.0.2.10,NODE0", "127.0.1.1,root@node0"])
def test_this_machine_is_one_host_and_needs_no_login(remote, script, tmp_path, names):
    ssh = script("login", 'echo "$1" >>asked; exec ssh "$@"')
    result = remote.run("--ssh", ssh, "-host", f"{names},node1", *LOCAL_PLACE)
    assert sorted_lines(result) == ["node0:0/2", "node0:1/2", "node1:0/1"]
    assert (tmp_path / "asked").read_text() == "node1\n"


def test_nolocal_knows_this_machine_by_its_address(remote):
    assert remote.run("-nolocal", "-host", "192.0.2.10,node1", "hostname").stdout == "node1\n"


def test_names_that_lead_to_another_machine_are_one_host_too(remote, compile_mpi):
    names = "-host", "node1,node2,192.0.2.11"
    assert sorted_lines(remote.run(*names, *LOCAL_PLACE)) == ["node1:0/2", "node1:1/2", "node2:0/1"]
    assert remote.run(*names, compile_mpi("openmpi", "mpi_across_hosts.c")).status == 0


def test_a_schedulers_values_for_this_host_stay_here(hosts, upmi, script, tmp_path):
    (tmp_path / "nodes").write_text("node0\nnode1\nnode2\n")
    login = script(
        "login",
        '[[ $1 == node1 ]] && own="export CUDA_VISIBLE_DEVICES=2,3" || own="unset TMPDIR"\n'
        'exec ssh "$1" "$own; $2"',
    )
    show = "sh -c 'echo $(hostname) ${CUDA_VISIBLE_DEVICES-all} ${TMPDIR##*/}'"
    job = {"PBS_JOBID": "7", "PBS_NODEFILE": "nodes", "CUDA_VISIBLE_DEVICES": "0,1"}

    def run_script(prelude="", tmpdir="/absent/7"):
        line = f"{prelude} {upmi} start --ssh {login} {show}; exit"
        return sorted_lines(hosts.run("sh", "-c", line, env=job | {"TMPDIR": tmpdir}))

    assert run_script() == ["node0 0,1 7", "node1 2,3 tmp", "node2 all"]
    assert run_script(tmpdir=tmp_path)[2] == f"node2 all {tmp_path.name}"
    chosen = run_script("export CUDA_VISIBLE_DEVICES=1 TMPDIR=/mine;")
    assert chosen == [f"node{n} 1 mine" for n in range(3)]


@pytest.mark.parametrize("options, shown", [([], "."), (["-genvall"], "1.2"), (["-x", "B"], ".2")])
def test_hydra_env_keeps_variables_back(remote, options, shown):
    env = {"HYDRA_ENV": "none", "A": "1", "B": "2"}
    result = remote.run("-H", "node1", *options, "sh", "-c", "echo $A.$B", env=env)
    assert result.stdout == f"{shown}\n"


# The generated jobs keep clear of the differences that docs/recipes.md lists.


def job_for_hydra(dice):
    names = dice.choices("abcd", k=dice.randint(1, 6))
    lines = [f"{name}:{dice.randint(1, 3)}" if dice.random() < 0.5 else name for name in names]
    slots = sum(int(line[2:] or 1) for line in lines)
    is_bare = slots == len(set(names))
    options = dice.choice([["-f", "hosts"], ["-machinefile", "hosts"], ["-hosts", ",".join(lines)]])
    if len(set(names)) == len(names) and dice.random() < 0.4:
        options += ["-ppn", dice.randint(1, 3)]
    if dice.random() < 0.8:
        options += ["-n", dice.randint(1, slots if is_bare else 2 * slots)]
    return lines, options


def job_for_open_mpi(dice):
    names = dice.sample("abcd", dice.randint(2, 4))
    if dice.random() < 0.3:
        lines = dice.sample(names * 2, 2 * len(names))
        slots = dict.fromkeys(names, 2)
    else:
        slots = {name: dice.randint(0 if name != names[-1] else 1, 3) for name in names}
        lines = [f"{name} {dice.choice(['slots', 'cpu'])}={count}" for name, count in slots.items()]
    options = ["-hostfile", "hosts"]
    if dice.random() < 0.3:
        slots = {name: dice.randint(1, 2) for name in dice.sample(names, 2)}
        options += ["-host", ",".join(f"{name}:{count}" for name, count in slots.items())]
    options += dice.choice([[], [], ["--map-by", "slot"], ["--map-by", "node"]])
    total = sum(slots.values())
    if all(slots.values()) and dice.random() < 0.3:
        return lines, options + ["--oversubscribe", "-n", dice.randint(total + 1, 3 * total)]
    return lines, options + ["-n", dice.randint(1, total)]


@pytest.mark.parametrize("seed", range(4))
def test_generated_jobs_are_placed_as_by_hydra(start, run, need, script, tmp_path, seed):
    need("hydra")
    login = script("login", 'while [[ $1 == -* ]]; do shift; done; NODE=$1 exec sh -c "${*:2}"')
    hydra = "mpiexec.hydra", "-genvnone", "-localhost", "127.0.0.1", "-launcher", "ssh"
    show = "/bin/sh", "-c", "echo $PMI_RANK $NODE"
    dice = random.Random(seed)
    for _ in range(15):
        lines, options = job_for_hydra(dice)
        (tmp_path / "hosts").write_text("\n".join(lines) + "\n")
        theirs = run(*hydra, "-launcher-exec", login, *options, *show)
        ours = enumerate(homes(start.run("--dry-run", *options, "true")).split())
        assert sorted(f"{rank} {host}" for rank, host in ours) == sorted_lines(theirs), lines


@pytest.mark.parametrize("seed", range(4))
def test_generated_jobs_are_placed_as_by_mpirun(start, run, compile_mpi, tmp_path, seed):
    program = compile_mpi("openmpi", "mpi_steps.c")
    mpirun = peers.mpirun_of(4), "--do-not-launch", "--do-not-resolve", "--display-map"
    dice = random.Random(seed)
    for _ in range(15):
        lines, options = job_for_open_mpi(dice)
        (tmp_path / "hosts").write_text("\n".join(lines) + "\n")
        shown = run(*mpirun, *options, program, env={"HWLOC_SYNTHETIC": "pack:1 core:8 pu:1"})
        theirs = [host for host, _ in open_mpi_map(shown.stdout, str)]
        assert homes(start.run("--dry-run", *options, program)).split() == theirs, lines
