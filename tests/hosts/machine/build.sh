#!/usr/bin/env bash
# Builds the test machine from Debian's packages, as root: `build.sh FOLDER COMPOSE`.
#
# FOLDER gets disk.img, and the kernels in boot/. COMPOSE is Docker's Compose plugin. In the machine, /srv/base has the
# files that stand in for the published images: Debian with the Dockerfile's packages already, and PostgreSQL.
set -euo pipefail
folder=$1 compose=$2
here=$(dirname "$0")
root=$folder/root base=$folder/base

MACHINE_PACKAGES=(
    apparmor bubblewrap busybox-static dbus docker.io jq systemd-sysv
    linux-image-cloud-amd64 linux-image-6.12-cloud-amd64
)
image_packages=$(sed -n '/apt-get install/,/&& rm/p' "$here/../../../Dockerfile" | sed '1d; $d' | tr -d '\\\n')

trap 'rm -rf --one-file-system "$root" "$base"' EXIT
# shellcheck disable=SC2016 # mmdebstrap gives its hooks the root as $1.
mmdebstrap --variant=apt --include="$image_packages postgresql" \
    --dpkgopt=force-unsafe-io --dpkgopt='path-exclude=/usr/share/doc/*' --dpkgopt='path-exclude=/usr/share/man/*' \
    --dpkgopt='path-exclude=/usr/share/locale/*' \
    --essential-hook='mkdir -p "$1/etc/postgresql-common/createcluster.d"' \
    --essential-hook='echo create_main_cluster = false >"$1/etc/postgresql-common/createcluster.d/none.conf"' \
    --customize-hook="cp --archive --one-file-system '$root' '$base'" \
    --customize-hook="chroot \"\$1\" apt-get install --yes --no-install-recommends ${MACHINE_PACKAGES[*]}" \
    bookworm "$root"

# With no sources, the Dockerfile's apt-get finds its packages installed.
rm -rf "${base:?}"/{etc/apt/sources.list,etc/apt/apt.conf.d/*mmdebstrap,var/lib/apt/lists/*,var/cache/apt/*,dev/*}
mv "$base" "$root/srv/base"

install -D "$compose" "$root/usr/local/lib/docker/cli-plugins/docker-compose"
install -m 644 "$here/stage.service" "$root/etc/systemd/system"
chroot "$root" systemctl enable stage.service
# A stage starts Docker if it needs it.
chroot "$root" systemctl disable docker.service containerd.service
chroot "$root" systemctl mask serial-getty@ttyS0.service timers.target
echo test-host >"$root/etc/hostname"
echo '127.0.0.1 localhost test-host' >"$root/etc/hosts"
: >"$root/etc/resolv.conf"
echo '/dev/vdb /share ext4 ro' >"$root/etc/fstab"
mkdir "$root/share"

mv "$root/boot" "$folder/boot"
mke2fs -q -t ext4 -d "$root" "$folder/disk.img" 12G
