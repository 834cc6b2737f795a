#!/usr/bin/env bash
# gvisor.sh FOLDER [PYTEST ARGUMENTS] runs the checks in gVisor's sandbox.
source "$(dirname "$0")/common.sh"
need runsc "Debian's runsc"

if is_stale; then
    pip_install "setuptools>=77" datasets xxhash "memray>=1.13"
    mark_ready
fi

copy_checkout "$folder/checkout" && cd "$folder/checkout"
"$python" setup.py --quiet build_ext --inplace
"$python" -m compileall -qq memguard
cd tests/platforms
# The sandbox sees this system's files, and keeps its changes to them in memory.
options=(--root "$folder/state" --network=none --ignore-cgroups)
((EUID == 0)) || options+=(--rootless)
PYTHONPATH=$folder/checkout runsc "${options[@]}" do "$python" -m pytest \
    check_budgets.py check_core.py check_datasets.py check_refusals.py "$@"
