#!/bin/sh
# runc, with the container's cgroup mounted writable. That is all that Docker 28 does for `writable-cgroups=true`.
set -eu
previous=
for argument; do
    if [ "$previous" = --bundle ]; then
        changed=$(jq '(.mounts[] | select(.type == "cgroup") | .options) -= ["ro"]' "$argument/config.json")
        printf '%s' "$changed" >"$argument/config.json"
    fi
    previous=$argument
done
exec runc "$@"
