"""An installed upmi, and every way to build against it. Nothing here sets LD_LIBRARY_PATH."""

import re
import shlex
import shutil
import subprocess
import sys
from types import SimpleNamespace

import pytest

import peers

RUNTIMES = re.compile(r"lib(c|m|dl|pthread|gcc_s|stdc\+\+)\.so|ld-linux")
RING = [f'rank {rank} got "hello from rank {(rank + 2) % 3}"' for rank in range(3)]
MESH = [f"rank {rank} has 2 links; the ranks sum to 3" for rank in range(3)]
GATHER = ["-c", "import upmi\nwith upmi.Client() as job: print(job.allgather(b'%d' % job.rank))"]
GATHERED = ["[b'0', b'1']"] * 2
# As ./dev builds, so that ccache has nearly every file already.
RELEASE = [f"-Dwerror={str(peers.in_ci()).lower()}", "-Dtests=disabled"]
WARNINGS = ["-Wall", "-Wextra", *peers.werror()]

pytestmark = pytest.mark.slow


def output(*argv, **options):
    return subprocess.check_output([str(word) for word in argv], text=True, **options)


def lines(result):
    assert result.status == 0
    return sorted(result.stdout.splitlines())


@pytest.fixture(scope="module")
def installed(build_dir, tmp_path_factory):
    """The build under test, installed somewhere other than its configured prefix."""
    root = tmp_path_factory.mktemp("installed")
    output("meson", "install", "-C", build_dir, "--no-rebuild", "--destdir", root)
    libdir = next(root.rglob("libupmi.a")).parent
    upmi = next(root.rglob("bin/upmi"))
    return SimpleNamespace(prefix=upmi.parents[1], libdir=libdir, upmi=upmi)


@pytest.fixture
def build_with(installed, need, job_env, tmp_path):
    """build_with(compiler, source, package, *options) compiles with pkg-config's flags alone."""
    need("pkg-config")

    def build(compiler, source, package, *options):
        env = job_env | {"PKG_CONFIG_PATH": str(installed.libdir / "pkgconfig")}
        flags = output("pkg-config", "--cflags", "--libs", *options, package, env=env)
        program = tmp_path / source.stem
        output(*compiler.split(), *WARNINGS, source, "-o", program, *shlex.split(flags))
        return program

    return build


def test_the_examples_build_with_pkg_config(run, installed, build_with, source_dir):
    start = [installed.upmi, "start", "-n", 3]
    ring = build_with("cc -std=c99 -pedantic", source_dir / "examples/ring.c", "upmi")
    assert lines(run(*start, ring)) == RING
    mesh = build_with("c++ -std=c++17 -pedantic", source_dir / "examples/mesh.cpp", "upmi")
    assert lines(run(*start, mesh)) == MESH


def test_a_c_program_links_statically(run, installed, build_with, source_dir):
    ring = build_with("cc -static", source_dir / "examples/ring.c", "upmi", "--static")
    assert lines(run(installed.upmi, "start", "-n", 3, ring)) == RING


def test_the_examples_build_with_cmake(run, need, installed, source_dir, tmp_path):
    need("cmake")
    build = tmp_path / "build"
    output("cmake", "-S", source_dir / "examples", "-B", build,
           f"-DCMAKE_PREFIX_PATH={installed.prefix}")
    output("cmake", "--build", build, "--target", "ring", "mesh")
    assert lines(run(installed.upmi, "start", "-n", 3, build / "ring")) == RING
    assert lines(run(installed.upmi, "start", "-n", 3, build / "mesh")) == MESH


def test_cmake_has_a_target_for_the_server(run, need, installed, source_dir, compile_mpi, tmp_path):
    need("cmake")
    output("cmake", "-S", source_dir / "examples", "-B", tmp_path / "build",
           f"-DCMAKE_PREFIX_PATH={installed.prefix}")
    output("cmake", "--build", tmp_path / "build", "--target", "launcher")
    program = compile_mpi("mpich", "mpi_across_hosts.c")
    assert lines(run(tmp_path / "build/launcher", 4, program)) == ["size=4 sum=6 hosts=1"]


