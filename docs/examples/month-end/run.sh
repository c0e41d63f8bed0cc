#!/bin/sh
# Plays one month-end on a running cluster, such as `quorun dev`: the statement is missing at first, and that is mended.
set -eu
cd "$(dirname "$0")"
statement=$(mktemp -u)
trap 'rm -f "$statement"' EXIT

show() {
    printf '\n$ quorun %s\n' "$*"
    quorun "$@"
}

waiting_run() {
    quorun job show "$1" | sed -n 's/^waiting run *//p'
}

quorun calendar import office holidays.ics | tail -n 1
show apply -f jobs.toml
show job list
bank=$(waiting_run read-bank)
close=$(waiting_run close-books)

# The third working day need not be waited for.
show job start open-period --wait
show event raise bank-file --argument "$statement"
quorun run wait "$close" > /dev/null 2>&1 || show run why "$close"

echo "2027-01-31;ACME;1200.00" > "$statement"
show run restart "$bank" --wait
show run wait "$close"
show run chain "$close"
