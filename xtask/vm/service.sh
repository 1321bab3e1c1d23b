#!/bin/bash
# corral as a user has it: netd as a systemd service, and each engine as Debian sets it up.
set -euo pipefail
trap 'drop_user; corral netd uninstall' EXIT
trap 'echo "service: failed at line $LINENO"; journalctl -u corral-netd -n 30 --no-pager' ERR
install /opt/run/corral /usr/local/bin/corral

# shellcheck source=xtask/vm/user.sh
. /opt/run/vm/user.sh
systemctl restart docker

corral netd install
[ "$(stat -c %U:%a /usr/local/libexec/corral-netd)" = root:755 ]
systemd-analyze security corral-netd | tail -1
for engine in podman docker; do
    echo "service: $engine"
    use_prepared_storage
    as_user "mkdir -p project
        cd project
        corral build --base $base
        corral doctor
        corral selftest
        corral init
        echo secret >$engine.env
        corral hide $engine.env
        corral list | grep running
        corral exec -- test ! -s $engine.env
        corral exec -- curl -sS https://blocked.test/ | grep 'corral blocked'"
    systemctl kill --signal=KILL corral-netd
    sleep "$LAB_TIME_SCALE"
    as_user "cd project
        corral exec -- curl -sS https://blocked.test/ | grep 'corral blocked'
        corral rm --all --yes
        corral proxy stop"
done
corral netd uninstall
for path in /run/corral /usr/local/libexec/corral-netd /etc/systemd/system/{,*.wants/}corral-netd.service; do
    if [ -e "$path" ] || [ -L "$path" ]; then false; fi
done
echo "service: passed"
