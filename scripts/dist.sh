#!/usr/bin/env bash
# usage: scripts/dist.sh BUNDLE FOLDER
# Makes a tarball and a Debian package of a bundle, with man pages, completions and the service file.
set -euo pipefail
umask 022

bundle=$(realpath "$1") out=$(realpath --canonicalize-missing "$2")
cd "$(dirname "$0")/.."
version=$("$bundle/bin/quorun" --version | cut -d ' ' -f 2)
name=quorun-$version-$(uname -m)-linux
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

tree=$work/$name
cp -r "$bundle" "$tree"
"$tree/bin/quorun" man "$tree/share/man/man1"
gzip -9n "$tree"/share/man/man1/*
for pair in bash:bash-completion/completions/quorun zsh:zsh/vendor-completions/_quorun fish:fish/vendor_completions.d/quorun.fish; do
    "$tree/bin/quorun" completions "${pair%%:*}" | install -D -m 644 /dev/stdin "$tree/share/${pair#*:}"
done
install -D -m 644 cluster/quorun.service "$tree/lib/systemd/system/quorun.service"
mkdir -p "$tree/share/doc/quorun" "$out"
git ls-files -z README.md CHANGELOG.md cluster docs grafana | xargs -0 cp --parents --target-directory "$tree/share/doc/quorun"
tar -C "$work" --owner=0 --group=0 -czf "$out/$name.tar.gz" "$name"

mkdir -p "$work/package/DEBIAN"
mv "$tree" "$work/package/usr"
cat >"$work/package/DEBIAN/control" <<CONTROL
Package: quorun
Version: $version
Architecture: $(dpkg --print-architecture)
Maintainer: quorun
Section: admin
Depends: libc6 (>= $(getconf GNU_LIBC_VERSION | cut -d ' ' -f 2)), libstdc++6, tzdata, ca-certificates
Description: ordered message queues and batch jobs on a Raft cluster
CONTROL
dpkg-deb --root-owner-group -Zgzip --build "$work/package" "$out" >/dev/null
ls "$out"
