#!/usr/bin/env bash
# Runs once in the new machine. It gives Docker the images that it would pull, and saves a small one for sessions.
set -euxo pipefail
cd "$(dirname "$0")"

install writable-cgroups.sh /usr/local/bin
echo '{"runtimes": {"writable-cgroups": {"path": "/usr/local/bin/writable-cgroups.sh"}}}' >/etc/docker/daemon.json

# Importing the files would take an emulated processor many minutes, so they are moved into an empty image's layer.
tar -c -C /srv/base --no-recursion . | docker import - debian:bookworm-slim
mv /srv/base/* "$(docker inspect --format '{{.GraphDriver.Data.UpperDir}}' debian:bookworm-slim)"
docker build --tag "$(grep -o 'postgres:[0-9].*' /share/docker-compose.yml)" --file postgres.Dockerfile .

install -D /bin/busybox -t /tmp/image/bin
chroot /tmp/image /bin/busybox --install -s /bin
tar -c -C /tmp/image . | docker import - busybox
docker save busybox >/srv/busybox.tar

systemctl stop docker.socket docker containerd
sync
