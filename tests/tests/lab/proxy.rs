//! Each kind of traffic fares through the proxy as it would without it.

use corral_tests::lab::ORIGIN_V6;
use corral_tests::{Engine, REAL, Shell, eventually, start};

use crate::credentials::curl_each;

/// Takes a host, a path, a token and a message. Prints the handshake and the first frame back.
pub const WEBSOCKET_CLIENT: &str = r#"
import socket, ssl, sys
host, path, token, message = sys.argv[1:]
link = ssl.create_default_context().wrap_socket(socket.create_connection((host, 443), 20), server_hostname=host)
link.sendall(f'''GET {path} HTTP/1.1\r\nHost: {host}\r\nAuthorization: Bearer {token}\r\nConnection: Upgrade\r
Upgrade: websocket\r\nSec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n'''.encode())
print(link.recv(4096).decode())
link.sendall(bytes([0x81, 0x80 | len(message), 0, 0, 0, 0]) + message.encode())
print(link.recv(4096).decode('ascii', 'ignore'))
"#;

#[test]
fn method_and_path_rules_hold_and_check_says_which_decides() {
    let lab = &start(Engine::Podman, &[]);
    lab.sh("corral allow 'GET https://docs.test/guide/**'; corral deny 'GET https://docs.test/guide/inner/**'").ok();
    curl_each(
        lab,
        &[
            ("https://docs.test/guide/open", "ok"),
            (
                "https://docs.test/shut",
                "corral allow 'GET https://docs.test/shut'",
            ),
            (
                "-I -w '%{http_code} %{exitcode}' https://docs.test/shut",
                "403 0",
            ),
            ("-I https://docs.test/guide/open", "HTTP/2 200"),
            ("-d a https://docs.test/guide/shut", "no rule allows"),
            ("https://docs.test/guide/inner/shut", "denied by"),
            ("--path-as-is https://docs.test/guide/../shut", "ambiguous"),
            ("-X PUT https://registry.npmjs.org/shut", "corral blocked"),
            ("-d a https://upload.pypi.org/shut", "corral blocked"),
            (
                "-X PUT https://crates.io/api/v1/crates/shut",
                "corral blocked",
            ),
        ],
    );
    lab.witnessed("/guide/open");
    lab.never_witnessed("shut");
    lab.sh("corral check https://docs.test/guide/open")
        .ok()
        .has("allowed by GET https://docs.test/guide/** (project)");
    lab.sh("corral check POST https://docs.test/guide/a")
        .exits(1)
        .has("corral allow 'POST");
    lab.sh("corral check docs.test/guide/inner/a")
        .exits(1)
        .has("denied by");
    lab.sh("corral check https://proxy.golang.org/a")
        .exits(1)
        .has("corral allow @go");
    lab.sh("corral check ssh://github.com/owner/repo")
        .exits(1)
        .has("names no port");
    lab.sh("corral check db.test:5432")
        .exits(1)
        .has("corral allow db.test:5432");
    lab.sh(&format!(
        "ANTHROPIC_API_KEY={REAL} corral check POST https://api.anthropic.com/v1/messages"
    ))
    .ok()
    .has("@anthropic")
    .has("@model-fetch")
    .has("placeholder of ANTHROPIC_API_KEY");
}

