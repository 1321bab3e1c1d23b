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

/// Puts a package called `greeting` in each registry of the lab, in the registry's own layout.
fn publish(lab: &Lab) {
    let www = lab.served_path("any").unwrap();
    let script = concat!(
        include_str!("packages.sh"),
        include_str!("public_registries.sh")
    );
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
fn cargo_java_grpc_and_psql_work_with_no_setting() {
    let lab = &start(Engine::Podman, SLOW_PACKAGES);
    publish(lab);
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
