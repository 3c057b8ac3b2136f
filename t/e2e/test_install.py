"""The ways to install without root: pip, a wheel, and ./dev install. t/platforms/conda has more."""

import fcntl
import os
import re
import shlex
import shutil
import subprocess
import sys
import zipfile

import pytest

import pages
import peers

GATHER = ["-c", "import upmi\nwith upmi.Client() as job: print(job.allgather(b'%d' % job.rank))"]
GATHERED = ["[b'0', b'1']"] * 2
MPIRUN = ["mpirun.openmpi", "--oversubscribe", "-n", 2]
OFFLINE = {"PIP_NO_INDEX": "1", "PIP_DISABLE_PIP_VERSION_CHECK": "1", "PIP_NO_CACHE_DIR": "1"}
# As ./dev builds, so that ccache has nearly every file already.
WERROR = f"-Dwerror={str(peers.in_ci()).lower()}"

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800)]


def output(*argv, env={}, **options):
    words = [str(word) for word in argv]
    return subprocess.check_output(words, text=True, env=os.environ | OFFLINE | env, **options)


def lines(result):
    assert result.status == 0
    return sorted(result.stdout.splitlines())


def pip(python, *arguments, **options):
    return output(sys.executable, "-m", "pip", "--python", python, *arguments, **options)


def make_venv(folder):
    output(sys.executable, "-m", "venv", "--without-pip", folder)
    return folder


def copy_of(source_dir, folder):
    ignored = shutil.ignore_patterns(".git", ".*cache", "build*", "__pycache__")
    return shutil.copytree(source_dir, folder, ignore=ignored)


def libuv_in(folder):
    """Puts a shared libuv and its .pc file where the loader does not look, as a user would."""
    system = output("pkg-config", "--variable=libdir", "libuv").strip()
    folder.mkdir()
    for name in ("libuv.so", "libuv.so.1"):
        shutil.copy(f"{system}/{name}", folder)
    with open(f"{system}/pkgconfig/libuv.pc") as package:
        moved = re.sub("(?m)^libdir=.*", f"libdir={folder}", package.read())
    (folder / "libuv.pc").write_text(moved)
    return folder


