#!/bin/bash
# Follows packages.sh, with $TOKEN set: lists husky on npm, and publishes a package to each of a
# company's registries, one of them on its VPN.
npm=private-npm.lab.test pypi=pypi.acme.test
describe_npm registry.npmjs.org/husky/-/husky-9.1.7.tgz >registry.npmjs.org/husky.json
publish_npm $npm/repo @acme/ui 'module.exports = "private ui"'
publish_wheel $pypi/acme/simple $pypi/acme/files ledger 'NAME = "private ledger"'
echo "Bearer $TOKEN-npm" >$npm/.logins
echo "Basic $(printf 'ann:%s/pypi' "$TOKEN" | base64 -w0)" >$pypi/.logins
