# shellcheck shell=bash
# Makes the guest's user, with the ids of the lab's own, whose images are there already.
uid=60632 first=1902097152 storage=/var/cache/corral-dev/lab16 engine=podman
archive=$(echo /var/cache/corral-dev/base/*.tar)
base=localhost/corral-base:$(basename "$archive" .tar)

userdel --force user &>/dev/null || true
groupdel user &>/dev/null || true
rm -rf /home/user
groupadd --force --gid $uid user
useradd --create-home --uid $uid --gid $uid --groups docker --shell /bin/bash user 2>/dev/null
echo "user:$first:65536" | tee /etc/subuid >/etc/subgid
install -d -o user -g user $storage/podman-lab
echo "{\"data-root\": \"$storage/docker\"}" >/etc/docker/daemon.json
loginctl enable-linger user
systemctl restart "user@$uid"

as_user() {
    runuser -u user -- env -C /home/user "XDG_RUNTIME_DIR=/run/user/$uid" "CORRAL_ENGINE=$engine" \
        "DBUS_SESSION_BUS_ADDRESS=unix:path=/run/user/$uid/bus" bash -eo pipefail -c "$1"
}

# A run that was interrupted leaves its containers there.
use_prepared_storage() {
    as_user "mkdir -p .config/containers
        printf '[storage]\ndriver = \"overlay\"\ngraphroot = \"$storage/podman-lab\"\n' >.config/containers/storage.conf
        $engine ps -aq | xargs -r $engine rm -f
        $engine image inspect $base &>/dev/null || $engine import $archive $base"
}

drop_user() {
    systemctl stop docker docker.socket containerd
    loginctl disable-linger user
    systemctl stop "user@$uid"
    rm -f /etc/docker/daemon.json
    userdel --force user
}
