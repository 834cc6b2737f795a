#!/usr/bin/env bash
# find_python.sh 3.14 FOLDER prints the path of that Python. If there is none, it makes one in FOLDER.
set -euo pipefail
version=$1 made=$2/python$1

# The C core needs the headers, and a venv needs ensurepip.
check="
import ensurepip, os, sys, sysconfig
assert os.path.exists(sysconfig.get_path('include') + '/Python.h')
assert not sysconfig.get_config_var('Py_GIL_DISABLED')
print(sys.executable)"

pyenv=${PYENV_ROOT:-$HOME/.pyenv}
for python in "python$version" {"$pyenv/versions/$version".*,"$made"}/bin/"python$version"; do
    "$python" -c "$check" 2>/dev/null && exit
done

if ! conda=$(command -v micromamba || command -v mamba || command -v conda); then
    echo "Python $version was not found: put python$version or micromamba on PATH." >&2
    exit 1
fi
"$conda" create --quiet --yes --prefix "$(realpath -m "$made")" --override-channels \
    --channel conda-forge "python=$version" pip >&2
"$made/bin/python$version" -c "$check"
