#!/bin/sh
# Installs the listed packages that the base lacks. A base that has them all needs no network.
set -eu
if ! command -v apt-get >/dev/null; then
    echo "The base has no apt. Use one from Debian or Ubuntu, or run: corral init --image REF" >&2
    exit 1
fi
set --
while read -r package; do
    dpkg-query -W -f '${Status}' "$package" 2>/dev/null | grep -q 'ok installed' || set -- "$@" "$package"
done </usr/share/corral/packages.txt
[ $# -gt 0 ] || exit 0
export DEBIAN_FRONTEND=noninteractive
apt-get update
apt-get install -y --no-install-recommends "$@"
rm -rf /var/lib/apt/lists/*
