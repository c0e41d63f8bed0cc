#!/usr/bin/env bash
# usage: bench/console.sh [QUEUES [RUNS]]
set -euo pipefail
# shellcheck source=bench/cluster.sh
. "$(dirname "$0")/cluster.sh"

python3 "$(dirname "$0")/console.py" "${1:-1000000}" "${2:-100000}"
usage "afterwards"
