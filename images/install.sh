#!/bin/sh
# Installs the listed packages and the pinned Node.js, where the base lacks them. A base that has
# them all needs no network.
set -eu
cd /usr/share/corral
if ! command -v apt-get >/dev/null; then
    echo "The base has no apt. Use one from Debian or Ubuntu, or run: corral init --image REF" >&2
    exit 1
fi
set --
while read -r package; do
    dpkg-query -W -f '${Status}' "$package" 2>/dev/null | grep -q 'ok installed' || set -- "$@" "$package"
done <packages.txt
if [ $# -gt 0 ]; then
    export DEBIAN_FRONTEND=noninteractive
    apt-get update
    apt-get install -y --no-install-recommends "$@"
    rm -rf /var/lib/apt/lists/*
fi

if read -r url sha256 <node.txt && ! command -v node >/dev/null; then
    curl -fsSL --retry 3 --cacert host-roots.pem -o node.tar.xz "$url"
    if ! echo "$sha256  node.tar.xz" | sha256sum --check --status; then
        echo "$url does not have the SHA-256 $sha256, so nothing was installed" >&2
        exit 1
    fi
    tar -xJf node.tar.xz -C /usr/local --strip-components=1 --no-same-owner
fi
rm -f node.tar.xz host-roots.pem
