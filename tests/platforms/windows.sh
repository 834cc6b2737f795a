#!/usr/bin/env bash
# windows.sh FOLDER [PYTEST ARGUMENTS] runs the checks on Windows' Python under Wine.
source "$(dirname "$0")/common.sh"
need wine "Debian's wine and wine64"
need micromamba "conda-forge's micromamba"

export WINEPREFIX=$folder/wine WINEDEBUG=-all
# No installers or debugger windows. NumPy needs Microsoft's C runtime, which comes with Python.
export WINEDLLOVERRIDES="mscoree,mshtml,winedbg.exe,winemenubuilder.exe=;ucrtbase=n,b"
home=$WINEPREFIX/drive_c/python
trap 'wineserver --kill || true' EXIT

if is_stale; then
    wine winecfg -v win10
    micromamba create --quiet --yes --prefix "$home" --platform win-64 --override-channels \
        --channel conda-forge python=3.11
    # pip judges markers by this system, so it would miss colorama and tzdata.
    install_for win_amd64 3.11 "$home/Lib/site-packages" datasets xxhash colorama tzdata
    # The python.exe of a venv starts the real one as its child.
    wine 'C:\python\python.exe' -m venv --system-site-packages --without-pip 'C:\venv' </dev/null | cat
    # Drive Z is this system's root, whose /proc must not be found.
    rm "$WINEPREFIX/dosdevices/z:"
    mark_ready
fi

copy_checkout "$WINEPREFIX/drive_c/checkout"
cd "$WINEPREFIX/drive_c/checkout/tests/platforms"
PYTHONPATH='C:\checkout' wine 'C:\venv\Scripts\python.exe' -m pytest \
    check_budgets.py check_datasets.py check_refusals.py "$@" </dev/null 2>&1 | cat
