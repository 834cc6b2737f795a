#!/usr/bin/env bash
# sweep_versions.sh PYTHON FOLDER [pandas==2.3 ...] sweeps each version, and lists the clean ones.
# Each is installed alone under FOLDER, with any that follow it after commas, and put in front of
# PYTHON's own.
set -euo pipefail
python=$(realpath --no-symlinks "$1") folder=$(realpath -m "$2")
shift 2
cd "$(dirname "$0")/.."

# PyPI's torch brings gigabytes of CUDA, so its CPU build comes from conda-forge.
install_torch() {
    local minor=$("$python" -c 'import sysconfig; print(sysconfig.get_python_version())')
    micromamba create --quiet --yes --prefix "$2-conda" --override-channels --channel conda-forge \
        "python=$minor" "pytorch=${1#*==}.*=cpu_*"
    mkdir "$2"
    ln -s "$2-conda/lib/python$minor/site-packages/"*torch* "$2"
    cp --symbolic-link --no-clobber "$2-conda/lib/"*.so* "$2/torch/lib" || true  # such as MKL
}

install() {
    if [[ $1 = torch==* ]]; then
        install_torch "$@"
        return
    fi
    "$python" -m pip install --quiet --disable-pip-version-check \
        --no-deps --only-binary :all: --target "$2" ${1//,/.* }.*
}

status=0
for version in ${*:-$(grep -v '^#' environments/versions.txt)}; do
    target=$folder/${version//==/-}
    [ -d "$target" ] || install "$version" "$target"
    PYTHONPATH=$target:$PWD/.. "$python" -m sweep --jobs "${JOBS:-2}" --record "${version%%==*}" ||
        status=1
done
exit "$status"
