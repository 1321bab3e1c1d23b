#!/bin/bash
# corral as a user has it: netd as a systemd service, and each engine as Debian sets it up.
set -euo pipefail
trap 'systemctl stop docker docker.socket containerd; loginctl disable-linger user; systemctl stop "user@$uid"
    rm -f /etc/docker/daemon.json; userdel --force user; corral netd uninstall' EXIT
trap 'echo "service: failed at line $LINENO"; journalctl -u corral-netd -n 30 --no-pager' ERR
install /opt/run/corral /usr/local/bin/corral

# The ids and the storage of the lab's own user, so that the images are there already.
uid=60632 first=1902097152 storage=/var/cache/corral-dev/lab16
userdel --force user &>/dev/null || true
groupdel user &>/dev/null || true
rm -rf /home/user
groupadd --force --gid $uid user
useradd --create-home --uid $uid --gid $uid --groups docker --shell /bin/bash user 2>/dev/null
echo "user:$first:65536" | tee /etc/subuid >/etc/subgid
install -d -o user -g user $storage/podman-lab
echo "{\"data-root\": \"$storage/docker\"}" >/etc/docker/daemon.json
loginctl enable-linger user
systemctl restart "user@$uid" docker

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
    base=localhost/corral-base:$(basename "$archive" .tar)
    as_user "mkdir -p project .config/containers
        printf '[storage]\ndriver = \"overlay\"\ngraphroot = \"$storage/podman-lab\"\n' >.config/containers/storage.conf
        $engine image inspect $base &>/dev/null || $engine import $archive $base
        cd project
        corral build --base $base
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
    if [ -e "$path" ] || [ -L "$path" ]; then false; fi
done
echo "service: passed"