@pytest.fixture(scope="module")
def wheel(request, source_dir, tmp_path_factory):
    """Built from a git URL, once for all workers. Its source and its build are gone."""
    peers.need("pip", "git", "pmix", "hwloc", "libdw")
    shared = tmp_path_factory.getbasetemp()
    folder = (shared.parent if hasattr(request.config, "workerinput") else shared) / "wheel"
    with open(folder.with_suffix(".lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            copy = copy_of(source_dir, folder / "source")
            git = ["git", "-C", copy, "-c", "user.name=test", "-c", "user.email=test@localhost"]
            for command in (["init"], ["add", "--all"], ["commit", "--message=test"]):
                output(*git, *command)
            output(sys.executable, "-m", "pip", "wheel", "--wheel-dir", folder,
                   f"--config-settings=setup-args={WERROR}", f"git+{copy.as_uri()}",
                   env={"TMPDIR": str(folder), "CCACHE_BASEDIR": str(folder)})
            shutil.rmtree(copy)
    (built,) = folder.glob("*.whl")
    return built


@pytest.fixture(scope="module")
def venv(wheel, tmp_path_factory):
    """A virtual environment that has the wheel, and a space in its path."""
    folder = make_venv(tmp_path_factory.mktemp("pip") / "my env")
    pip(folder / "bin/python", "install", wheel, env={"CC": "false", "CXX": "false"})
    return folder


@pytest.fixture
def without(need, script, tmp_path):
    """without("zmq", ...) is a prefix for a command that must not find those libraries."""
    need("root", "namespaces")
    folder = os.path.realpath(output("pkg-config", "--variable=libdir", "libzmq").strip())
    hide = script("without", f"""set -e
        mkdir -p changes && mount -t tmpfs tmpfs changes && mkdir changes/{{upper,work}}
        mount -t overlay overlay {folder} \\
            -o lowerdir={folder},upperdir=$PWD/changes/upper,workdir=$PWD/changes/work
        for name in $1; do find {folder} -name "lib$name.so*" -delete; done
        exec "${{@:2}}\"""")
    return lambda *names: ["unshare", "--mount", hide, " ".join(names)]


@pytest.mark.parametrize("mpi", ["mpich", "openmpi"])
@pytest.mark.parametrize("command", [["upmi", "start"], ["upmiexec"]], ids=" ".join)
def test_the_wheel_runs_mpi_across_hosts(hosts, venv, compile_mpi, mpi, command):
    program = compile_mpi(mpi, "mpi_across_hosts.c")
    result = hosts.run(venv / "bin" / command[0], *command[1:], "--hosts=node1,node2", "-n", 4,
                       program)
    assert lines(result) == ["size=4 sum=6 hosts=2"]


def test_the_commands_are_native_and_need_only_glibc(venv):
    for program in ("bin/upmi", "bin/upmiexec", "lib/upmi/upmi-broker"):
        needed = re.findall(r"NEEDED.*\[(.*)\]", output("readelf", "-d", venv / program))
        assert needed
        assert all(re.match(r"lib(c|m|dl|pthread|rt)\.so|ld-linux", name) for name in needed)


def test_the_wheel_runs_with_no_library_of_the_build(run, venv, without):
    bare = without("zmq", "uv", "sodium", "bsd", "pmix", "hwloc", "dw", "elf")
    start = [venv / "bin/upmi", "start", "--launcher=local", "--hosts=a,b", "-n", 2]
    assert lines(run(*bare, *start, venv / "bin/python", *GATHER)) == GATHERED


@pytest.mark.parametrize(
    "library, options, message",
    [
        ("pmix", ["--pmi=pmix"], "PMIx needs libpmix.so.2"),
        ("hwloc", ["--bind-to=core"], "install hwloc 2"),
        ("dw", ["--timeout=2s"], "libdw"),
    ],
)
def test_an_absent_optional_library_is_named(run, venv, without, library, options, message):
    result = run(*without(library), venv / "bin/upmi", "start", *options, "-n", 1, "sleep", 60)
    assert result.status != 0
    assert message in result.stderr
    assert "error while loading" not in result.stderr


def test_the_wheel_finds_its_pmix_plugin(run, need, venv):
    need("openmpi")
    assert lines(run(*MPIRUN, venv / "bin/python", *GATHER)) == GATHERED
    assert run(*MPIRUN, venv / "bin/upmi", "pmi", "info").stdout.count("method=pmix") == 2


def test_the_wheel_serves_a_c_programmer(run, need, venv, tmp_path):
    need("cmake", "man")
    examples = venv / "share/doc/upmi/examples"
    flags = output("pkg-config", "--cflags", "--libs", "upmi",
                   env={"PKG_CONFIG_PATH": str(venv / "lib/pkgconfig")})
    output("cc", examples / "ring.c", "-o", tmp_path / "ring", *shlex.split(flags))
    output("cmake", "-S", examples, "-B", tmp_path / "build", f"-DCMAKE_PREFIX_PATH={venv}")
    output("cmake", "--build", tmp_path / "build", "--target", "ring")
    for ring in (tmp_path / "ring", tmp_path / "build/ring"):
        assert len(lines(run(venv / "bin/upmi", "start", "-n", 3, ring))) == 3

    # man looks beside each folder of the PATH.
    path = {"PATH": f"{venv}/bin:/usr/bin:/bin", "MANPATH": ""}
    assert "upmi_barrier" in run("man", "upmi_init", env=path).stdout


def test_the_wheel_has_the_licences_of_the_code_in_it(wheel):
    with zipfile.ZipFile(wheel) as archive:
        licences = {name.rpartition("/")[2]: archive.read(name).decode()
                    for name in archive.namelist() if "/licenses/" in name}
    assert "MIT" in licences["LICENSE"]
    for project in ("zeromq3", "libuv1", "libsodium"):
        assert f"source package {project} " in licences["NOTICES"]
    assert set(re.findall(r"common-licenses/([\w.-]*\w)", licences["NOTICES"])) <= set(licences)


def test_pip_says_that_the_compiler_is_missing(run, source_dir, tmp_path):
    build = sys.executable, "-m", "pip", "wheel", "--wheel-dir", tmp_path, source_dir
    result = run(*build, env=OFFLINE | {"CC": "absent-cc", "CXX": "absent-c++"})
    assert result.status != 0 and "absent-c" in result.stdout + result.stderr


def test_pip_removes_every_file(wheel, tmp_path):
    folder = make_venv(tmp_path / "env")
    before = {path for path in folder.rglob("*") if path.is_file()}
    pip(folder / "bin/python", "install", wheel)
    pip(folder / "bin/python", "uninstall", "--yes", "upmi")
    assert {path for path in folder.rglob("*") if path.is_file()} == before


def test_pip_installs_for_a_user(run, wheel, tmp_path):
    env = {"HOME": str(tmp_path), "PIP_BREAK_SYSTEM_PACKAGES": "1"}
    output(sys.executable, "-m", "pip", "install", "--user", wheel, env=env)
    start = [tmp_path / ".local/bin/upmi", "start", "--launcher=local", "--hosts=a,b", "-n", 2]
    assert lines(run(*start, sys.executable, *GATHER, env=env)) == GATHERED


def test_pips_target_gives_the_module_and_says_what_it_left_out(run, wheel, upmi, tmp_path):
    target = tmp_path / "target"
    output(sys.executable, "-m", "pip", "install", "--target", target, wheel)
    job = ["start", "-n", 2, sys.executable, *GATHER]
    assert lines(run(target / "bin/upmi", *job, env={"PYTHONPATH": target})) == GATHERED
    result = run(target / "bin/upmi", "start", "--launcher=local", "--hosts=a,b", "true")
    assert result.status == 1
    assert "--target" in result.stderr


def test_the_readmes_install_lines_work(run, need, script, source_dir, compile_mpi, tmp_path):
    need("pip", "pmix")
    copy = copy_of(source_dir, tmp_path / "source")
    # As ./dev demo leaves it: configured for another prefix.
    output("meson", "setup", "build", "-Dclient_only=true", "-Dtests=disabled", cwd=copy)
    venv = tmp_path / "env"
    output(sys.executable, "-m", "venv", venv)
    script("env/bin/meson", f'[[ $1 != setup ]] || set -- "$@" {WERROR}\n'
                            f'exec {shutil.which("meson")} "$@"')
    own_libuv = libuv_in(tmp_path / "libuv")
    cache = output("ccache", "--get-config=cache_dir").strip() if peers.present("ccache") else ""
    env = {"HOME": str(tmp_path), "PATH": f"{venv}/bin:/usr/bin:/bin", "UPMI_BUILD_DIR": "",
           "CCACHE_DIR": cache, "CCACHE_BASEDIR": str(copy), "PKG_CONFIG_PATH": str(own_libuv)}
    output("bash", "-ec", pages.read("README.md")["Install"].blocks[0].text, cwd=copy, env=env)
    shutil.rmtree(copy)

    program = compile_mpi("openmpi", "mpi_across_hosts.c")
    for prefix, python in (venv, venv / "bin/python"), (tmp_path / ".local", sys.executable):
        assert f"{own_libuv}/libuv.so.1" in output("ldd", prefix / "bin/upmi")
        start = [prefix / "bin/upmi", "start", "-n", 2]
        assert lines(run(*start, program)) == ["size=2 sum=1 hosts=1"]
        assert lines(run(*start, python, *GATHER, env={"HOME": tmp_path})) == GATHERED
