#!/bin/sh
# Stands in for a C compiler in `cargo xtask cross`: it makes the output file, and leaves it empty.
# Only Microsoft's compiler knows this option.
[ "${1-}" != "-?" ] || exit 1
while [ $# -gt 1 ]; do
    if [ "$1" = -o ]; then : >"$2"; fi
    shift
done
