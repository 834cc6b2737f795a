#!/usr/bin/env bash
# build_wheel.sh 3.12 FOLDER writes the sdist, and a manylinux wheel for that Python, into dist/.
# A library needs the glibc that it was linked against, and clusters have old ones. So this links
# against glibc 2.17, with a compiler and a Python from conda-forge that it keeps in FOLDER.
set -euo pipefail
version=$1 tools=$(realpath -m "$2") project=$(realpath "$(dirname "$0")/..")
machine=$(uname -m)
target=$machine-conda-linux-gnu platform=linux-${machine#x86_}

if [ ! -x "$tools/bin/auditwheel" ]; then
    if ! conda=$(command -v micromamba || command -v mamba || command -v conda); then
        echo "The wheel's compiler comes from conda-forge: put micromamba on PATH." >&2
        exit 1
    fi
    "$conda" create --quiet --yes --prefix "$tools" --override-channels --channel conda-forge \
        "python=$version" pip "gcc_impl_$platform" "sysroot_$platform=2.17"
    # By default this compiler has libraries load their dependencies from FOLDER, on any machine.
    sed -i 's/%{!static:-rpath [^}]*}//' "$tools"/lib/gcc/*/*/specs
    "$tools/bin/python" -m pip install --quiet --root-user-action=ignore auditwheel build patchelf
fi

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
unset PYTHONPATH
export PATH=$tools/bin:$PATH

# Python's own flags would also write the path of FOLDER into the libraries.
MEMGUARD_REQUIRE_CORE=1 CC=$target-gcc LDSHARED="$target-gcc -shared" CFLAGS=-DNDEBUG \
    python -m build --quiet --outdir built "$project"
auditwheel repair --plat "manylinux_2_17_$machine" --only-plat --wheel-dir repaired built/*.whl

# The wheel must work on that very glibc, which came with the compiler.
python -m pip install --quiet --root-user-action=ignore --target installed repaired/*.whl
if find installed/memguard -name '*.so' -exec "$target-readelf" --dynamic {} + | grep PATH; then
    echo "A library of the wheel would load code from a folder of this machine." >&2
    exit 1
fi
glibc=$tools/$target/sysroot/lib64
cp "$tools/bin/python$version" old-python
patchelf --set-interpreter "$glibc/ld-2.17.so" old-python
patchelf --force-rpath --set-rpath "$glibc:$tools/lib" old-python
PYTHONHOME=$tools PYTHONPATH=$work/installed ./old-python "$project/tests/project/smoke.py"

mkdir -p "$project/dist"
cp --verbose built/*.tar.gz repaired/*.whl "$project/dist"
