#!/bin/bash
# corral as a user has it: netd as a systemd service, and each engine as Debian sets it up.
set -euo pipefail
trap 'echo "service: failed at line $LINENO"; journalctl -u corral-netd -n 30 --no-pager' ERR
install /opt/run/corral /usr/local/bin/corral
id user &>/dev/null || useradd --create-home --groups docker --shell /bin/bash user
uid=$(id -u user)
loginctl enable-linger user
systemctl start "user@$uid" docker

as_user() {
    runuser -u user -- env -C /home/user "XDG_RUNTIME_DIR=/run/user/$uid" "CORRAL_ENGINE=$engine" \
        "DBUS_SESSION_BUS_ADDRESS=unix:path=/run/user/$uid/bus" bash -eo pipefail -c "$1"
}

corral netd install
[ "$(stat -c %U:%a /usr/local/libexec/corral-netd)" = root:755 ]
systemd-analyze security corral-netd | tail -1
for engine in podman docker; do
    echo "service: $engine"
    archive=$(echo /var/cache/corral-dev/base/*.tar)
    as_user "mkdir -p project .config/containers
        printf '[storage]\ndriver = \"overlay\"\n' >.config/containers/storage.conf
        $engine image inspect localhost/base &>/dev/null || $engine import $archive localhost/base
        cd project
        corral build --base localhost/base
        corral doctor
        corral selftest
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
    [ ! -e "$path" ] && [ ! -L "$path" ] || false
done
systemctl stop docker docker.socket containerd "user@$uid"
echo "service: passed"
