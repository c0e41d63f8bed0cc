# Sourced by the benchmarks: starts three local nodes in $dir. At exit it ends them, and the processes in $others.
dir=$(mktemp -d)
pids=() others=()
trap 'kill "${pids[@]}" "${others[@]}" 2>/dev/null; wait; rm -rf "$dir"' EXIT
export QUORUN_PROFILE=$dir/admin.toml

quorun init "$dir" --node a=127.0.0.1:7700 --node b=127.0.0.1:7702 --node c=127.0.0.1:7704 >/dev/null
for node in a b c; do
    quorun serve --config "$dir/$node/quorun.toml" 2>"$dir/$node.log" &
    pids+=($!)
done
quorun cluster status --wait 30s >/dev/null

# timed LABEL COMMAND...
timed() {
    local label=$1 start=${EPOCHREALTIME/./}
    shift
    "$@" >"$dir/output"
    echo "$label: $(((${EPOCHREALTIME/./} - start) / 1000)) ms; $(tail -n 1 "$dir/output" | cut -c 1-70)"
}

usage() {
    echo "$1: disk $(du -sm "$dir"/[abc]/data | cut -f 1 | xargs) MiB;" \
        "peak memory $(for pid in "${pids[@]}"; do awk '/VmHWM/ { print int($2 / 1024) }' "/proc/$pid/status"; done | xargs) MiB;" \
        "Raft term $(grep -o 'term=[0-9]*' "$dir/a.log" | tail -n 1 | cut -d = -f 2)"
}

# Each node's share of a core over 30 s, in which the benchmark asks for nothing.
idle() {
    ticks() { for pid in "${pids[@]}"; do awk '{ print $14 + $15 }' "/proc/$pid/stat"; done; }
    echo "$1: $(paste <(ticks) <(sleep 30; ticks) | awk '{ printf "%.1f%% ", ($2 - $1) / 30 }')of a core"
}
