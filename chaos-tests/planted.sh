#!/usr/bin/env bash
# usage: chaos-tests/planted.sh PROGRAM
# Has the nodes make each mistake in turn, under faults that bring it out. It fails unless the checker catches all.
set -euo pipefail

plant() {
    echo "== $1"
    "$chaos" --seed 1 --plant "$1" --faults "$2" --duration "$3" | grep -v ', led by ' | cut -c 1-200 | sed -n 2,6p
}

chaos=$1
plant no-sync blackout 10s
plant no-fence freeze-worker,cut-worker,mute 20s
plant no-resend-protection mute,kill 40s
plant next-unit-early kill 5s
plant no-capacity kill 25s
plant due-twice kill 5s
