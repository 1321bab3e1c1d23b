#!/bin/bash
# Follows packages.sh: publishes a package called greeting to npm, PyPI, crates.io and Debian.
www=$PWD
mkdir -p registry.npmjs.org/-/npm/v1/security/advisories index.crates.io/gr/ee \
    static.crates.io/crates/greeting/1.0.0 deb.debian.org/plain

publish_npm registry.npmjs.org greeting 'module.exports = "from npm"'
echo '{}' >registry.npmjs.org/-/npm/v1/security/advisories/bulk.json
publish_wheel pypi.org/simple files.pythonhosted.org greeting 'print("from PyPI")'

cd build || exit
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
cd "$www/deb.debian.org/plain" || exit
sum() { sha256sum "$1" | cut -c-64; }
{
    dpkg-deb --field greeting.deb
    printf 'Filename: greeting.deb\nSize: %s\nSHA256: %s\n' "$(stat -c %s greeting.deb)" "$(sum greeting.deb)"
} >Packages
printf 'Date: %s\nSHA256:\n %s %s Packages\n' "$(date -Ru -d yesterday)" "$(sum Packages)" "$(stat -c %s Packages)" >Release
# With this file, the origin answers 404 for what the folder lacks.
touch .complete
cp -r . ../secure
