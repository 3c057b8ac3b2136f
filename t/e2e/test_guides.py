"""Follows the README and the guides in docs/ as an ordinary user, with an installed upmi.

t/support/pages.py has the rules for their transcripts. test_recipes.py runs the recipes.
"""

import os
from pathlib import Path
import re
import shutil
import subprocess
import tempfile

import pytest

import pages
import peers

README = pages.read("README.md")
TUTORIAL = pages.read("docs/tutorial.md")
TROUBLES = pages.read("docs/troubleshooting.md")
GUIDES = [f"docs/{name}.md" for name in ("tutorial", "troubleshooting", "debugging", "recipes")]
USER = 1_000_000 + os.getpid()

# The README's blocks that are not run here, each with the file that runs it and words of that file.
RUN_ELSEWHERE = {
    "Install": ("t/e2e/test_install.py", 'pages.read("README.md")["Install"]'),
    "Test": ("t/platforms/debian13", "./dev demo"),
}
COMMANDS = re.findall(r"^\| `((?:upmi|srun)[^`(]* [^`]*)` \|", pages.text("README.md"), re.M)

# What the reader of an entry in troubleshooting.md has done before, and what root has done.
CIRCUMSTANCES = {
    "cannot bind": "export HWLOC_SYNTHETIC='pack:1 core:2 pu:1'",
    "lower OMP_NUM_THREADS": "export HWLOC_SYNTHETIC='pack:1 core:2 pu:1'",
    "upmi finds no GPU that it may use": "export HWLOC_SYNTHETIC='pack:1 core:2 pu:1'",
    "tracing is forbidden": 'upmi() { ./deny ptrace upmi "$@"; }',
}
FIREWALL = """
add table inet wall
add chain inet wall input { type filter hook input priority 0; }
add rule inet wall input iifname eth0 tcp flags == syn tcp dport != { 22, 50000-50099 } drop
"""
SABOTAGE = {
    "check that the login works": (["cut", "node2"], ["restore", "node2"]),
    "check the firewall": (
        ["exec", "node1", "nft", FIREWALL],
        ["exec", "node1", "nft", "delete table inet wall"],
    ),
}
LOST_HOST = "lost contact between"


@pytest.fixture(scope="module")
def prefix(build_dir):
    """The build under test, installed where any user may read it."""
    with tempfile.TemporaryDirectory(dir="/tmp") as root:
        os.chmod(root, 0o755)
        argv = "meson", "install", "-C", build_dir, "--no-rebuild", "--quiet", "--destdir", root
        subprocess.run(argv, check=True)
        yield next(Path(root).rglob("bin/upmi")).parents[1]


@pytest.fixture
def new_reader(hosts, prefix, open_folder):
    """new_reader() is a shell on node1, of a user without root who may log in to every host."""
    home = open_folder / "home"
    home.mkdir()
    os.chown(home, USER, USER)
    passwd = open_folder / "passwd"
    passwd.write_text(Path("/etc/passwd").read_text() + f"ann:*:{USER}:{USER}::{home}:/bin/bash\n")
    for host in hosts.env["WITH_HOSTS"].split(","):
        hosts.control("hostctl", "exec", host, "mount", "--bind", passwd, "/etc/passwd")
    hosts.control("chown", USER, f"{hosts.env['WITH_HOSTS_DIR']}/user_key")
    variables = {
        "HOME": home,
        "PATH": f"{prefix}/bin:/usr/bin",
        "PKG_CONFIG_PATH": next(prefix.rglob("upmi.pc")).parent,
        "PYTHONPATH": next(prefix.rglob("upmi/__init__.py")).parents[1],
        "TMPDIR": hosts.env["TMPDIR"],
    }
    become = "setpriv", f"--reuid={USER}", f"--regid={USER}", "--clear-groups"
    login = "env", "-i", f"--chdir={home}", *(f"{k}={v}" for k, v in variables.items())

    def start():
        scratch = Path(tempfile.mkdtemp(dir=open_folder))
        scratch.chmod(0o777)
        return pages.Reader(hosts, scratch, "hostctl", "exec", "node1", *become, *login)

    start.home = home
    return start


def test_the_readme(new_reader, need, prefix):
    need("openmpi", "libdw", "hwloc", "pmix")
    reader = new_reader()
    reader.prepare(f"cp -r {prefix}/share/doc/upmi/examples .")
    for section in README.values():
        reader.follow(section)
    reader.prepare("cp pi app; export CUDA_VISIBLE_DEVICES=0,1")
    # The tutorial runs upmi where, which needs a job, and the next test runs srun.
    launches = [line for line in COMMANDS if not line.startswith(("srun", "upmi where"))]
    assert launches
    for line in launches:
        status, printed = reader.type(line)
        ranks = re.search(r"-np? (\d+)", line)[1]
        assert status == 0 and f"{ranks} ranks make pi" in printed[-1], (line, printed)
    reader.leave()


