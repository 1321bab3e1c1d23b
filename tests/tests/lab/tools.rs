//! Ordinary tools do their usual job inside, with no flag or variable from the user.

use corral_tests::{
    Background, Engine, Lab, REAL, Shell, assert_no_real_secret, eventually, lab_test, run_for,
    start,
};

const SLOW_PACKAGES: &[&str] = &[
    "cargo",
    "default-jre-headless",
    "postgresql-client",
    "python3-grpcio",
];
/// For each architecture, the address under `files.pythonhosted.org` and the SHA-256.
const UV: [(&str, &str, &str); 2] = [
    (
        "x86_64",
        "packages/82/2e/71128f4d8235d7d82560f0c9ab305f26880a2122e4402f464dff7aae14f1/uv-0.14.0-py3-none-manylinux2014_x86_64.manylinux_2_17_x86_64.whl",
        "db600d1278ae358b79cad74f956e1e147a9d234303dbf67c2749bb9f0446bb66",
    ),
    (
        "aarch64",
        "packages/c0/6d/7b67b9def9b7f3fa40141c2fba461f33e88d3c55f0be90e55c77386b201d/uv-0.14.0-py3-none-manylinux_2_28_aarch64.whl",
        "48006965143d897c13ea391911db5611305bddbfb87cd3703ee5ffe72515a471",
    ),
];

/// Puts a package called `greeting` in each registry of the lab, in the registry's own layout.
fn publish(lab: &Lab) {
    let www = lab.served_path("any").unwrap();
    let script = include_str!("registries.sh");
    lab.sh_root(&format!("cd {}\n{script}", www.parent().unwrap().display()))
        .ok();
}

lab_test! {
    fn everyday_tools_work_with_no_setting(lab) {
        publish(lab);
        lab.exec(r#"mkdir /tmp/try; cd /tmp/try; page=https://pypi.org/echo
            curl -fsS $page; wget -qO- $page
            node -e "fetch('$page').then(reply => reply.text()).then(console.log)"
            python3 -c "import urllib.request as web; print(web.urlopen('$page').read().decode())""#).ok();
        assert_eq!(lab.witness().matches("GET /echo").count(), 4);
        lab.exec("python3 -c 'import sys; assert sys.version_info >= (3, 13)'; cd /tmp/try
            npm install greeting >&2; npm audit >&2; node -p 'require(\"greeting\")'
            pip install --target . greeting >&2; python3 -m greeting").is("from npm\nfrom PyPI");
        lab.witnessed("POST /-/npm/v1/security/advisories/bulk");
        // The lab cannot sign as Debian.
        lab.exec_root("rm -f /etc/apt/sources.list.d/*
            printf 'deb [trusted=yes] %s://deb.debian.org/%s ./\n' http plain https secure >/etc/apt/sources.list
            apt-get update --error-on=any >&2; apt-get install -y greeting >&2; cat /opt/greeting").is("from Debian");
    }
}

#[test]
#[ignore = "slow tier"]
fn uv_cargo_java_grpc_and_psql_work_with_no_setting() {
    let lab = &start(Engine::Podman, SLOW_PACKAGES);
    publish(lab);
    let (_, path, sha256) = UV
        .into_iter()
        .find(|uv| uv.0 == std::env::consts::ARCH)
        .unwrap();
    let url = format!("https://files.pythonhosted.org/{path}");
    let wheel = xtask::cache::download(&url, sha256).unwrap();
    std::os::unix::fs::symlink(wheel, lab.served_path(&url["https://".len()..]).unwrap()).unwrap();
    lab.serve(
        "pypi.org/simple/uv/index.html",
        format!("<a href=\"{url}\">uv</a>"),
    );
    lab.exec(
        "cd /tmp; python3 -m venv tools; tools/bin/pip install -q uv
        tools/bin/uv run --with greeting python -m greeting",
    )
    .is("from PyPI");

    lab.exec(
        r#"cargo new -q /tmp/app; cd /tmp/app; cargo add -q greeting
        echo 'fn main() { println!("{}", greeting::TEXT) }' >src/main.rs; cargo run -q"#,
    )
    .is("from crates.io");

    lab.sh(&format!("echo {REAL} | corral secret set KEY --host grpc.test
        for rule in @maven grpc.test host:5432; do corral allow $rule; done; corral allow pinned.test --tunnel")).ok();
    lab.write("Get.java", "class Get { public static void main(String[] urls) throws Exception {
        for (var url : urls) java.net.URI.create(url).toURL().openStream().transferTo(System.out); } }");
    lab.exec("java Get.java https://repo1.maven.org/maven2/ https://pinned.test/")
        .is("ok\nok");
    lab.exec("keytool -list -keystore /etc/ssl/corral.jks -storepass changeit")
        .ok()
        .has("trustedCertEntry");

    // Each message is sent only once the last has come back, so neither way may be buffered.
    lab.write(
        "call.py",
        r#"
import grpc, os, queue
channel, outbox = grpc.secure_channel('grpc.test', grpc.ssl_channel_credentials()), queue.Queue()
token = [('authorization', 'Bearer ' + os.environ['KEY'])]
call = channel.stream_stream('/lab.Echo/Each')(iter(outbox.get, None), metadata=token, timeout=30)
for message in b'one', b'x' * 3_000_000:
    outbox.put(message)
    assert next(call) == message
outbox.put(None)
print(list(call), call.code())"#,
    );
    lab.exec("python3 call.py").is("[] StatusCode.OK");
    assert!(lab.witnessed("POST /lab.Echo/Each").contains(REAL));

    let server = lab.spawn(
        "PATH=$(ls -d /usr/lib/postgresql/*/bin | tail -1):$PATH
        initdb --no-sync -A trust ~/database; exec postgres -D ~/database -k ~",
    );
    server.wait_for("ready to accept connections");
    lab.exec("psql -h host.corral.internal -U lab -Atc 'select 6 * 7' postgres")
        .is("42");
    stop(server);
    assert_no_real_secret(lab);
}

fn stop(mut server: Background) {
    server.signal("INT");
    eventually("the server has ended", || !server.is_running());
}

#[test]
#[ignore = "slow tier"]
fn a_large_clone_streams_with_flat_memory() {
    let lab = &start(Engine::Podman, &[]);
    let owner = crate::github::set_up(lab);
    lab.sh(&format!(r#"cd {owner}/private.git; git config core.compression 0; git config core.bigFileThreshold 1m
        for n in $(seq 10); do
            printf 'commit refs/heads/main\ncommitter a <a@lab.test> 0 +0000\ndata 0\nM 644 inline %s\ndata 52428800\n' $n
            head -c 50M /dev/urandom
        done | git fast-import --force --quiet"#)).ok();
    let clone = "git clone -q https://github.com/lab/private /tmp/large; cat /tmp/large/* | wc -c";
    run_for(
        600,
        lab.command("corral")
            .args(["exec", "--", "sh", "-ec", clone]),
    )
    .is("524288000");
    let proxy = lab.pids_matching("corral proxy")[0];
    lab.sh_root(&format!(
        "awk '/VmHWM/ {{ print $2 < 150000 }}' /proc/{proxy}/status"
    ))
    .is("1");
}
