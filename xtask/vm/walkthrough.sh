#!/bin/bash
# A new user's first hour, with the README's commands: from the package to nothing left.
set -euo pipefail
net=/run/internet
trap 'kill $internet; ip netns delete internet; : >/etc/resolv.conf; dpkg --purge corral 2>/dev/null
    cp $net/roots /etc/ssl/certs/ca-certificates.crt; drop_user' EXIT
trap 'echo "walkthrough: failed at line $LINENO"; journalctl -u corral-netd -n 30 --no-pager' ERR
# shellcheck source=xtask/vm/user.sh
. /opt/run/vm/user.sh
rm -f /usr/local/bin/corral

# The guest has no network, so the lab's internet plays the model API, npm and GitHub.
mkdir -p $net/www/github.com/lab
touch $net/witness
ip netns add internet
ip link add uplink type veth peer eth0 netns internet
printf '%s\n' 'address add 203.0.113.2/32 dev uplink' 'link set uplink up' 'route add 203.0.113.0/24 dev uplink' | ip -batch -
printf '%s\n' 'link set lo up' 'link set eth0 up' 'address add 203.0.113.80/32 dev eth0' \
    'route add local 203.0.113.0/24 dev lo' 'route add 203.0.113.2/32 dev eth0 table local' | ip -n internet -batch -
ip netns exec internet nft 'table ip lab { chain arrive { type filter hook prerouting priority mangle;
    meta l4proto tcp tproxy to 127.0.0.1:1; }; }'
ip netns exec internet sysctl -q net.ipv6.ip_nonlocal_bind=1
ip netns exec internet /opt/run/lab-internet $net &
internet=$!
until [ -e $net/ca.pem ]; do kill -0 $internet; sleep 1; done
echo 'nameserver 203.0.113.53' >/etc/resolv.conf
cp -n /etc/ssl/certs/ca-certificates.crt $net/roots
cat $net/ca.pem >>/etc/ssl/certs/ca-certificates.crt
while read -r url sum; do
    mkdir -p "$net/www/$(dirname "$url")"
    ln -s "/var/cache/corral-dev/dl/$sum" "$net/www/$url"
done </opt/run/pins
printf ghp_made_up_token >$net/www/github.com/.token
git init -q --bare -b main $net/www/github.com/lab/shop.git
chown -R user $net/www/github.com/lab
as_user "git config --global user.name User; git config --global user.email user@lab.test
    git init -q -b main shop; cd shop; printf 'test:\n\ttrue\n' >Makefile; git add .; git commit -qm Start
    git push -q $net/www/github.com/lab/shop.git main; git remote add origin https://github.com/lab/shop.git"

# Shows a command and what it prints, which must have each further argument in it.
type_in() {
    local said text
    printf '\n[%ss] $ %s\n' $SECONDS "$1"
    said=$(as_user "cd shop; $1" 2>&1 | tee /dev/stderr) || true
    for text in "${@:2}"; do grep -qF -- "$text" <<<"$said"; done
}
netd_runs_from() { [ "$(readlink "/proc/$(systemctl show -P MainPID corral-netd)/exe")" = "$1" ]; }

echo "walkthrough: install"
apt-get install -y -qq /opt/run/corral.deb
netd_runs_from /usr/bin/corral
systemctl is-enabled corral-netd
# A podman that was never used gets storage that does not copy each image.
type_in 'corral doctor' 'All is in place'
systemctl stop "user@$uid"
rm -rf /home/user/.local/share/containers /run/user/$uid/{containers,libpod,podman}
systemctl start "user@$uid"
use_prepared_storage

type_in "corral build --base $base" 'is ready'
type_in 'echo sk-proj-made-up-key | corral secret set OPENAI_API_KEY --global'
cat >/home/user/shop/task <<'END'
set -e
curl -fsS https://docs.example.com/ >notes
git switch -c feature
printf 'deploy:\n\ttrue\n' >>Makefile
git add notes Makefile
git commit -m 'Add a deploy step'
END
type_in "corral dev codex -- exec 'RUN:sh task'" 'The turn is done' 'corral allow docs.example.com'
type_in 'corral log --blocked' 'corral allow docs.example.com'
if grep docs.example.com $net/witness; then false; fi
type_in 'corral allow docs.example.com'
type_in "corral dev codex -- exec 'RUN:sh task'" 'Makefile'
grep -q 'Bearer sk-proj-made-up-key' $net/witness
type_in 'git log --oneline -1' 'Add a deploy step'

type_in 'echo ghp_made_up_token | corral secret set GH_TOKEN'
type_in 'corral exec -- git push -u origin feature' 'corral allow @github-push'
type_in 'corral allow @github-push'
type_in 'corral exec -- git push -u origin feature' 'new branch'
type_in 'corral review' '+deploy:'

echo "walkthrough: the package beside a build of one's own, and an upgrade"
/opt/run/corral netd install
netd_runs_from /usr/local/libexec/corral-netd
dpkg -i /opt/run/corral.deb
netd_runs_from /usr/local/libexec/corral-netd
corral netd install
netd_runs_from /usr/bin/corral
dpkg -i /opt/run/corral.deb
netd_runs_from /usr/bin/corral
systemctl is-enabled corral-netd
type_in 'corral exec -- curl -sS https://docs.example.com/' ok

echo "walkthrough: remove"
# A second tag saves the next run from importing the image again.
image=$(as_user 'corral build' | cut -d' ' -f1)
as_user "podman tag $image localhost/saved"
type_in 'corral purge --yes' 'Removed'
[ -z "$(as_user "podman ps -aq; podman images -q corral-sandbox; find . -name '*corral*' -not -path '*/.git/*'")" ]
as_user "podman tag localhost/saved $image"
type_in 'git log --oneline -1' 'Add a deploy step'
apt-get purge -y -qq corral
[ -z "$(find /etc /run /usr /var/lib -xdev -name '*corral*' -not -path "$net/*" | tee /dev/stderr)" ]
if pgrep -a corral; then false; fi
echo "walkthrough: passed"
