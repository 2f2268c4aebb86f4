# shellcheck shell=bash
# How the checks install what they need.

# Installs Debian packages, unless they are there or this is another system.
debian() {
    if command -v apt-get >/dev/null && ! dpkg --status "$@" >/dev/null 2>&1; then
        local as_root=()
        [ "$(id -u)" = 0 ] || as_root=(sudo)
        "${as_root[@]}" apt-get update -qq
        "${as_root[@]}" apt-get install -y -qq "$@" >/dev/null
    fi
}

# Makes an environment of conda-forge packages in a folder, unless it is there.
conda_forge() {
    [ -d "$1" ] || micromamba create -y -q -p "$1" -c conda-forge "${@:2}"
}
