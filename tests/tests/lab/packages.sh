#!/bin/bash
# Makes packages for the lab's registries. Each function runs in the origin's folder.
set -e

# describe_npm HOST/PATH: prints the registry's document for that tarball.
describe_npm() {
    tar -xzOf "$1" package/package.json | jq --arg tarball "https://$1" \
        --arg integrity "sha512-$(openssl dgst -sha512 -binary "$1" | base64 -w0)" \
        '{name, "dist-tags": {latest: .version}, time: {(.version): "2025-01-01T00:00:00Z"},
        versions: {(.version): (.dist = {$tarball, $integrity})}}'
}

# publish_npm REGISTRY NAME SOURCE
publish_npm() {
    local tarball=$1/${2##*/}-1.0.0.tgz
    mkdir -p build/package "$(dirname "$1/$2")"
    echo "{\"name\": \"$2\", \"version\": \"1.0.0\"}" >build/package/package.json
    echo "$3" >build/package/index.js
    tar -czf "$tarball" -C build package
    describe_npm "$tarball" >"$1/$2.json"
}

# publish_wheel INDEX FILES NAME SOURCE
publish_wheel() {
    local info=$3-1.0.dist-info wheel=$2/$3-1.0-py3-none-any.whl
    mkdir -p "build/$info" "$1/$3" "$2"
    echo "$4" >"build/$3.py"
    printf 'Metadata-Version: 2.1\nName: %s\nVersion: 1.0\n' "$3" >"build/$info/METADATA"
    printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n' >"build/$info/WHEEL"
    printf '%s,,\n' "$3.py" "$info"/{METADATA,WHEEL,RECORD} >"build/$info/RECORD"
    python3 -m zipfile -c "$wheel" "build/$3.py" "build/$info"
    echo "<a href=\"https://$wheel\">$3</a>" >"$1/$3/index.html"
}
