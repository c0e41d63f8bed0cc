#!/usr/bin/env bash
# A small shop on three nodes: orders flow, one is stuck, and a night chain runs every three minutes.
set -euo pipefail

here=$(cd "$(dirname "$0")" && pwd)
dir=${1:-$PWD/.quorun/demo}
export QUORUN_PROFILE=$dir/admin.toml

# The nodes find the shop's program on their PATH.
PATH=$here:$PATH quorun dev --dir "$dir" --nodes 3 >/dev/null &
dev=$!
trap 'kill $dev 2>/dev/null || true' EXIT
until quorun cluster status --wait 1s >/dev/null 2>&1; do
    kill -0 $dev 2>/dev/null || exit 1
    sleep 0.1
done

order() {
    for step in reserve charge ship; do
        printf '{"function": "%s", "queues": ["ORDER_%s"], "data": {"order": %s, "price": %s}}\n' $step "$1" "$1" "$2"
    done
}

{
    quorun apply -f "$here/shop.toml"
    quorun job start close-tills
    if [[ -z $(quorun --json queue list ORDER_17 | tr -d '[]') ]]; then
        order 17 null | quorun send --file -
        quorun send invoice --queue ORDER_17 --queue CUSTOMER_4 --data '{"order": 17, "customer": 4}'
    fi
} >/dev/null

cat <<NEXT
A small shop is running on three nodes, until Ctrl-C. Order 17 is stuck: find out why, and mend it.

  $(quorun console)

That link logs in once; quorun console prints another. In another terminal, try:
  export PATH=$(dirname "$(command -v quorun)"):\$PATH
  quorun queue why CUSTOMER_4
  quorun run list
NEXT

next=1000
while kill -0 $dev 2>/dev/null; do
    count=$((2 + RANDOM % 4 + SECONDS / 20 % 3 * 2))
    for number in $(seq $next $((next + count - 1))); do order "$number" $((5 + RANDOM % 95)); done |
        quorun send --file - >/dev/null || true
    next=$((next + count))
    sleep 1
done
