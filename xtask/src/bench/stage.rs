//! The origin, the peers and their client, and how each contender is run and charged.
//!
//! Whichever proxy is measured has the first processor; the client and the origin share the second.

use std::cell::Cell;
use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

use super::peers::Peers;
use super::report::median;
use crate::command::Run;
use crate::lab::{Daemon, Lab, ORIGIN_V4};

const KEY: &str = "bench-key-0123456789abcdef0123456789";
pub const LARGE_BYTES: f64 = 1e9;
const TICKS_PER_SECOND: f64 = 100.0;

const FILES: [(&str, &str); 4] = [
    ("nginx.conf", include_str!("../../bench/nginx.conf")),
    ("squid.conf", include_str!("../../bench/squid.conf")),
    ("haproxy.cfg", include_str!("../../bench/haproxy.cfg")),
    ("stream.py", include_str!("../../bench/stream.py")),
];

const CONTENT: &str = "
new='openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -keyout -'
$new -subj /CN=bench -addext keyUsage=keyCertSign >authority.pem
$new -subj /CN=bench.test -CA authority.pem -CAkey authority.pem -addext basicConstraints=CA:false \
    -addext subjectAltName=DNS:bench.test >origin.pem
mkdir -p www/keyed
openssl rand -out www/keyed/small 1024
openssl rand -base64 750000000 | head -c 1000000000 >www/large
ln www/large www/keyed/large";

/// The load generators, with the libraries that the sandbox's image lacks.
const TOOLS: &str = "mkdir tools; set -- $(command -v wrk) $(command -v h2load)
cp $@ $(ldd $@ | grep -o '/[^ ]*lib\\(luajit\\|ev\\|cares\\|jemalloc\\)[^ ]*' | sort -u) tools";

#[derive(Clone, Copy, PartialEq)]
pub enum Contender {
    Corral,
    Squid,
    Mitmproxy,
    Haproxy,
    Direct,
}

impl Contender {
    pub fn name(self) -> &'static str {
        ["corral", "Squid", "mitmproxy", "HAProxy", "direct"][self as usize]
    }

    /// In the command line of each of its processes.
    fn marks(self) -> &'static [&'static str] {
        match self {
            Self::Corral => &["/corral proxy", "corral netd"],
            Self::Squid => &["squid -N", "security_file_certgen"],
            Self::Mitmproxy => &["mitmdump"],
            Self::Haproxy => &["haproxy -f"],
            Self::Direct => &[],
        }
    }
}

pub struct Sample {
    pub output: String,
    pub cpu_seconds: f64,
}

pub struct Stage<'a> {
    pub lab: &'a Lab,
    pub peers: Peers,
    /// The proxy's.
    pub processor: Cell<u8>,
    runs: usize,
    daemons: Vec<Daemon>,
}

impl<'a> Stage<'a> {
    pub fn set(lab: &'a Lab, peers: Peers, runs: usize) -> Result<Self> {
        let mut stage = Self {
            lab,
            peers,
            processor: Cell::new(0),
            runs,
            daemons: Vec::new(),
        };
        let folder = stage.folder();
        stage.shell("mkdir ~/bench && cd ~/bench".to_owned() + CONTENT)?;
        for (name, text) in FILES {
            fs::write(
                folder.join(name),
                text.replace("@FOLDER@", &folder.to_string_lossy()),
            )?;
        }
        stage.as_root(
            "openssl x509 -in ../bench/authority.pem >>/etc/ssl/certs/ca-certificates.crt",
        )?;
        stage.start(
            "nginx",
            lab.in_internet("sh"),
            "taskset -c 1 nginx -e stderr -p . -c nginx.conf",
            8443,
        )?;
        stage.start(
            "stream",
            lab.in_internet("sh"),
            "taskset -c 1 python3 stream.py serve",
            8000,
        )?;
        stage.start(
            "squid",
            lab.command("sh"),
            "squid -N -d1 -f squid.conf",
            3102,
        )?;
        stage.start("haproxy", lab.command("sh"), "haproxy -f haproxy.cfg", 3202)?;
        let mitmproxy = format!(
            "{} --mode transparent -p 3301 --ignore-hosts :8443 --set stream_large_bodies=1 \
             --set ssl_verify_upstream_trusted_ca=authority.pem --modify-headers '|~q|Authorization|Bearer {KEY}'",
            stage.peers.mitmdump.display()
        );
        stage.start("mitmproxy", lab.command("sh"), &mitmproxy, 3301)?;

        stage.shell(format!(
            "cp ~/bench/stream.py . && ln ~/bench/www/large . && echo large >>.git/info/exclude
            corral allow bench.test bench.test:8443 && echo {KEY} | corral secret set KEY --host bench.test
            corral init"
        ))?;
        stage.shell(TOOLS)?;
        stage.start_plain_container()?;
        Ok(stage)
    }

    fn folder(&self) -> PathBuf {
        self.lab.home().join("bench")
    }

    fn start(
        &mut self,
        name: &'static str,
        mut shell: Command,
        line: &str,
        port: u16,
    ) -> Result<()> {
        let daemon = Daemon::new(name, &self.folder());
        let listens = || {
            let table =
                |kind| fs::read_to_string(format!("/proc/{}/net/{kind}", daemon.pid()?)).ok();
            ["tcp", "tcp6"]
                .into_iter()
                .filter_map(table)
                .any(|sockets| sockets.contains(&format!(":{port:04X} ")))
        };
        daemon.start(
            shell
                .args(["-c", &format!("exec {line}")])
                .current_dir(self.folder()),
            listens,
        )?;
        self.daemons.push(daemon);
        Ok(())
    }

