#!/bin/sh
# Runs as container root, once, in a new container of any image.
# Arguments: the user's uid and gid, and whether they get sudo. Then, in base64, each certificate
# to trust ("root DATA") and the parts of the same as a Java store ("java DATA").
set -eu
uid=$1 gid=$2 sudo=$3
shift 3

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

mkdir -p /usr/local/share/ca-certificates /etc/ssl/certs /usr/local/bin
bundle=/etc/ssl/certs/ca-certificates.crt
echo >>$bundle
# A root that the image lacks also gets a file, where update-ca-certificates will look.
printf '%s\n' "$@" | awk -v bundle=$bundle '
    FILENAME == bundle { if (/^-----/) { known[body]; body = "" } else body = body $0; next }
    $1 == "root" && !($2 in known) {
        pem = "-----BEGIN CERTIFICATE-----\n"
        for (at = 1; at <= length($2); at += 64) pem = pem substr($2, at, 64) "\n"
        pem = pem "-----END CERTIFICATE-----"
        name = substr($2, length($2) - 15, 12)
        gsub(/[^A-Za-z0-9]/, "_", name)
        file = "/usr/local/share/ca-certificates/corral-" name ".crt"
        print pem >file
        close(file)
        print pem >>bundle
    }' $bundle -
printf '%s\n' "$@" | sed -n 's/^java //p' | base64 -d >/etc/ssl/corral.jks

for agent in opencode claude codex; do
    [ -e "/usr/local/bin/$agent" ] || ln -sf "/opt/corral/agents/bin/$agent" "/usr/local/bin/$agent"
done

# Defaults for the agents, and the note on their surroundings, which the host keeps current.
mkdir -p /etc/codex /etc/claude-code /etc/opencode
[ -e /etc/claude-code/CLAUDE.md ] || ln -sf /corral/from-host/note.md /etc/claude-code/CLAUDE.md
[ -e /etc/codex/config.toml ] || ln -sf /corral/from-host/codex.toml /etc/codex/config.toml
[ -e /etc/opencode/opencode.json ] || echo '{"instructions": ["/corral/from-host/note.md"]}' >/etc/opencode/opencode.json
[ -e /etc/claude-code/managed-settings.json ] || cat >/etc/claude-code/managed-settings.json <<'END'
{"skipDangerousModePermissionPrompt": true, "skipWebFetchPreflight": true}
END

grep -qs x-access-token /etc/gitconfig || cat >>/etc/gitconfig <<'END'
[include]
	path = /corral/from-host/gitconfig
[safe]
	directory = *
[credential "https://github.com"]
	helper = "!f() { t=${GH_TOKEN:-$GITHUB_TOKEN}; [ -z \"$t\" ] || printf 'username=x-access-token\\npassword=%s\\n' \"$t\"; }; f"
END
