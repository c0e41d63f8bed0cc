#!/usr/bin/env bash
# usage: bench/backlog.sh [QUEUES [UNITS_PER_QUEUE]]
# Fills three local nodes with a backlog that waits for a worker, measures what it costs, and deletes it.
set -euo pipefail

queues=${1:-1000000} depth=${2:-10}
# shellcheck source=bench/cluster.sh
. "$(dirname "$0")/cluster.sh"

throughput() {
    for _ in 1 2 3; do quorun bench ordered --seconds 5 | cut -d ' ' -f 1; done | sort -n | xargs echo "ordered, $1:"
}
units() {
    awk -v queues="$queues" -v depth="$depth" 'BEGIN {
        for (step = 0; step < depth; step++) for (order = 0; order < queues; order++)
            printf "{\"function\":\"ship\",\"queues\":[\"ORDER_%d\"],\"data\":{\"order\":%d,\"step\":%d,\"price\":%.9f,\"sku\":\"%.15f\"}}\n", order, order, step, rand(), rand()
    }'
}

throughput "with no backlog"
quorun queue register 'ORDER_*' >/dev/null
units | timed "send" quorun send --file - 2>/dev/null
# RocksDB is still compacting what was sent.
sleep 60
usage "filled"
for order in 7 $((queues / 2)) $((queues - 1)); do timed "queue show" quorun queue show "ORDER_$order"; done
# At a million queues, each of these prefixes covers 1,111: a page and a little more.
for prefix in 123 567 999; do timed "queue list" quorun queue list "ORDER_$prefix*"; done
throughput "beside the backlog"

# This unit would be cancelled if its node's lease lapsed.
quorun client create witness >/dev/null
quorun --client witness handler set sleep --function sleep -- sleep 1d >/dev/null
quorun --client witness queue register '*' --lost-after 2s --timeout 1d >/dev/null
quorun --client witness send sleep --queue W >/dev/null
timed "queue stop" quorun queue stop '*'
timed "queue restart" quorun queue restart '*'
usage "stopped and restarted"
timed "queue delete" quorun queue delete '*' --yes
echo "leases lost: $(quorun --client witness --json client list | grep -o '"attempts_failed":[0-9]*' | tail -n 1 | cut -d : -f 2)"
usage "deleted"
sleep 150
usage "150 s later"
