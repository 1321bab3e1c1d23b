#!/bin/bash
# Runs as root in the guest of `cargo xtask vm`, which unpacks it and the binaries in /opt/run.
set -u
cd /opt/run || exit
export HOME=/root LAB_BINARIES=/opt/run LAB_FIRST_SLOT=16
LAB_TIME_SCALE=$(cat time-scale)
export LAB_TIME_SCALE

mount --mkdir /dev/vdc /var/cache/corral-dev/lab16 || exit

echo "vm: Linux $(uname -r), $(stat -fc %T /sys/fs/cgroup), $(systemctl --version | head -1)"
failed=0
filters=()
while read -r filter; do
    if [ "$filter" = service ] || [ "$filter" = walkthrough ]; then
        "vm/$filter.sh" </dev/null 2>&1 | cat
        [ "${PIPESTATUS[0]}" = 0 ] || failed=1
    else
        filters+=("$filter")
    fi
done <filters

if [ ${#filters[@]} -gt 0 ]; then
    ./tests --color=never --test-threads=1 "${filters[@]}" | tee /run/tests.log
    grep -q '^test result: ok\. [1-9]' /run/tests.log || failed=1
fi
if [ $failed = 0 ]; then echo "vm: passed"; else echo "vm: failed"; fi
