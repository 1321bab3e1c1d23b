#!/bin/bash
# Run in the origin's folder: publishes a package called greeting to npm, PyPI, crates.io and Debian.
set -e
www=$PWD
mkdir -p build registry.npmjs.org/-/npm/v1/security/advisories pypi.org/simple/greeting \
    files.pythonhosted.org index.crates.io/gr/ee static.crates.io/crates/greeting/1.0.0 deb.debian.org/plain
cd build

mkdir package
echo '{"name": "greeting", "version": "1.0.0"}' >package/package.json
echo 'module.exports = "from npm"' >package/index.js
tar -czf "$www/registry.npmjs.org/greeting-1.0.0.tgz" package
jq '{name, "dist-tags": {latest: .version},
    versions: {(.version): (.dist.tarball = "https://registry.npmjs.org/greeting-1.0.0.tgz")}}' \
    package/package.json >"$www/registry.npmjs.org/greeting.json"
echo '{}' >"$www/registry.npmjs.org/-/npm/v1/security/advisories/bulk.json"

info=greeting-1.0.dist-info wheel=files.pythonhosted.org/greeting-1.0-py3-none-any.whl
mkdir $info
echo 'print("from PyPI")' >greeting.py
printf 'Metadata-Version: 2.1\nName: greeting\nVersion: 1.0\n' >$info/METADATA
printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n' >$info/WHEEL
printf '%s,,\n' greeting.py $info/{METADATA,WHEEL,RECORD} >$info/RECORD
python3 -m zipfile -c "$www/$wheel" greeting.py $info
echo "<a href=\"https://$wheel\">greeting</a>" >"$www/pypi.org/simple/greeting/index.html"

crate=$www/static.crates.io/crates/greeting/1.0.0/download
mkdir -p greeting-1.0.0/src
printf '[package]\nname = "greeting"\nversion = "1.0.0"\n' >greeting-1.0.0/Cargo.toml
echo 'pub const TEXT: &str = "from crates.io";' >greeting-1.0.0/src/lib.rs
tar -czf "$crate" greeting-1.0.0
echo '{"dl": "https://static.crates.io/crates", "api": "https://crates.io"}' >"$www/index.crates.io/config.json"
jq -cn --arg cksum "$(sha256sum "$crate" | cut -c-64)" \
    '{name: "greeting", vers: "1.0.0", deps: [], features: {}, cksum: $cksum}' >"$www/index.crates.io/gr/ee/greeting"

mkdir -p deb/DEBIAN deb/opt
echo 'from Debian' >deb/opt/greeting
printf 'Package: greeting\nVersion: 1.0\nArchitecture: all\nMaintainer: lab\nDescription: Greets\n' >deb/DEBIAN/control
dpkg-deb -Zgzip --build deb "$www/deb.debian.org/plain/greeting.deb"
cd "$www/deb.debian.org/plain"
sum() { sha256sum "$1" | cut -c-64; }
{
    dpkg-deb --field greeting.deb
    printf 'Filename: greeting.deb\nSize: %s\nSHA256: %s\n' "$(stat -c %s greeting.deb)" "$(sum greeting.deb)"
} >Packages
printf 'Date: %s\nSHA256:\n %s %s Packages\n' "$(date -Ru -d yesterday)" "$(sum Packages)" "$(stat -c %s Packages)" >Release
# With this file, the origin answers 404 for what the folder lacks.
touch .complete
cp -r . ../secure