def test_the_readme_under_slurm(slurm, prefix, compile_mpi, source_dir, tmp_path):
    shutil.copy(compile_mpi("mpich", source_dir / "examples/pi.c"), tmp_path / "app")
    script = "\n".join(line for line in COMMANDS if line.startswith("srun"))
    result = slurm.run("bash", "-ec", script, env={"PATH": f"{prefix}/bin:{slurm.env['PATH']}"})
    assert result.status == 0
    assert "4 ranks make pi" in result.stdout and "exchange" in result.stdout


def test_the_tutorial(new_reader, need):
    need("openmpi", "libdw", "pmix", "pkg-config")
    reader = new_reader()
    for section in TUTORIAL.values():
        reader.follow(section)
    reader.leave()


def test_debugging(new_reader, need, compile_mpi, source_dir):
    need("libdw", "pmix")
    peers.need_core_files()
    for name in "deadlock", "crash":
        program = compile_mpi("openmpi", source_dir / f"examples/{name}.c", "-g", "-O0")
        shutil.copy(program, new_reader.home)
    reader = new_reader()
    for section in pages.read("docs/debugging.md").values():
        reader.follow(section)
    reader.leave()


def lose_a_host(hosts, reader, section, home):
    """Cuts node2 off as soon as both ranks run."""
    (home / "long-job").write_text("#!/bin/sh\ntouch up.$UPMI_RANK; exec sleep 600\n")
    (home / "long-job").chmod(0o755)
    cut = "until [ -e up.0 ] && [ -e up.1 ]; do sleep 0.05; done; hostctl cut node2"
    hosts.spawn("sh", "-c", cut, cwd=home)
    reader.follow(section)
    hosts.control("hostctl", "restore", "node2")


def test_troubleshooting(new_reader, hosts, need, compile_c, compile_mpi, source_dir):
    need("nft", "hydra", "mpi4py", "libdw", "hwloc", "pmix")
    pi = source_dir / "examples/pi.c"
    files = {
        "pi.c": pi,
        "pi": compile_mpi("openmpi", pi),
        "pi-mpich": compile_mpi("mpich", pi),
        "crash": compile_mpi("mpich", source_dir / "examples/crash.c"),
        "deny": compile_c("deny.c"),
    }
    for name, path in files.items():
        shutil.copy(path, new_reader.home / name)
    wrong = []
    for title, section in TROUBLES.items():
        if not section.text("console"):
            continue
        damage, repair = SABOTAGE.get(title, ([], []))
        if damage:
            hosts.control("hostctl", *damage)
        reader = new_reader()
        reader.prepare(CIRCUMSTANCES.get(title, ":"))
        try:
            if title == LOST_HOST:
                lose_a_host(hosts, reader, section, new_reader.home)
            else:
                reader.follow(section)
        except AssertionError as error:
            wrong.append(f"{title}: {error}")
        if repair:
            hosts.control("hostctl", *repair)
        reader.leave(may_leave=True)  # such as the login on a host that was cut off
    assert not wrong, "\n\n".join(wrong)


def test_the_headings_of_troubleshooting_are_words_of_their_messages():
    for title, section in TROUBLES.items():
        if section.blocks and title != "Every rank says that it is rank 0":
            assert title in section.text("console") + section.text("text")


def test_messages_without_a_command_are_in_the_source(source_dir):
    """These need another build, a busy host or PyTorch, so only their headings are checked."""
    patterns = "server/**/*.cpp", "plugins/**/*.?pp", "libupmi/python/**/*.py"
    files = [path for pattern in patterns for path in source_dir.glob(pattern)]
    source = re.sub(r'"\s+"', "", "".join(path.read_text() for path in files))
    for title, section in TROUBLES.items():
        assert not section.text("text") or title in source


@pytest.mark.parametrize("page", ["README.md", "docs/tutorial.md"])
def test_no_block_goes_unchecked(page, source_dir):
    examples = "".join(path.read_text() for path in source_dir.glob("examples/*.c"))
    for title, section in pages.read(page).items():
        for block in section.blocks:
            if title in RUN_ELSEWHERE:
                file, words = RUN_ELSEWHERE[title]
                assert words in pages.text(file)
            elif block.language != "console" and not block.file:
                assert block.text in examples, f"{title}: not an excerpt of an example"


@pytest.mark.parametrize("page", ["README.md", *GUIDES])
def test_links_lead_somewhere(page, source_dir):
    for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", pages.text(page)):
        target = (source_dir / page).parent / file if file else source_dir / page
        assert target.exists()
        if anchor:
            titles = pages.read(target)
            assert anchor in [re.sub(r"[^\w -]", "", t).replace(" ", "-").lower() for t in titles]
    for name, number in re.findall(r"`((?:lib)?upmi[\w-]*)\((\d)\)`", pages.text(page)):
        assert (source_dir / f"man/{name}.{number}").exists()
