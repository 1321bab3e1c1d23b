#!/bin/sh
# Wraps rustc for `cargo xtask fuzz`: adds libFuzzer's coverage to corral, not to its dependencies.
case " $* " in
*" --crate-name corral "* | *" --crate-name corral_fuzz "* | *" --crate-name fuzz "*)
    exec "$@" -Copt-level=1 -Cdebug-assertions -Cpasses=sancov-module \
        -Cllvm-args=-sanitizer-coverage-level=4 \
        -Cllvm-args=-sanitizer-coverage-inline-8bit-counters \
        -Cllvm-args=-sanitizer-coverage-pc-table \
        -Cllvm-args=-sanitizer-coverage-trace-compares
    ;;
esac
exec "$@"
