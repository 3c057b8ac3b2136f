# For rattler-build: see docs/install.md. A feedstock gives a release's url and sha256 as the source.
context:
  version: "0.1.0"

package:
  name: upmi
  version: ${{ version }}

source:
  path: ../..

build:
  number: 0
  skip: not linux
  dynamic_linking:
    # Relocation turns a RUNPATH into an RPATH. upmi's PMIx server could then not load the libpmix
    # of an Open MPI outside the environment. conda still rewrites the prefix as it installs.
    binary_relocation: false
  script:
    - >-
      meson setup build-conda ${MESON_ARGS} -Dtests=disabled
      -Dpmix=enabled -Dhwloc=enabled -Dlibdw=enabled -Dpython.purelibdir="${SP_DIR}"
    - meson compile -C build-conda -j "${CPU_COUNT}"
    - meson install -C build-conda --no-rebuild --quiet

requirements:
  build:
    - ${{ compiler('c') }}
    - ${{ compiler('cxx') }}
    - ${{ stdlib('c') }}
    - meson >=1.0
    - ninja
    - pkg-config
  host:
    - elfutils
    - libhwloc
    - libpmix-devel 5.*
    - libuv
    - python
    - zeromq
    # Only for their .pc files, which those of hwloc and libdw require.
    - liblzma-devel
    - libxml2-devel
    - zlib
  # upmi works with any hwloc 2, so the MPI beside it may choose the version.
  ignore_run_exports:
    by_name:
      - libhwloc
    from_package:
      - liblzma-devel
      - libxml2-devel
      - zlib
  run:
    - libhwloc >=2.1,<3
    - libpmix 5.* # Version 6 prints errors, though harmless ones, as it serves Open MPI 4.
    - python
  run_exports:
    - upmi >=${{ version }}

tests:
  - script:
      - upmi start -n 2 --pmi=pmix upmi pmi exchange
      - upmiexec -n 2 upmi broker -n 4 upmi pmi exchange
      - upmi start -n 2 python -c "import upmi; upmi.Client().barrier()"
  - package_contents:
      include:
        - upmi/upmi.h
      files:
        - share/doc/upmi/docs/install.md
        - share/man/man1/upmi.1

about:
  summary: A launcher for parallel jobs, and a library that lets their processes find each other
  license: MIT
  license_file: LICENSE
