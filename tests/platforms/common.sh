# What windows.sh, arm.sh and gvisor.sh share. Their first argument is the folder to work in.
set -euo pipefail
checkout=$(realpath "$(dirname "$0")/../..")
folder=$(realpath -m "$1")
python=$folder/venv/bin/python
shift
unset PYTHONPATH PYTHONDONTWRITEBYTECODE

need() {
    command -v "$1" >/dev/null || { echo "$1 was not found: install $2." >&2 && exit 1; }
}

# If the folder is older than what describes it, this empties it, makes a venv there and succeeds.
is_stale() {
    [[ -e $folder/ready && ! $0 -nt $folder/ready ]] && return 1
    rm -rf "$folder"
    "${PYTHON:-python3}" -m venv "$folder/venv" || exit
}

mark_ready() { touch "$folder/ready"; }

# pip_install ARGUMENTS: with what memguard and the checks need.
pip_install() {
    "$python" -m pip --quiet --quiet --disable-pip-version-check install --only-binary :all: "$@" \
        click cloudpickle psutil rich pytest
}

# install_for PLATFORM PYTHON_VERSION TARGET PACKAGES
install_for() {
    pip_install --no-compile --platform "$1" --python-version "$2" --target "$3" "${@:4}"
}

# copy_checkout TARGET: the sources as they are now, without this system's builds of the C code.
copy_checkout() {
    rm -rf "$1" && mkdir -p "$1"
    tar -C "$checkout" -c --exclude='*.so' --exclude=__pycache__ \
        memguard tests/platforms tests/spill setup.py pyproject.toml README.md LICENSE | tar -C "$1" -x
}
