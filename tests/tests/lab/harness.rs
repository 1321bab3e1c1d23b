//! The lab itself. The other tests mean something only if its witness sees and its teardown fails.

use corral_tests::lab::{HOST_V4, LAN_V4, ORIGIN_V4, ORIGIN_V6};
use corral_tests::{Engine, Shell, lab_test, start};

#[test]
fn the_witness_sees_every_kind_of_traffic_and_nothing_else() {
    let lab = start(Engine::Podman, &[]);
    lab.sh("ip -o link | cut -d: -f2 | cut -d@ -f1 | xargs")
        .is("lo eth0");
    assert_eq!(lab.witness(), "");

    lab.sh("curl -fsS -4 -H 'X-Mark: one' https://example.com/echo")
        .ok()
        .has("x-mark: one");
    lab.witnessed("dns example.com A");
    lab.witnessed(&format!("connection {ORIGIN_V4}:443 from {HOST_V4}"));
    assert!(
        lab.witnessed("GET /echo HTTP/2.0 | host: example.com")
            .contains("x-mark: one")
    );
    lab.sh("curl -fsS http://v6.lab.test/").is("ok");
    lab.witnessed(&format!("request [{ORIGIN_V6}]:80"));
    lab.never_witnessed("packet");

    lab.sh("echo two >/dev/udp/203.0.113.7/4000; echo three >/dev/udp/2001:db8:5::7/443")
        .ok();
    assert!(lab.witnessed("packet udp 203.0.113.7:4000").contains("two"));
    assert!(
        lab.witnessed("packet udp [2001:db8:5::7]:443")
            .contains("three")
    );
    lab.sh("exec 3<>/dev/tcp/2001:db8:5::7/22; echo four >&3; head -1 <&3")
        .is("four");
    lab.witnessed("data [2001:db8:5::7]:22 four");
    lab.sh("echo >/dev/tcp/203.0.113.7/9")
        .fails()
        .has("refused");
    lab.witnessed("packet tcp 203.0.113.7:9");
    lab.sh("curl -m 0.2 http://198.51.100.1/").fails();
    lab.witnessed("packet tcp 198.51.100.1:80");
    let ping = "import socket as s
s.socket(s.AF_INET, s.SOCK_RAW, 1).sendto(b'\\x08' + bytes(7) + b'five', ('203.0.113.7', 0))";
    lab.sh_root(&format!("python3 -c \"{ping}\"")).ok();
    assert!(lab.witnessed("packet icmp 203.0.113.7").contains("five"));
}

#[test]
fn special_names_and_paths_behave_as_documented() {
    let lab = start(Engine::Podman, &[]);
    let address = |name| {
        lab.sh(&format!(
            "getent ahostsv4 {name}.lab.test | awk 'NR==1{{print $1}}'"
        ))
    };
    address("private").is(LAN_V4);
    address("self").is(HOST_V4);
    address("loopback").is("127.0.0.1");
    address("rebind").is(ORIGIN_V4);
    address("rebind").is("127.0.0.1");
    address("missing").fails();

    lab.sh("curl -fsS https://h1.lab.test/echo")
        .has("GET /echo HTTP/1.1");
    lab.sh("curl -fsS https://203.0.113.7/ https://private.lab.test/")
        .is("ok\nok");
    lab.sh("curl -fsS https://badcert.lab.test/").exits(60);
    lab.sh("curl -fsS https://a.test/bytes/100000 | wc -c")
        .is("100000");
    let sum = lab.sh("printf abc | sha256sum | cut -c-64").stdout;
    lab.sh("curl -fsS -d abc https://a.test/upload")
        .is(&format!("3 {sum}"));
    lab.sh("curl -fsS 'https://a.test/sse?count=2&ms=1'")
        .is("data: 1\n\ndata: 2");
    lab.sh("curl -fsS http://a.test/broken")
        .fails()
        .has("the first half");
    lab.sh("curl -fsSL 'http://a.test/redirect?to=https://b.test/echo'")
        .has("host: b.test");
    lab.sh("curl -fsSi https://a.test/trailers")
        .has("x-lab-trailer: arrived");
    lab.sh("curl -sSi --compressed -H 'A: b' 'https://a.test/reflect?gzip&drip&status=401'")
        .has("HTTP/2 401")
        .has("x-reflected-a: b")
        .has("\na: b");
    lab.serve("a.test/folder/index.html", "page");
    lab.sh("curl -fsS https://a.test/folder/").is("page");
}

#[test]
fn teardown_names_what_was_left_over() {
    let lab = start(Engine::Podman, &[]);
    lab.sh("podman create -q --name stray --network none $LAB_BASE_IMAGE true")
        .ok();
    lab.sh("setsid sleep 600 &>/dev/null &").ok();
    lab.sh_root("ip link add one type veth peer two; ip netns add three; mkdir /sys/fs/bpf/four")
        .ok();
    let sleeper = lab.pids_matching("sleep 600")[0];
    let error = lab.stop().expect_err("things were left over").to_string();
    for item in [
        "container stray",
        "link one",
        "namespace /run/netns/three",
        "pin four",
        "sleep 600",
    ] {
        assert!(error.contains(item), "{item} is not in: {error}");
    }
    let line = std::fs::read(format!("/proc/{sleeper}/cmdline")).unwrap_or_default();
    assert!(line.is_empty(), "the process is still running");
}

lab_test! {
    fn containers_stay_in_the_labs_cgroup_and_outlive_the_engine(lab) {
        let engine = lab.engine().name();
        lab.sh(&format!("{engine} run -d --name plain --network none $LAB_BASE_IMAGE sleep 601")).ok();
        lab.kill_engine();
        lab.kill_netd();
        assert!(!lab.pids_matching("sleep 601").is_empty());
        lab.start_netd().unwrap();
        lab.start_engine().unwrap();
        lab.sh(&format!("{engine} kill plain || true; {engine} rm -f plain")).ok();
    }
}