    /// The peers' client: the same image, with a veth like a sandbox's to the lab's host.
    fn start_plain_container(&self) -> Result<()> {
        let engine = self.lab.engine().name();
        let pid = self.shell(format!(
            "{engine} run -d --name plain --network none -v $PWD:/workspace -w /workspace -e KEY={KEY} $LAB_BASE_IMAGE sleep infinity >&2
            {engine} exec plain sh -c 'echo {ORIGIN_V4} bench.test >>/etc/hosts'
            {engine} inspect -f '{{{{.State.Pid}}}}' plain"
        ))?;
        let pid = pid.trim();
        self.as_root(&format!(
            "ip link add plain mtu 65520 type veth peer eth0 mtu 65520 netns {pid}
            ip address add 10.200.0.1/30 dev plain; ip link set plain up
            nsenter -n -t {pid} sh -c 'ip address add 10.200.0.2/30 dev eth0; ip link set eth0 up; ip route add default via 10.200.0.1'
            nft flush ruleset; echo 1 >/proc/sys/net/ipv4/ip_forward"
        ))
    }

    pub fn shell(&self, script: impl AsRef<str>) -> Result<String> {
        self.lab.command("sh").args(["-ec", script.as_ref()]).read()
    }

    fn as_root(&self, script: &str) -> Result<()> {
        self.lab
            .as_root("sh")
            .args(["-ec", script])
            .read()
            .map(drop)
    }

    pub fn pids(&self, contender: Contender) -> Vec<u32> {
        contender
            .marks()
            .iter()
            .flat_map(|mark| self.lab.pids_matching(mark))
            .collect()
    }

    pub fn cpu_seconds(&self, contender: Contender) -> f64 {
        let ticks = |pid: u32| {
            let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
            stat.rsplit(')')
                .next()?
                .split_whitespace()
                .skip(11)
                .take(2)
                .map(|ticks| ticks.parse::<f64>().ok())
                .sum::<Option<f64>>()
        };
        self.pids(contender)
            .into_iter()
            .filter_map(ticks)
            .sum::<f64>()
            / TICKS_PER_SECOND
    }

    /// A client's shell line, whose traffic goes through `contender`.
    pub fn client(&self, contender: Contender, line: &str) -> Result<Command> {
        let redirect = |inspect: u16, tunnel: u16| {
            format!(
                "iif plain tcp dport 443 redirect to {inspect}; iif plain tcp dport 8443 redirect to {tunnel};"
            )
        };
        let rules = match contender {
            Contender::Squid => redirect(3101, 3102),
            Contender::Haproxy => redirect(3201, 3202),
            Contender::Mitmproxy => redirect(3301, 3301),
            Contender::Corral | Contender::Direct => String::new(),
        };
        self.as_root(&format!("nft 'flush ruleset; table ip bench {{ chain steer {{ type nat hook prerouting priority dstnat; {rules} }}; }}'"))?;
        for pid in self.pids(contender) {
            let [processor, pid] =
                [self.processor.get().into(), pid].map(|number| number.to_string());
            Command::new("taskset")
                .args(["-apc", &processor, &pid])
                .succeeds();
        }
        let mut client = self.lab.command(self.lab.engine().name());
        client.args(["exec", "plain"]);
        if contender == Contender::Corral {
            client = self.lab.command("corral");
            client.args(["exec", "--"]);
        }
        client.args([
            "taskset",
            "-c",
            "1",
            "env",
            "LD_LIBRARY_PATH=tools",
            "sh",
            "-ec",
            line,
        ]);
        Ok(client)
    }

    /// The median time of a command of the user's, each `$run` of which follows `before`.
    pub fn milliseconds(&self, before: &str, command: &str) -> Result<f64> {
        let script = format!(
            "for run in $(seq 11); do {before} >&2; begun=$EPOCHREALTIME; {command} >&2; echo $((${{EPOCHREALTIME/./}} - ${{begun/./}})); done"
        );
        let times = self.lab.command("bash").args(["-ec", &script]).read()?;
        Ok(median(times.lines().map(str::parse).collect::<Result<_, _>>()?) / 1e3)
    }

    /// For each entry, the median over the runs of each figure that `read` takes from a run. The
    /// entries take turns, so that a drift in the machine's speed reaches all alike.
    pub fn compare<const ENTRIES: usize, const N: usize>(
        &self,
        entries: [(Contender, &str); ENTRIES],
        read: impl Fn(&Sample) -> Option<[f64; N]>,
    ) -> Result<[[f64; N]; ENTRIES]> {
        let mut all = entries.map(|_| Vec::new());
        for _ in 0..self.runs {
            for (runs, (contender, line)) in all.iter_mut().zip(entries) {
                let failed = || format!("`{line}` through {}", contender.name());
                let sample = self.sample(contender, line).with_context(failed)?;
                let unreadable = || format!("{} gave:\n{}", failed(), sample.output);
                runs.push(read(&sample).with_context(unreadable)?);
            }
        }
        let figure =
            |runs: &[[f64; N]], index: usize| median(runs.iter().map(|run| run[index]).collect());
        Ok(all.map(|runs| std::array::from_fn(|index| figure(&runs, index))))
    }

    fn sample(&self, contender: Contender, line: &str) -> Result<Sample> {
        let mut client = self.client(contender, line)?;
        let before = self.cpu_seconds(contender);
        Ok(Sample {
            output: client.read()?,
            cpu_seconds: self.cpu_seconds(contender) - before,
        })
    }
}

impl Drop for Stage<'_> {
    fn drop(&mut self) {
        // Teardown names whatever these leave.
        self.daemons.iter().for_each(|daemon| daemon.stop("TERM"));
        let _ = self.as_root("ip link del plain");
        let _ = self.shell(format!(
            "{0} kill plain; {0} rm -f plain",
            self.lab.engine().name()
        ));
    }
}
