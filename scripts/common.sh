# shellcheck shell=bash
# What every script starts with: strict mode, the checkout as its folder, and where test tools are kept.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

# Outside the checkout, so that clones share it. tests/kit looks in the same place.
cache=${XDG_CACHE_HOME:-$HOME/.cache}/tollgate
target=${CARGO_TARGET_DIR:-target}
export cache target

# rustup adds this to the PATH of login shells only.
PATH=$PATH:${CARGO_HOME:-$HOME/.cargo}/bin

die() {
    echo "$(basename "$0"): $*" >&2
    exit 1
}

# Ubuntu 24.04 lets an ordinary user make user namespaces only in programs that an AppArmor profile names.
namespaces_are_restricted() {
    ((EUID != 0)) && grep -qsx 1 /proc/sys/kernel/apparmor_restrict_unprivileged_userns
}

as_root() {
    if ((EUID == 0)); then
        "$@"
    else
        command -v sudo >/dev/null || die "there is no sudo here. As root, run: $*"
        sudo "$@"
    fi
}
