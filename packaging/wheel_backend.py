"""Builds upmi for pip (PEP 517): a wheel holds what `meson install` installs.

meson-python cannot do this. It has no place for man pages, leaves out links, and moves libraries to
a folder where neither a C compiler nor the upmi command would find them.

`pip install --config-settings setup-args=-Dpmix=enabled .` passes options to Meson.
"""

from __future__ import annotations

import base64
import csv
import hashlib
import io
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
import zipfile
from pathlib import Path
from typing import Iterator, Mapping, NamedTuple

SOURCE = Path(__file__).resolve().parents[1]
PREFIX = "usr/local"  # Any would do: the installed files find each other by relative paths.
PYTHON_PACKAGE = "python/upmi"
METADATA = """\
Metadata-Version: 2.1
Name: upmi
Version: {version}
Summary: A launcher for parallel jobs, and a library that lets their processes find each other
License: MIT
Requires-Python: >=3.8
Description-Content-Type: text/markdown

{readme}"""
WHEEL = "Wheel-Version: 1.0\nGenerator: upmi\nRoot-Is-Purelib: false\nTag: {tag}\n"


class Member(NamedTuple):
    name: str
    content: bytes
    is_program: bool = False


def meson_environment() -> dict[str, str] | None:
    """An environment in which Meson 1.0 or later runs, if there is any."""
    # pip's isolation uses these variables to hide every installed module, even Meson's own.
    hiding = ("PYTHONPATH", "PYTHONNOUSERSITE")
    outside = {name: value for name, value in os.environ.items() if name not in hiding}
    for environment in (dict(os.environ), outside) if shutil.which("meson") else ():
        answer = subprocess.run(["meson", "--version"], env=environment, capture_output=True)
        if answer.returncode == 0 and not answer.stdout.startswith(b"0."):
            return environment
    return None


def meson(*arguments: str | Path, capture: bool = False) -> bytes:
    environment = meson_environment()
    if environment is None:
        sys.exit("upmi needs Meson 1.0 or later; install it with: pip install meson ninja")
    result = subprocess.run(["meson", *arguments], env=environment, cwd=SOURCE,
                            stdout=subprocess.PIPE if capture else None)
    if result.returncode != 0:
        sys.stderr.buffer.write(result.stdout or b"")  # Meson prints its errors there.
        sys.exit("upmi could not be built; docs/install.md lists what a build needs")
    return result.stdout


def release() -> str:
    project = json.loads(meson("introspect", "--projectinfo", "meson.build", capture=True))
    return str(project["version"])


def metadata(version: str) -> bytes:
    readme = (SOURCE / "README.md").read_text("utf-8")
    return METADATA.format(version=version, readme=readme).encode()


def installed_members(prefix: Path, data: str) -> Iterator[Member]:
    """The installed files. `data` is the folder of the wheel that pip copies to its own prefix."""
    for path in sorted(prefix.rglob("*")):
        name = path.relative_to(prefix).as_posix()
        # Programs load a library by a shorter name, which becomes a copy.
        if path.is_dir() or "__pycache__" in path.parts or re.search(r"\.so(\.\d+){3}$", name):
            continue
        # A wheel cannot hold links.
        content = path.read_bytes()
        if path.is_symlink() and name.startswith("share/man/"):
            content = f".so {path.parent.name}/{path.resolve().name}\n".encode()
        is_program = bool(path.stat().st_mode & 0o100)

        if name.startswith(PYTHON_PACKAGE):
            yield Member(name[len("python/"):], content, is_program)
            continue
        folder = f"{data}/scripts/{path.name}" if name.startswith("bin/") else f"{data}/data/{name}"
        yield Member(folder, content, is_program)
        # The module has its own libupmi, and so works wherever pip puts it.
        if name.startswith("lib/upmi/plugins/"):
            yield Member(f"upmi/plugins/{path.name}", content, is_program)


