#!/usr/bin/env bash
# Installs the peers, and runs compare.py where only loopback exists and nothing outlives it. The arguments are passed on.
set -euo pipefail
cd "$(dirname "$0")/.."

((EUID == 0)) || { echo "error: the comparison needs root, for its namespaces" >&2; exit 1; }
command -v micromamba >/dev/null || { echo "error: micromamba is missing: it installs the peers" >&2; exit 1; }

# The peers run as `nobody`, who may not be able to reach the checkout.
peers=/var/tmp/quorun-peers
[[ -x $peers/bin/nomad ]] ||
    micromamba create --quiet --yes --prefix $peers --channel conda-forge rabbitmq-server=4.2.5 postgresql=18 nomad=1.11.3
PATH=$PATH:/usr/sbin command -v nats-server >/dev/null || apt-get install -qq --yes nats-server
cargo build --locked --release --manifest-path bench/peers/Cargo.toml --target-dir target/peers
cp target/peers/release/libslow_disk.so $peers/lib

export PATH=$PWD/target/release:$PWD/target/peers/release:$peers/bin:$PATH:/usr/sbin
ulimit -n "$(ulimit -Hn)"
exec unshare --net --pid --fork --mount-proc --kill-child \
    bash -c 'ip link set lo up && python3 bench/compare.py "$@"; exit' - --slow-disk $peers/lib/libslow_disk.so "$@"
