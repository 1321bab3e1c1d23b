#!/bin/bash
# Run in the workspace, with $TOKEN set: a pnpm monorepo with husky, a Python service on uv, and the
# settings of the developer who works on them, some saved on Windows or kept among dotfiles.
set -e
mkdir -p .husky packages/web service ~/dotfiles ~/.ssh ~/.config/{gh,pip}
echo '{"private": true, "scripts": {"prepare": "husky"}, "devDependencies": {"husky": "9.1.7"}}' >package.json
echo '{"name": "web", "dependencies": {"@acme/ui": "1.0.0"}}' >packages/web/package.json
echo 'packages: ["packages/*"]' >pnpm-workspace.yaml
echo '@acme:registry=https://private-npm.lab.test/repo/' >.npmrc
echo 'printf "hook ran for "; whoami' >.husky/pre-commit
printf '%s\n' node_modules .venv .env >.gitignore
echo "STRIPE_KEY=$TOKEN-env" >service/.env
cat >service/pyproject.toml <<'END'
[project]
name = "service"
version = "1.0"
requires-python = ">=3.11"
dependencies = ["ledger"]

[[tool.uv.index]]
name = "acme"
url = "https://pypi.acme.test/acme/simple"
default = true
END
cat >service/query.py <<'END'
import socket, struct, sys
import ledger

server = socket.create_connection((sys.argv[1], 5432))
for kind, body in (b"", b"\0\3\0\0user\0lab\0database\0postgres\0\0"), (b"Q", b"select 'rows ' || 6 * 7\0"), (b"X", b""):
    server.sendall(kind + struct.pack("!I", len(body) + 4) + body)
print(ledger.NAME, b"rows 42" in server.makefile("rb").read())
END
git add .
git commit -qm 'Add the apps'
git remote set-url origin git@github.com:lab/project.git

printf '\xef\xbb\xbf; work\r\n//private-npm.lab.test/repo/:_authToken = "%s"\r\nfund=false # quiet\r\n' "\${ACME_TOKEN}" >~/dotfiles/npmrc
printf '@old:registry=https://old.acme.test\n//old.acme.test/:_auth=%s\n' "$(printf ann:old-password | base64)" >>~/dotfiles/npmrc
ln -s dotfiles/npmrc ~/.npmrc
printf '# work\r\n[global]\r\nindex-url =\r\n    https://ann:%s%%2Fpypi@pypi.acme.test/acme/simple/\r\n' "$TOKEN" >~/.config/pip/pip.conf
printf 'github.com:\n    user: ann\n    oauth_token: %s\n' "$TOKEN" >~/.config/gh/hosts.yml
ssh-keygen -q -t ed25519 -N '' -f ~/.ssh/id_ed25519
git config --global gpg.format ssh
git config --global user.signingKey ~/.ssh/id_ed25519.pub
git config --global commit.gpgSign true
