#!/bin/bash
# Run in the origin's folder, with $TOKEN set: lists husky on npm, and publishes a package to each
# of a company's registries, one of them on its VPN.
set -e
www=$PWD npm=private-npm.lab.test pypi=pypi.acme.test
mkdir -p build/package $npm/repo/@acme $pypi/acme/{simple/ledger,files}
echo "Bearer $TOKEN-npm" >$npm/.logins
echo "Basic $(printf 'ann:%s/pypi' "$TOKEN" | base64 -w0)" >$pypi/.logins
cd build

describe() {
    tar -xzOf "$www/$1" package/package.json | jq --arg tarball "https://$1" \
        --arg integrity "sha512-$(openssl dgst -sha512 -binary "$www/$1" | base64 -w0)" \
        '{name, "dist-tags": {latest: .version}, time: {(.version): "2025-01-01T00:00:00Z"},
        versions: {(.version): (.dist = {$tarball, $integrity})}}'
}
describe registry.npmjs.org/husky/-/husky-9.1.7.tgz >"$www/registry.npmjs.org/husky.json"
echo '{"name": "@acme/ui", "version": "1.0.0"}' >package/package.json
echo 'module.exports = "private ui"' >package/index.js
tar -czf "$www/$npm/repo/ui-1.0.0.tgz" package
describe $npm/repo/ui-1.0.0.tgz >"$www/$npm/repo/@acme/ui.json"

info=ledger-1.0.dist-info wheel=files/ledger-1.0-py3-none-any.whl
mkdir $info
echo 'NAME = "private ledger"' >ledger.py
printf 'Metadata-Version: 2.1\nName: ledger\nVersion: 1.0\n' >$info/METADATA
printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n' >$info/WHEEL
printf '%s,,\n' ledger.py $info/{METADATA,WHEEL,RECORD} >$info/RECORD
python3 -m zipfile -c "$www/$pypi/acme/$wheel" ledger.py $info
echo "<a href=\"../../$wheel\">ledger</a>" >"$www/$pypi/acme/simple/ledger/index.html"
