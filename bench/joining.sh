#!/usr/bin/env bash
# A fourth node joins a cluster that holds 2 GiB, while sends go on. It is killed on the way, and started again.
set -euo pipefail
source "$(dirname "$0")/cluster.sh"

for _ in $(seq 64); do
    head -c $((24 << 20)) /dev/urandom | base64 -w $((256 << 10)) | sed 's/.*/{"function":"f","queues":["BULK"],"data":"&"}/' >"$dir/units"
    quorun send --file "$dir/units" >/dev/null 2>&1
done
usage "filled"

send_on() { while [[ ! -e $dir/joined ]]; do quorun send f --queue LIVE >/dev/null 2>&1 || echo failed; echo sent; done; }
send_on >"$dir/sends" &
sender=$!
others+=("$sender")
start() { quorun serve --config "$dir/d/quorun.toml" 2>>"$dir/d.log" & }

quorun node add d=127.0.0.1:7706 --like "$dir/a/quorun.toml" >/dev/null
start
others+=($!)
until (($(du -sm "$dir/d" 2>/dev/null | cut -f 1) > 500)); do sleep 0.05; done
kill -9 $!
echo "killed with $(du -sm "$dir/d" | cut -f 1) MiB"
wait $! || true
start
pids+=($!)
timed "joined" quorun cluster status --wait 3m
touch "$dir/joined"
wait "$sender"
echo "meanwhile $(grep -c sent "$dir/sends") sends, of which $(grep -c failed "$dir/sends" || true) failed"
usage "at the end, the new node's memory last"
timed "verify" quorun cluster verify
