#!/usr/bin/env bash
# Prepares a checkout for cargo. With micromamba, that means a prebuilt RocksDB in .native and an ignored Cargo
# config that points to it. Without, cargo compiles the bundled RocksDB, and this checks that it can.
set -euo pipefail
cd "$(dirname "$0")/.."

need() {
    command -v "$1" >/dev/null || { echo "error: $1 is missing: $2" >&2; exit 1; }
}

need cargo "install Rust 1.95 or later, from https://rustup.rs"
need cc "install a C compiler (Debian: apt-get install build-essential)"

# The version that the rocksdb crate binds.
rocksdb=11.8.1
native=$PWD/.native

if ! compgen -G "$native/conda-meta/rocksdb-$rocksdb-*" >/dev/null; then
    if ! command -v micromamba >/dev/null; then
        need c++ "install a C++ compiler (Debian: apt-get install build-essential), or micromamba"
        if [[ -z ${LIBCLANG_PATH:-} && -z $(find /usr/lib* /usr/local/lib -name 'libclang*.so*' -print -quit) ]]; then
            echo "error: libclang is missing: install it (Debian: apt-get install libclang-dev), or micromamba" >&2
            exit 1
        fi
        echo "micromamba is not installed, so the first build compiles RocksDB. That can take half an hour."
        exit 0
    fi
    echo "Installing RocksDB $rocksdb into .native"
    micromamba create --quiet --yes --prefix "$native" --channel conda-forge "rocksdb=$rocksdb" libclang
fi

mkdir -p .cargo
cat >.cargo/config.toml <<CONFIG
# Written by scripts/setup.sh.
[env]
ROCKSDB_LIB_DIR = "$native/lib"
LIBCLANG_PATH = "$native/lib"
BINDGEN_EXTRA_CLANG_ARGS = "-isystem $(cc -print-file-name=include)"

[target.'cfg(unix)']
rustflags = ["-C", "link-arg=-Wl,-rpath,$native/lib"]
CONFIG
