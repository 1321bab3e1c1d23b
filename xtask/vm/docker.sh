#!/bin/sh
# The first process of the guest that plays Docker's VM. The kernel's command line sets $share, the
# lab user's home folder. The lab sends lines of shell to the second serial port.
export PATH=/usr/sbin:/usr/bin:/sbin:/bin
mount -t tmpfs run /run
mount -t cgroup2 cgroup2 /sys/fs/cgroup
mount -t securityfs securityfs /sys/kernel/security
mkdir -p /dev/pts /dev/shm
mount -t devpts devpts /dev/pts
modprobe -a virtio_net virtio_rng virtiofs
mount --mkdir -t virtiofs share "${share:?}"
mount --make-rshared /
ip link set lo up
ip link set eth0 up
ip address add 192.0.2.2/30 dev eth0
ip route add default via 192.0.2.1
echo nameserver 203.0.113.53 >/etc/resolv.conf

containerd &
start_docker() {
    rm -f /run/docker.pid
    dockerd --containerd=/run/containerd/containerd.sock --bridge=none --iptables=false \
        --tls=false --host=tcp://192.0.2.2:2375 &
    docker=$!
}
kill_docker() {
    kill -9 "$docker"
}
power_off() {
    kill "$docker"
    wait "$docker"
    sync
    echo o >/proc/sysrq-trigger
}
start_docker
while read -r line; do
    eval "$line"
done </dev/ttyS1
