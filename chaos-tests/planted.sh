#!/usr/bin/env bash
# usage: chaos-tests/planted.sh PROGRAM
# Has the nodes make each mistake in turn, under faults that bring it out. It fails unless the checker catches all.
set -euo pipefail

plant() {
    echo "== $1"
    "$chaos" --seed 1 --plant "$1" --faults "$2" --duration "$3" "${@:4}" | grep -v ', led by ' | cut -c 1-200 | sed -n 2,6p
}

chaos=$1
plant no-sync blackout 10s
plant no-fence freeze-worker,cut-worker,mute 20s
# A fault must fall between a commit and its reply, so sends have to be under way all the time.
plant no-resend-protection kill,blackout 60s --rate 2000
plant next-unit-early kill 5s
plant no-capacity kill 25s
plant due-twice kill 5s
