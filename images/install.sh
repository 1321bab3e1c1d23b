#!/bin/sh
# Installs the listed packages and the pinned Node.js, pnpm and uv, where the base lacks them. A
# base that has them all needs no network.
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

# Fails, having fetched nothing, if this image is not to have the download.
fetch() {
    read -r _ url sha256 <<END
$(grep "^$1 " downloads.txt)
END
    [ -n "$url" ] || return 1
    curl -fsSL --retry 3 --cacert host-roots.pem -o archive "$url" || exit 1
    if ! echo "$sha256  archive" | sha256sum --check --status; then
        echo "$url does not have the SHA-256 $sha256, so nothing was installed" >&2
        exit 1
    fi
}
unpack() {
    mkdir -p "$1"
    tar -xf archive -C "$1" --strip-components=1 --no-same-owner
}

if ! command -v node >/dev/null && fetch node; then
    unpack /usr/local
fi
# The program takes the place of a stub among its scripts, and looks for node-gyp beside itself.
if ! command -v pnpm >/dev/null && fetch pnpm-scripts; then
    unpack /usr/local/lib/pnpm
    fetch pnpm
    tar -xf archive -C /usr/local/lib/pnpm --strip-components=1 --no-same-owner package/pnpm
    ln -s ../lib/pnpm/pnpm ../lib/pnpm/pnpx /usr/local/bin/
fi
if ! command -v uv >/dev/null && fetch uv; then
    unzip -qjo archive '*.data/scripts/*' -d /usr/local/bin
    chmod 755 /usr/local/bin/uv /usr/local/bin/uvx
fi
rm -f archive host-roots.pem
