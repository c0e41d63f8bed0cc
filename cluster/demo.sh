#!/usr/bin/env bash
# Starts three nodes, runs a few orders and a job on them, and stays up until Ctrl-C.
set -euo pipefail

dir=$PWD/.quorun/demo
export QUORUN_PROFILE=$dir/admin.toml

show() {
    printf '\n\033[1m$ %s\033[0m\n' "$1"
    eval "$1"
}

quorun dev --dir "$dir" --nodes 3 >/dev/null &
dev=$!
trap 'kill $dev 2>/dev/null || true' EXIT
until quorun cluster status --wait 1s >/dev/null 2>&1; do
    kill -0 $dev 2>/dev/null || exit 1
    sleep 0.1
done

ORDERS=$dir/orders.log
: >"$ORDERS"
cat >"$dir/shop" <<SHOP
#!/bin/sh
echo "\$QUORUN_QUEUE \$(grep -o '"function":"[a-z]*"' | cut -d '"' -f 4) on \$QUORUN_NODE" >>"$ORDERS"
SHOP
chmod +x "$dir/shop"

show "quorun cluster status"
show "quorun handler set shop --function '*' -- .quorun/demo/shop"
show "quorun queue register 'ORDER_*'"
for step in reserve charge ship; do
    for order in 1 2 3; do
        printf '{"function": "%s", "queues": ["ORDER_%s"], "data": {"order": %s}}\n' $step $order $order
    done
done >"$dir/orders.jsonl"
show "quorun send --file .quorun/demo/orders.jsonl"
show "quorun queue wait 'ORDER_*' --timeout 30s"
show "cat .quorun/demo/orders.log"
show "quorun job submit --wait -- wc -l .quorun/demo/orders.log"

cat <<NEXT

The cluster stays up until Ctrl-C. In another terminal, try:
  export PATH=$(dirname "$(command -v quorun)"):\$PATH
  quorun send refund --queue ORDER_2 --data '{"order": 2}'
  quorun run list
  quorun bench ordered
NEXT
wait $dev
