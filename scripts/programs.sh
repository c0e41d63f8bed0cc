#!/usr/bin/env bash
# Installs the programs that the tests drive, from Debian, or says which are missing.
set -euo pipefail

missing=()
python3 -c 'import ensurepip' 2>/dev/null || missing+=(python3-venv)
[[ -x /usr/bin/chromedriver ]] || missing+=(chromium-driver)
command -v promtool >/dev/null || missing+=(prometheus)
compgen -G '/usr/lib/postgresql/*/bin/initdb' >/dev/null || missing+=(postgresql)
compgen -G '/usr/lib/*/faketime' >/dev/null || missing+=(libfaketime)
# For the chaos tests, which only root can run.
((EUID != 0)) || command -v debootstrap >/dev/null || missing+=(debootstrap)
((${#missing[@]})) || exit 0

((EUID == 0)) || { echo "error: the tests need: apt-get install ${missing[*]}" >&2; exit 1; }
apt-get update -qq
DEBIAN_FRONTEND=noninteractive apt-get install -qq --yes --no-install-recommends "${missing[@]}" >/dev/null
