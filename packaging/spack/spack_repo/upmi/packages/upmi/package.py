# mypy: ignore-errors
# Spack's modules exist only inside Spack. See docs/install.md.
from pathlib import Path

from spack_repo.builtin.build_systems.meson import MesonPackage

from spack.package import conflicts, depends_on, extends, license, requires, variant, version


class Upmi(MesonPackage):
    """A launcher for parallel jobs, and a library that lets their processes find each other."""

    # The clone that holds this file. In another repository, give the project's address instead.
    git = Path(__file__).resolve().parents[6].as_uri()

    license("MIT")

    version("main", branch="main")

    variant("pmix", default=True, description="Serve PMIx, which Open MPI needs")
    variant("hwloc", default=True, description="Bind ranks to cores and GPUs")
    variant("libdw", default=True, description="Show the stacks of jobs that hang or crash")
    variant("python", default=True, description="Install the Python module")

    requires("platform=linux")
    conflicts("%gcc@:9", msg="upmi needs C++20")

    depends_on("c", type="build")
    depends_on("cxx", type="build")
    depends_on("meson@1:", type="build")
    depends_on("libuv@1.40:")
    depends_on("libzmq@4.3: +libsodium")
    depends_on("pmix@4:", when="+pmix")
    depends_on("hwloc@2.1:2", when="+hwloc")
    depends_on("elfutils@0.176:", when="+libdw")
    extends("python", when="+python")
    depends_on("python@3.8:", when="+python", type=("build", "run"))

    def meson_args(self):
        # Spack tracks libraries by their run paths, so link them all dynamically.
        arguments = ["-Dtests=disabled", "-Dstatic_runtime=false"]
        for feature in ("pmix", "hwloc", "libdw", "python"):
            state = "enabled" if self.spec.satisfies(f"+{feature}") else "disabled"
            arguments.append(f"-D{feature}={state}")
        if self.spec.satisfies("+python"):
            arguments.append(f"-Dpython.purelibdir={self.spec['python'].package.purelib}")
        return arguments
