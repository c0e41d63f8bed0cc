#!/usr/bin/env bash
# usage: bench/schedules.sh [FILES_OF_10000_JOBS [THOUSANDS_OF_RUNS]]
# Measures what many scheduled jobs and many ended runs cost on three local nodes.
set -euo pipefail
files=${1:-10} thousands=${2:-1000}
# shellcheck source=bench/cluster.sh
. "$(dirname "$0")/cluster.sh"

# Each is due once a month, on a day that is not near.
for file in $(seq "$files"); do
    awk -v file="$file" -v day=$((($(date +%-d) + 10) % 28 + 1)) 'BEGIN { for (job = 0; job < 10000; job++)
        printf "[[job]]\nname = \"j%d-%d\"\nstart = { cron = \"%d %d %d * *\", tz = \"Europe/Berlin\" }\nstep = [{ program = [\"true\"] }]\n", file, job, job % 60, job % 24, day
    }' >"$dir/jobs.toml"
    timed "apply" quorun apply -f "$dir/jobs.toml"
done
timed "apply again" quorun apply -f "$dir/jobs.toml"
timed "job list" quorun job list
sleep 60
usage "scheduled"
idle "idle"

quorun job create probe --every 200ms -- sh -c "echo \$(date +%s%3N) \$QUORUN_DUE >> $dir/starts" >/dev/null
sleep 60
quorun job withdraw probe >/dev/null
while read -r started due; do echo $((started - $(date -d "$due" +%s%3N))); done <"$dir/starts" | sort -n |
    awk '{ late[NR] = $1 } END { print NR " starts, late by p50 " late[int(NR * 0.5)] " ms and p99 " late[int(NR * 0.99)] " ms" }'

# These jobs' dates have passed, so each raise ends a thousand runs as SKIPPED.
awk 'BEGIN { print "[[event]]\nname = \"e\""; for (job = 0; job < 1000; job++)
    printf "[[job]]\nname = \"e%d\"\nstart = { after_event = \"e\", end_date = 2020-01-01 }\nstep = [{ program = [\"true\"] }]\n", job
}' | quorun apply -f - >/dev/null
raise() {
    for _ in $(seq "$thousands"); do quorun event raise e; done
    quorun job start probe2 --wait 2>&1
}
quorun job create probe2 -- true >/dev/null
timed "ending the runs" raise
for filter in "" "--status skipped" "--status finished" "--status active" "--job e500"; do
    # shellcheck disable=SC2086
    timed "run list --last 1000 $filter" quorun run list --last 1000 $filter
done
timed "run list of all" quorun --json run list
usage "with the runs"
quorun client set --run-retention 1s >/dev/null
timed "clean-up" quorun job start quorun.cleanup --wait
usage "cleaned"
