#!/bin/sh
# Runs as container root, once, in a new container of any image.
# Arguments: the user's uid and gid, whether they get sudo, and corral's CA certificate.
set -eu
uid=$1 gid=$2 sudo=$3 authority=$4

# Written in place: an engine may have mounted these files.
replace_entry() {
    kept=$(grep -v -e '^agent:' -e "^[^:]*:[^:]*:$2:" "$1") || true
    printf '%s\n%s\n' "$kept" "$3" >"$1"
}
shell=$(command -v bash || command -v sh)
replace_entry /etc/passwd "$uid" "agent:x:$uid:$gid::/home/agent:$shell"
replace_entry /etc/group "$gid" "agent:x:$gid:"
[ ! -e /etc/shadow ] || grep -q '^agent:' /etc/shadow || echo 'agent:*:::::::' >>/etc/shadow

if [ "$sudo" = true ]; then
    mkdir -p /etc/sudoers.d
    printf 'Defaults !fqdn, !env_reset\nagent ALL=(ALL:ALL) NOPASSWD: ALL\n' >/etc/sudoers.d/corral
    chmod 440 /etc/sudoers.d/corral
fi

# The first is where update-ca-certificates will look when it next runs.
mkdir -p /usr/local/share/ca-certificates /etc/ssl/certs /usr/local/bin
echo "$authority" >/usr/local/share/ca-certificates/corral.crt
echo "$authority" >>/etc/ssl/certs/ca-certificates.crt

for agent in opencode claude codex; do
    [ -e "/usr/local/bin/$agent" ] || ln -sf "/opt/corral/agents/bin/$agent" "/usr/local/bin/$agent"
done

cat >>/etc/gitconfig <<'END'
[safe]
	directory = *
[credential "https://github.com"]
	helper = "!f() { t=${GH_TOKEN:-$GITHUB_TOKEN}; [ -z \"$t\" ] || printf 'username=x-access-token\\npassword=%s\\n' \"$t\"; }; f"
END
