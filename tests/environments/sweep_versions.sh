#!/usr/bin/env bash
# sweep_versions.sh PYTHON FOLDER [pandas==2.3 ...] sweeps each version, and lists the clean ones.
# Each is installed alone under FOLDER, and put in front of PYTHON's own.
set -euo pipefail
python=$(realpath --no-symlinks "$1") folder=$(realpath -m "$2")
shift 2
cd "$(dirname "$0")/.."

status=0
for version in ${*:-$(grep -v '^#' environments/versions.txt)}; do
    target=$folder/${version/==/-}
    [ -d "$target" ] || "$python" -m pip install --quiet --disable-pip-version-check \
        --no-deps --only-binary :all: --target "$target" "$version.*"
    PYTHONPATH=$target:$PWD/.. "$python" -m sweep --jobs "${JOBS:-2}" --record "${version%==*}" ||
        status=1
done
exit "$status"
