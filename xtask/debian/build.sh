#!/bin/bash
# build.sh BINARY OUT, in an empty folder but for the file `crates`. Prints the package's path.
set -euo pipefail
umask 022
binary=$1 out=$2 here=$(dirname "$0")
project=$here/../..
version=$("$binary" --version | cut -d' ' -f2 | sed 's/-/~/')
architecture=$(dpkg --print-architecture)
maintainer=${DEBFULLNAME:-The corral authors}" <${DEBEMAIL:-corral@example.invalid}>"
SOURCE_DATE_EPOCH=${SOURCE_DATE_EPOCH:-$(git -C "$project" log -1 --format=%ct 2>/dev/null || date +%s)}
export SOURCE_DATE_EPOCH

put() { install -Dm644 /dev/stdin "root/$1"; }

install -Ds "$binary" root/usr/bin/corral
sed 's|^ExecStart=[^ ]*|ExecStart=/usr/bin/corral|; /^Description=/a Documentation=man:corral-netd(1)' \
    "$project/corral/src/netd/corral-netd.service" | put lib/systemd/system/corral-netd.service
"$binary" completions bash | put usr/share/bash-completion/completions/corral
"$binary" completions zsh | put usr/share/zsh/vendor-completions/_corral
"$binary" completions fish | put usr/share/fish/vendor_completions.d/corral.fish
"$binary" man-pages root/usr/share/man/man1
gzip -9n root/usr/share/man/man1/*

doc=usr/share/doc/corral
{ cat "$here/copyright"; sed 's/^$/./; s/^/ /' "$project/LICENSE-MIT"; } | put $doc/copyright
gzip -9n <crates | put $doc/third-party-notices.gz
gzip -9n <"$project/CHANGELOG.md" | put $doc/NEWS.gz
printf 'corral (%s) unstable; urgency=medium\n\n  * See NEWS.gz.\n\n -- %s  %s\n' \
    "$version" "$maintainer" "$(date -Rud "@$SOURCE_DATE_EPOCH")" | gzip -9n | put $doc/changelog.gz
for page in "$project"/{README.md,SECURITY.md,docs/*}; do put "$doc/${page#"$project"/}" <"$page"; done

put usr/share/lintian/overrides/corral <<END
# A translation into Rust, which has the C library's messages.
corral: embedded-library libyaml [usr/bin/corral]
END

install -D -t root/DEBIAN "$here"/{postinst,prerm,postrm}
(cd root && find usr lib -type f -print0 | sort -z | xargs -0 md5sum) | put DEBIAN/md5sums
mkdir debian
touch debian/control
libraries=$(dpkg-shlibdeps -O root/usr/bin/corral | sed -n 's/^shlibs:Depends=//p')
put DEBIAN/control <<END
Package: corral
Version: $version
Architecture: $architecture
Maintainer: $maintainer
Installed-Size: $(du -sk --apparent-size root | cut -f1)
Depends: $libraries, ca-certificates, git (>= 1:2.36)
Recommends: podman (>= 4.3) | docker.io (>= 20.10) | docker-ce-cli, uidmap
Suggests: xdg-utils
Section: devel
Priority: optional
Description: sandbox for coding agents, with a network boundary on the host
 corral runs a coding agent unattended, in a container on one project folder.
 What may leave is enforced by eBPF and nftables that container root cannot
 touch. The agent holds only placeholders: a proxy on the host puts the real
 keys into allowed requests, and logs every decision.
END

package=$out/corral_${version}_$architecture.deb
dpkg-deb --root-owner-group --build root "$package" >&2
echo "$package"