def licence_members(build: Path, folder: str) -> Iterator[Member]:
    yield Member(f"{folder}/LICENSE", (SOURCE / "LICENSE").read_bytes())
    notices = subprocess.check_output([SOURCE / "packaging/notices", build]).lstrip()
    if notices:
        yield Member(f"{folder}/NOTICES", notices)
    # Debian's notices only name the longer licences, and the LGPL includes the GPL by name.
    common = Path("/usr/share/common-licenses")
    named = set(re.findall(rf"{common}/([\w.-]*\w)", notices.decode(errors="replace")))
    for name in sorted(named | ({"GPL-3"} if "LGPL-3" in named else set())):
        if (common / name).is_file():
            yield Member(f"{folder}/{name}", (common / name).read_bytes())


def record_of(members: list[Member], name: str) -> Member:
    text = io.StringIO()
    table = csv.writer(text, lineterminator="\n")
    for member in members:
        digest = base64.urlsafe_b64encode(hashlib.sha256(member.content).digest()).rstrip(b"=")
        table.writerow([member.name, "sha256=" + digest.decode(), len(member.content)])
    table.writerow([name, "", ""])
    return Member(name, text.getvalue().encode())


def write_zip(path: Path, members: list[Member]) -> None:
    with zipfile.ZipFile(path, "w") as archive:
        for member in members:
            entry = zipfile.ZipInfo(member.name)
            entry.external_attr = (0o100755 if member.is_program else 0o100644) << 16
            archive.writestr(entry, member.content, zipfile.ZIP_DEFLATED)


# --- What pip calls

Settings = Mapping[str, "str | list[str]"]


def get_requires_for_build_wheel(config_settings: Settings | None = None) -> list[str]:
    """Nothing where the tools are installed, so that a build needs no network."""
    present = {"meson>=1.0": meson_environment() is not None, "ninja": shutil.which("ninja")}
    return [tool for tool in present if not present[tool]]


get_requires_for_build_sdist = get_requires_for_build_wheel


def build_wheel(wheel_directory: str, config_settings: Settings | None = None,
                metadata_directory: str | None = None) -> str:
    given = (config_settings or {}).get("setup-args", [])
    options = shlex.split(given) if isinstance(given, str) else given
    version = release()
    # The module uses ctypes, so one wheel serves every Python.
    tag = "py3-none-" + re.sub(r"[-.]", "_", sysconfig.get_platform())
    info = f"upmi-{version}.dist-info"

    # Beside other build folders, ccache can share their objects.
    parent = SOURCE if os.access(SOURCE, os.W_OK) else None
    with tempfile.TemporaryDirectory(prefix="build-wheel-", dir=parent) as folder:
        build = Path(folder)
        meson("setup", build, "-Dtests=disabled", *options, "-Dwheel=true", "-Dpython=enabled",
              f"--prefix=/{PREFIX}", "--libdir=lib")
        meson("install", "-C", build, "--quiet", "--strip", "--destdir", build / "root")
        members = [
            *installed_members(build / "root" / PREFIX, f"upmi-{version}.data"),
            *licence_members(build, f"{info}/licenses"),
            Member(f"{info}/METADATA", metadata(version)),
            Member(f"{info}/WHEEL", WHEEL.format(tag=tag).encode()),
        ]
    name = f"upmi-{version}-{tag}.whl"
    write_zip(Path(wheel_directory, name), [*members, record_of(members, f"{info}/RECORD")])
    return name


def prepare_metadata_for_build_wheel(metadata_directory: str,
                                     config_settings: Settings | None = None) -> str:
    """Without this, pip would compile upmi just to learn its version."""
    version = release()
    info = Path(metadata_directory, f"upmi-{version}.dist-info")
    info.mkdir()
    (info / "METADATA").write_bytes(metadata(version))
    return info.name


def build_sdist(sdist_directory: str, config_settings: Settings | None = None) -> str:
    """The files that git tracks."""
    version = release()
    top = f"upmi-{version}"
    tracked = subprocess.check_output(["git", "ls-files", "-z"], cwd=SOURCE, text=True)
    with tarfile.open(Path(sdist_directory, f"{top}.tar.gz"), "w:gz") as archive:
        for name in tracked.split("\0")[:-1]:
            archive.add(SOURCE / name, f"{top}/{name}")
        content = metadata(version)
        entry = tarfile.TarInfo(f"{top}/PKG-INFO")
        entry.size = len(content)
        archive.addfile(entry, io.BytesIO(content))
    return f"{top}.tar.gz"
