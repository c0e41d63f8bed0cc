#!/usr/bin/env bash
# usage: chaos-tests/stand-in-image.sh [PROGRAM TAG]
# Builds docker/Dockerfile with no registry: its base is unpacked from this machine's Debian mirror.
# With no arguments, it only makes that base.
set -euo pipefail
cd "$(dirname "$0")/.."

base=quorun-stand-in-base
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
if ! docker image inspect $base >/dev/null 2>&1; then
    # shellcheck source=/dev/null
    debootstrap --foreign --variant=minbase "$(. /etc/os-release && echo "$VERSION_CODENAME")" "$work/base" >/dev/null
    rm -r "$work"/base/{debootstrap,var/cache/apt,var/lib/apt,usr/share/{doc,locale,man}}
    cp "$work/base/usr/share/base-passwd/passwd.master" "$work/base/etc/passwd"
    cp -r --parents /usr/share/zoneinfo "$work/base"
    mkdir -p "$work/base/etc/ssl/certs"
    cp /etc/ssl/certs/ca-certificates.crt "$work/base/etc/ssl/certs"
    tar -C "$work/base" -c . | docker import - $base >/dev/null
fi
(($#)) || exit 0
scripts/bundle.sh "$1" "$work/context/target/bundle"
cp docker/Dockerfile "$work/context"
DOCKER_BUILDKIT=0 docker build --quiet --build-arg PREBUILT=1 --build-arg BUILDER=$base --build-arg RUNTIME=$base --tag "$2" "$work/context"