def test_the_mesh_spans_nodes(slurm, build_dir):
    mesh = build_dir / "examples" / "mesh"
    assert lines(slurm.run("srun", "--mpi=pmi2", "-N", 2, "-n", 3, mesh)) == MESH


@pytest.mark.parametrize("api", ["pmi", "pmi2"])
def test_the_drop_ins_are_private_but_usable(run, installed, build_with, source_dir, api):
    assert not list(installed.libdir.glob("libpmi*"))
    assert not list(installed.prefix.glob("include/pmi*"))
    program = build_with("cc", source_dir / f"t/e2e/programs/lib{api}_user.c", f"upmi-{api}")
    loaded = re.search(rf"lib{api}.so.0 => (\S+)", output("ldd", program))[1]
    assert (installed.libdir / f"upmi/compat/lib{api}.so.0").samefile(loaded)
    assert len(lines(run(installed.upmi, "start", "-n", 3, program))) == 3


@pytest.mark.parametrize("api", ["pmi", "pmi2"])
@pytest.mark.parametrize("headers", ["include", "include/slurm"])
def test_the_drop_ins_are_a_prefix_too(run, installed, source_dir, tmp_path, api, headers):
    """As a configure script would use --with-pmi=DIR."""
    env = {"PKG_CONFIG_PATH": installed.libdir / "pkgconfig"}
    prefix = run("pkg-config", "--variable=pmi_prefix", f"upmi-{api}", env=env).stdout.strip()
    output("cc", source_dir / f"t/e2e/programs/lib{api}_user.c", "-o", tmp_path / "program",
           f"-I{prefix}/{headers}", f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib", f"-l{api}")
    assert f"{prefix}/lib/lib{api}.so.0" in output("ldd", tmp_path / "program")
    assert len(lines(run(installed.upmi, "start", "-n", 3, tmp_path / "program"))) == 3


def test_meson_installs_the_python_module(run, installed):
    module = next(installed.prefix.rglob("upmi/py.typed")).parent
    start = [installed.upmi, "start", "-n", 2, sys.executable]
    assert lines(run(*start, *GATHER, env={"PYTHONPATH": module.parent})) == GATHERED


def test_the_whole_manual_is_installed(installed, source_dir):
    def files(folder, *patterns):
        return {path.relative_to(folder) for each in patterns for path in folder.glob(each)}

    pages = files(source_dir, "*.md", "docs/*", "examples/*.c", "examples/CMakeLists.txt")
    assert pages - files(installed.prefix / "share/doc/upmi", "**/*") == set()
    man_pages = {path.name for path in installed.prefix.glob("share/man/man?/*")}
    assert {path.name for path in source_dir.glob("man/*.[1-9]")} - man_pages == set()


def test_man_finds_every_function(run, need, installed):
    need("man")
    headers = "".join(each.read_text() for each in installed.prefix.glob("include/upmi/*.h"))
    functions = set(re.findall(r"UPMI_EXPORT [^(\n]*\b(upmi_\w+)\(", headers))
    functions = [name for name in functions if not name.startswith("upmi_plugin")]
    pages = lines(run("man", "-M", installed.prefix / "share/man", "-w", *functions))
    assert {page.rpartition("/")[2] for page in pages} == {"libupmi.3", "upmi-server.3"}


def test_it_imports_nothing_that_glibc_2_28_lacks(installed):
    """The linker binds the newest version of a name, so look for the oldest that there is."""
    def versions(path, which):
        table = output("nm", "-D", which, path)
        return re.findall(r" (\w+)@@?GLIBC_2\.(\d+)", table)

    since = {}
    for library in ("libc.so.6", "libm.so.6"):
        path = output("cc", f"-print-file-name={library}").strip()
        for name, minor in versions(path, "--defined-only"):
            since[name] = min(int(minor), since.get(name, int(minor)))
    # The compiler's and glibc's own code calls these, and only where glibc has them.
    from_toolchain = {"stat", "fstat", "lstat", "fstatat", "__libc_single_threaded",
                      "_dl_find_object", "pthread_cond_clockwait"}
    ours = [*installed.libdir.glob("libupmi*.so"), *installed.libdir.glob("upmi/compat/*.so"),
            *installed.libdir.glob("upmi/plugins/*"), *installed.libdir.glob("upmi/upmi-*"),
            installed.upmi]
    imported = {name for each in ours for name, _ in versions(each, "--undefined-only")}
    # The headers of glibc 2.38 turn strtol and its like into __isoc23_strtol.
    imported = {name.removeprefix("__isoc23_") for name in imported}
    late = {name for name in imported if since.get(name, 0) > 28}
    assert "sendmsg" in imported
    assert {name.removesuffix("64") for name in late} <= from_toolchain


def test_the_libraries_may_go_outside_the_prefix(run, source_dir, tmp_path):
    options = ["--prefix=/opt/upmi", "--libdir=/usr/lib64", "-Dclient_only=true"]
    assert run("meson", "setup", "build", source_dir, *options).status == 0
    flags = output("pkg-config", "--cflags", "--libs", tmp_path / "build/packaging/upmi.pc")
    assert flags.split()[:2] == ["-I/opt/upmi/include", "-L/usr/lib64"]


def test_a_libzmq_without_curve_is_refused(run, source_dir, tmp_path):
    (tmp_path / "zmq.h").write_text("static int zmq_has(const char* name) { return !name; }\n")
    package = f"Name: libzmq\nDescription: no CURVE\nVersion: 4.3.4\nCflags: -I{tmp_path}\n"
    (tmp_path / "libzmq.pc").write_text(package)
    result = run("meson", "setup", "build", source_dir, env={"PKG_CONFIG_PATH": tmp_path})
    assert result.status == 1
    assert "this libzmq was built without CURVE" in result.stdout


def test_missing_libraries_are_named_with_their_packages(run, source_dir):
    env = {"PKG_CONFIG_LIBDIR": "/nonexistent", "PKG_CONFIG_PATH": "", "CMAKE": "false"}
    result = run("meson", "setup", "build", source_dir, "-Dhwloc=disabled", env=env)
    assert result.status == 1
    assert "upmi needs the headers of libuv >=1.40 and libzmq >=4.3" in result.stdout
    assert "apt install pkgconf libpmix-dev libuv1-dev libzmq3-dev libdw-dev\n" in result.stdout
    assert "dnf install pkgconf pmix-devel libuv-devel zeromq-devel elfutils-devel" in result.stdout
    assert re.search("no root: conda install .* libuv zeromq", result.stdout)


def test_the_installed_plugin_is_found(run, need, installed, build_with, source_dir):
    need("pmix", "openmpi")
    ring = build_with("cc", source_dir / "examples/ring.c", "upmi")
    mpirun = ["mpirun.openmpi", "--oversubscribe", "-n", 3]
    assert lines(run(*mpirun, ring)) == RING
    assert run(*mpirun, installed.upmi, "pmi", "info").stdout.count("method=pmix") == 3


def test_the_library_needs_only_the_runtimes_and_exports_only_its_header(installed):
    shared = installed.libdir / "libupmi.so.1"
    needed = re.findall(r"NEEDED.*\[(.*)\]", output("readelf", "-d", shared))
    assert needed and all(RUNTIMES.match(name) for name in needed)

    header = (installed.prefix / "include/upmi/upmi.h").read_text()
    declared = set(re.findall(r"UPMI_EXPORT [^(\n]*\b(upmi_\w+)\(", header))
    symbols = output("nm", "-D", "--defined-only", "--format=just-symbols", shared).split()
    assert {name.partition("@@UPMI_")[0] for name in symbols if name[:5] != "UPMI_"} == declared

    # The archive also holds the standard library's templates, which are weak.
    archive = output("readelf", "-sW", installed.libdir / "libupmi.a")
    assert set(re.findall(r"GLOBAL +DEFAULT +\d+ (\S+)", archive)) == declared


def test_the_manual_names_every_function(source_dir):
    header = (source_dir / "libupmi/include/upmi/upmi.h").read_text()
    declared = set(re.findall(r"UPMI_EXPORT [^(\n]*\b(upmi_\w+)\(", header))
    manual = (source_dir / "man/libupmi.3").read_text()
    assert set(re.findall(r"\\fB(upmi_\w+)\\fP\(", manual)) == declared


@pytest.mark.parametrize(
    "before, after, status",
    [
        ("", "", 0),
        ("  int rank;\n  int rank_count;", "  int rank_count;\n  int rank;", 1),
        ("UPMI_ERANGE = 4", "UPMI_ERANGE = 40", 1),
        ("text[2044]", "text[4092]", 1),
    ],
)
def test_the_abi_check_notices_a_break(run, need, source_dir, tmp_path, before, after, status):
    need("abidiff")
    headers = shutil.copytree(source_dir / "libupmi/include/upmi", tmp_path / "upmi")
    for header in headers.iterdir():
        header.write_text(header.read_text().replace(before, after))
    plugin = tmp_path / "upmi-toy.so"
    output("cc", "-g", "-shared", "-fPIC", f"-I{tmp_path}", "-o", plugin,
           source_dir / "t/client/toy_plugin.c")
    result = run(source_dir / "t/abi/check", source_dir / "t/abi/plugin.abi", plugin, headers)
    if result.status == 77:
        pytest.skip(result.stderr)
    assert result.status == status


@pytest.mark.timeout(900)
def test_a_client_only_subproject_needs_no_other_package(run, source_dir, tmp_path, job_env):
    (tmp_path / "subprojects").mkdir()
    (tmp_path / "subprojects/upmi").symlink_to(source_dir)
    shutil.copy(source_dir / "examples/ring.c", tmp_path)
    (tmp_path / "meson.build").write_text(
        "project('user', 'c', 'cpp', default_options: ['optimization=0'])\n"
        "upmi = dependency('upmi', default_options: ['client_only=true'])\n"
        "executable('ring', 'ring.c', dependencies: upmi)\n"
    )
    no_packages = job_env | {"PKG_CONFIG_LIBDIR": "/nonexistent", "PKG_CONFIG_PATH": ""}
    own_copy = "--force-fallback-for=upmi"  # CMake may find an installed one
    log = output("meson", "setup", "build", own_copy, cwd=tmp_path, env=no_packages)
    assert not re.search("libuv|zmq", log)
    output("ninja", "-C", "build", "-j2", "ring", cwd=tmp_path)
    assert lines(run(tmp_path / "build/ring")) == ['rank 0 got "hello from rank 0"']


@pytest.mark.timeout(1800)
def test_a_release_of_a_clone_makes_a_debian_package(run, need, source_dir, tmp_path):
    """The archive holds just the clone's files, so one build speaks for both."""
    need("dpkg-deb")
    if not (source_dir / ".git").exists():
        pytest.skip("needs a git checkout")
    clone = tmp_path / "clone"
    output("git", "clone", "--quiet", source_dir, clone)
    output("meson", "setup", "build", *RELEASE, cwd=clone)
    output("meson", "dist", "-C", "build", "--no-tests", "--formats=gztar", cwd=clone)
    shutil.unpack_archive(next(clone.glob("build/meson-dist/*.tar.gz")), tmp_path / "release")
    (release,) = (tmp_path / "release").iterdir()
    shipped = {str(path.relative_to(release)) for path in release.rglob("*") if path.is_file()}
    assert shipped == set(output("git", "ls-files", cwd=clone).splitlines())

    output("env", "-u", "UPMI_BUILD_DIR", release / "dev", "package", *RELEASE)
    package = shutil.move(next(release.glob("build-package/*.deb")), tmp_path)
    shutil.rmtree(release)

    need("root", "namespaces", "openmpi", "man")
    check = source_dir / "t/support/try-package"
    result = run("unshare", "--mount", check, package, env={"MPICC": "mpicc.openmpi"}, timeout=240)
    assert result.status == 0
    assert "2 ranks make pi 3.14159265" in result.stdout
