#!/usr/bin/env bash
# Measures outbound queues and periodic messages, between two local clusters of three nodes.
set -euo pipefail
# shellcheck source=bench/cluster.sh
. "$(dirname "$0")/cluster.sh"

quorun init "$dir/far" --node a=127.0.0.1:7710 --node b=127.0.0.1:7712 --node c=127.0.0.1:7714 >/dev/null
for node in a b c; do
    quorun serve --config "$dir/far/$node/quorun.toml" 2>/dev/null &
    others+=($!)
done
quorun --profile "$dir/far/admin.toml" cluster status --wait 30s >/dev/null
python3 "$(dirname "$0")/delay.py" 7720 7710 20 &
others+=($!)
profile() { printf 'addresses = ["127.0.0.1:%s"]\n%s\n' "$1" "$(grep token "$dir/far/admin.toml")"; }
profile 7720 | quorun destination set slow --cluster - --store >/dev/null
profile 7722 | quorun destination set dead --cluster - --store >/dev/null

# units COUNT QUEUES, with 256 bytes each
units() {
    awk -v count="$1" -v queues="$2" 'BEGIN { for (unit = 0; unit < count; unit++)
        printf "{\"function\":\"f\",\"queues\":[\"Q%d\"],\"data\":\"%0254d\"}\n", unit % queues, unit }'
}
drain() {
    quorun destination stop slow >/dev/null
    units 50000 1 | quorun send --file - --to slow >/dev/null
    quorun destination start slow >/dev/null
    timed "50,000 units of one queue, $1" quorun queue wait Q0 --to slow
}
attempts() { quorun --json destination list | grep -o '"attempts_failed":[0-9]*' | head -n 1 | cut -d : -f 2; }

for _ in 1 2 3; do drain "20 ms each way"; done
units 10000 10000 | quorun send --file - --to dead >/dev/null
before=$(attempts) start=$SECONDS
for _ in 1 2 3; do drain "beside 10,000 queues to a dead destination"; done
echo "probes: $(($(attempts) - before)) in $((SECONDS - start)) s, after $before attempts that found it down"
quorun queue delete '*' --to dead --yes >/dev/null

sleep 70
idle "idle"
for file in $(seq 10); do
    awk -v file="$file" 'BEGIN { for (message = 0; message < 10000; message++)
        printf "[[periodic]]\nname = \"p%d-%d\"\nqueue = \"Q%d\"\nfunction = \"f\"\nevery = \"1h\"\nstart = 2099-01-01T00:00:00Z\n", file, message, message
    }' | quorun apply -f - >/dev/null
done
sleep 70
idle "with 100,000 periodic messages"
usage "at the end"