#[test]
fn streams_sockets_and_addresses_behave_as_they_do_outside() {
    let lab = &start(Engine::Podman, &[]);
    lab.sh(&format!("echo {REAL} | corral secret set KEY --host keyed.test
        for rule in keyed.test plain.test '*.lab.test' 203.0.113.7 '[2001:db8::7]:443' echo.test:7000 host:8123
        do corral allow $rule; done
        corral allow pinned.test --tunnel")).ok();
    lab.write("talk.py", WEBSOCKET_CLIENT);
    lab.exec("python3 talk.py plain.test /ws none hello")
        .has("101 Switching")
        .has("hello");
    // The server sends the message back, so this is how it would reflect the key.
    lab.exec(&format!(
        "python3 talk.py keyed.test /ws $KEY {}\"\"{}",
        &REAL[..4],
        &REAL[4..]
    ))
    .has("corral-placeholder-")
    .lacks(REAL);
    lab.witnessed(&format!("Bearer {REAL}"));

    for host in ["keyed.test", "plain.test"] {
        lab.spawn_exec(&format!(
            "curl -sN -m 20 'https://{host}/sse?count=2&ms=600000'"
        ))
        .wait_for("data: 1");
        lab.exec(&format!(
            "for version in --http1.1 --http2; do
            curl -s $version https://{host}/broken && exit 1
            curl -sSi $version -H 'TE: trailers' https://{host}/trailers | grep arrived; done"
        ))
        .ok();
    }
    lab.exec("head -c 300M /dev/zero | curl -sS -T - -H 'Expect: 100-continue' https://keyed.test/upload").has("314572800 ");
    let peak = format!(
        "awk '/VmHWM/ {{ print $2 < 150000 }}' /proc/{}/status",
        lab.pids_matching("corral proxy")[0]
    );
    lab.sh_root(&peak).is("1");

    let _server = lab.spawn("exec python3 -m http.server -b 127.0.0.1 8123");
    eventually("the host's server listens", || {
        lab.sh("curl -s 127.0.0.1:8123").status == 0
    });
    curl_each(
        lab,
        &[
            ("-i --http2 https://h1.lab.test/echo", "GET /echo HTTP/1.1"),
            ("--http1.1 https://plain.test/echo", "GET /echo HTTP/2.0"),
            ("https://v6.lab.test/", "ok"),
            ("https://203.0.113.7/", "ok"),
            ("'https://[2001:db8::7]/'", "ok"),
            ("http://host.corral.internal:8123/README.md", "# Project"),
            ("-v https://pinned.test/", "issuer: CN=corral lab"),
            ("https://pinned.test/echo", "GET /echo"),
            (
                "https://badcert.lab.test/never",
                "its TLS failed, so nothing was sent",
            ),
            ("https://private.lab.test/never", "--private"),
            (
                "--cacert /etc/ssl/certs/ISRG_Root_X1.pem --capath /tmp https://rejects.lab.test/never",
                "(60)",
            ),
        ],
    );
    lab.witnessed(&format!("request [{ORIGIN_V6}]:443"));
    lab.never_witnessed("/never");
    lab.sh("corral log --blocked --json")
        .has("corral allow rejects.lab.test --tunnel");

    lab.exec(
        r#"python3 -c '
import socket
link = socket.create_connection(("echo.test", 7000), 20)
link.sendall(b"half closed"); link.shutdown(socket.SHUT_WR)
print(link.makefile().read())'"#,
    )
    .is("half closed");
    lab.exec(
        "openssl s_client -connect plain.test:443 </dev/null 2>/dev/null |
        openssl verify -x509_strict -purpose sslserver -verify_hostname plain.test",
    )
    .has("OK");
}

#[test]
fn a_companys_proxy_and_its_authority_apply_upstream() {
    let lab = &start(Engine::Podman, &[]);
    let company = "export {http,https}_proxy=http://me:word@proxy.test:3128 no_proxy=direct.test";
    let curl = |url: &str| lab.sh(&format!("{company}; corral exec -- curl -sS {url}"));
    lab.sh("corral allow '*.test'; corral allow pinned.test --tunnel")
        .ok();
    curl("https://a.test/never").has("its TLS failed");
    lab.never_witnessed("/never");

    lab.sh_root("cat \"$(dirname $LAB_CA)/company-ca.pem\" >>/etc/ssl/certs/ca-certificates.crt")
        .ok();
    curl("https://a.test/through http://a.test/plain https://direct.test/direct").is("ok\nok\nok");
    assert!(
        lab.witnessed("CONNECT a.test:443")
            .contains("Basic bWU6d29yZA==")
    );
    assert!(lab.witnessed("/through").contains(":3128"));
    assert!(lab.witnessed("GET http://a.test/plain").contains(":3128"));
    assert!(lab.witnessed("/direct").contains(":443"));
    curl("https://pinned.test/tunnelled").is("ok");
    assert!(lab.witnessed("/tunnelled").contains(":3128"));
    lab.exec("env").lacks("proxy.test");
}

/// Each check raises if it fails.
const ODD_CLIENTS: &str = r#"
import socket, ssl, time
def hello_for(host):
    outbox = ssl.MemoryBIO()
    try: ssl.create_default_context().wrap_bio(ssl.MemoryBIO(), outbox, server_hostname=host).do_handshake()
    except ssl.SSLWantReadError: return outbox.read()
def with_grease_ech(hello):
    extension = bytes.fromhex('fe0d 003a 00 0001 0001 07 0020') + bytes(32) + bytes([0, 16]) + bytes(16)
    hello, at = bytearray(hello + extension), 43
    for width in 1, 2, 1: at += width + int.from_bytes(hello[at:at + width])
    for start, end in (3, 5), (6, 9), (at, at + 2):
        hello[start:end] = (int.from_bytes(hello[start:end]) + len(extension)).to_bytes(end - start)
    return hello
for host in 'plain.test', 'pinned.test':
    link, hello = socket.create_connection((host, 443), 20), with_grease_ech(hello_for(host))
    link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    for at in range(5, len(hello), 100):
        part = hello[at:at + 100]
        link.sendall(hello[:3] + len(part).to_bytes(2) + part)
        time.sleep(0.005)
    assert link.recv(6, socket.MSG_WAITALL)[::5] == bytes([22, 2]), 'no ServerHello'

try: socket.create_connection(('echo.test', 9), 20).recv(1); raise SystemExit('no reset')
except ConnectionResetError: pass
for _ in range(300):
    with socket.create_connection(('echo.test', 7000), 20) as link:
        link.sendall(b'a'); assert link.recv(1) == b'a'

# An AAAA and an HTTPS query each get NOERROR with no answer.
resolver = open('/etc/resolv.conf').read().split()[1]
for kind in 28, 65:
    with socket.socket(type=socket.SOCK_DGRAM) as link:
        link.settimeout(20)
        link.sendto(bytes.fromhex('0001 0100 0001 0000 0000 0000') + b'\5plain\4test\0' + bytes([0, kind, 0, 1]), (resolver, 53))
        reply = link.recv(512)
        assert reply[3] & 15 == 0 and reply[6:8] == bytes(2), reply
"#;

#[test]
fn unusual_handshakes_and_many_relays_work_and_leave_nothing_open() {
    let lab = &start(Engine::Podman, &[]);
    lab.sh(
        "for rule in plain.test echo.test:9 echo.test:7000; do corral allow $rule; done
        corral allow pinned.test --tunnel; corral exec -- true",
    )
    .ok();
    let folder = format!("/proc/{}/fd", lab.pids_matching("corral proxy")[0]);
    let descriptors = || std::fs::read_dir(&folder).unwrap().count();
    let before = descriptors();
    lab.write("odd.py", ODD_CLIENTS);
    lab.exec("python3 odd.py").ok();
    eventually("the relays' descriptors are closed", || {
        descriptors() < before + 20
    });
}
