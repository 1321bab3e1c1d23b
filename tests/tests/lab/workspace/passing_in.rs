use corral_tests::{Shell, eventually, lab_test};

use super::{host, inside, kill_keepers};

const CDI: &str = "cdiVersion: 0.5.0
kind: nvidia.com/gpu
devices:
- name: all
  containerEdits:
    deviceNodes:
    - {path: /dev/nvidia0, hostPath: /dev/zero}
containerEdits:
  env: [NVIDIA_VISIBLE_DEVICES=void]
  mounts:
  - {hostPath: /etc/cdi/driver, containerPath: /usr/lib/libcuda.so.9, options: [ro, bind]}
  hooks:
  - hookName: createContainer
    path: /usr/bin/nvidia-cdi-hook
    args: [nvidia-cdi-hook, create-symlinks, --link, 'libcuda.so.9::/usr/lib/libcuda.so']
";

/// Prints the first byte of the server's answer to a client with no cookie: 1 admits it.
const X_CLIENT: &str = r#"python3 -c '
import os, socket
server = socket.socket(socket.AF_UNIX)
server.connect("/tmp/.X11-unix/X" + os.environ["DISPLAY"][1:])
server.send(b"l\0\x0b\0" + bytes(8))
print(server.recv(1)[0])'"#;

lab_test! {
    fn ports_a_display_and_gpus_pass_and_egress_stays_shut(lab) {
        lab.sh("corral init --nvidia").fails().has("nvidia-ctk cdi generate");
        lab.sh("corral init --x11").fails().has("DISPLAY is not set");
        lab.sh_root(&format!("mkdir -p /etc/cdi; echo made-up >/etc/cdi/driver; echo {} >/etc/cdi/nvidia.yaml", corral_tests::quote(CDI))).ok();
        // The lab has its own abstract sockets and ports, but shares /tmp with the machine.
        let number = lab.user().uid % 1000;
        host(lab, &format!("xauth add :{number} . $(mcookie)"));
        let server = lab.spawn(&format!("exec Xvfb :{number} -auth ~/.Xauthority -listen tcp -nolisten unix -noreset -displayfd 1"));
        server.wait_for(&number.to_string());
        host(lab, &format!("DISPLAY=:{number} corral init --x11 --nvidia --publish 8000")).has("127.0.0.1:8000").has("nothing was installed");

        inside(lab, "head -c 3 /dev/nvidia0 | wc -c; cat /usr/lib/libcuda.so; echo $NVIDIA_VISIBLE_DEVICES; ! dpkg -s cuda-keyring").is("3\nmade-up\nvoid");
        let with_display = |display: &str| host(lab, &format!("DISPLAY={display} corral exec -- {X_CLIENT}"));
        with_display(&format!(":{number}")).is("1");
        with_display(&format!("localhost:{number}.0")).is("1");
        with_display(&format!(":{number} XAUTHORITY=/dev/null")).is("0");
        server.signal("TERM");
        server.finish();

        let servers = lab.spawn_exec("python3 -m http.server -b 127.0.0.1 8000 & python3 -m http.server -b ::1 9000 & read");
        let serves = |port: &str| lab.sh(&format!("curl -fsS http://127.0.0.1:{port}/README.md")).says("# Project");
        eventually("the first port answers", || serves("8000"));
        let moved = host(lab, "corral publish 8000:9000").out().rsplit(':').next().unwrap().to_owned();
        assert_ne!(moved, "8000");
        eventually("the second port answers", || serves(&moved));
        lab.sh(&format!("curl -sS http://{}:8000/", corral_tests::lab::HOST_V4)).fails();
        drop(servers);
        kill_keepers(lab);
        host(lab, "corral publish --stop 8000").has(&moved);
        assert!(!serves("8000"));

        lab.exec("curl -fsS https://blocked.test/").fails().has("403");
        lab.never_witnessed("blocked.test");
    }
}
