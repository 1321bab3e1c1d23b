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
