#!/usr/bin/env bash
# usage: scripts/bundle.sh PROGRAM FOLDER
# Copies the program to FOLDER/bin, and the libraries that it takes from .native to FOLDER/lib/quorun, where it looks too.
set -euo pipefail

rm -rf "$2"
mkdir -p "$2/bin" "$2/lib/quorun"
strip -o "$2/bin/quorun" "$1"
ldd "$1" | awk '$3 ~ "/.native/" { print $3 }' | xargs --no-run-if-empty cp --dereference --target-directory "$2/lib/quorun"
