#!/usr/bin/env bash
# fetch_allocators.sh FOLDER puts tcmalloc and jemalloc there, for the tests to preload.
# It needs no root, and installs nothing on the system.
set -uo pipefail
folder=$(realpath -m "$1")
libraries=(libtcmalloc_minimal.so.4 libjemalloc.so.2)

from_apt() {
    local private=(-qq -o "Dir::State::Lists=$folder/lists" -o "Dir::Cache=$folder/cache")
    # The system's hooks would clean its own cache after an update.
    printf '#clear APT::Update::%s;\n' Pre-Invoke Post-Invoke Post-Invoke-Success >apt.conf
    private+=(-c apt.conf -o "APT::Sandbox::User=$(id -un)")
    command -v apt-get >/dev/null && mkdir -p lists/partial cache || return
    apt-get "${private[@]}" update
    # From Debian 13 and Ubuntu 24.04, the name ends in t64.
    apt-get "${private[@]}" download libjemalloc2 libtcmalloc-minimal4t64 2>/dev/null ||
        apt-get "${private[@]}" download libjemalloc2 libtcmalloc-minimal4 || return
    for package in *.deb; do dpkg -x "$package" files; done
    rm -r lists cache apt.conf ./*.deb
}

from_conda_forge() {
    local conda
    conda=$(command -v micromamba || command -v mamba || command -v conda) || return
    "$conda" create --quiet --yes --prefix "$folder/files" --override-channels \
        --channel conda-forge gperftools libjemalloc
}

from_system() {
    mkdir files
    /sbin/ldconfig -p | awk '/libtcmalloc_minimal|libjemalloc/ { print $NF }' |
        xargs -r ln -sf -t files
}

link_and_try() {
    local name path
    for name in "${libraries[@]}"; do
        path=$(find files -name "$name" -print -quit)
        [ -n "$path" ] && ln -s "$path" "$name" || return
        # The loader only warns of a library that it cannot preload.
        [ -z "$(LD_PRELOAD=$folder/$name env true 2>&1 || echo failed)" ] || return
    done
}

if [ -e "$folder" ]; then
    echo "$folder exists already: remove it to fetch the allocators again." >&2
    exit 1
fi
for source in from_apt from_conda_forge from_system; do
    mkdir -p "$folder" && (cd "$folder" && "$source" && link_and_try) && exit
    rm -rf "$folder"
done
echo "tcmalloc and jemalloc could not be fetched: install them, or put micromamba on PATH." >&2
exit 1
