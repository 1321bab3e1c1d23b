//! Ordinary work, at a usual size and at ten times that, each size in a fresh lab.

use std::fs;
use std::process::Command;
use std::time::Instant;

use anyhow::Result;

use super::report::{figure, median};
use crate::command::Run;
use crate::lab::{self, Engine, Lab};

const HISTORY: &str = include_str!("../../bench/history.py");
const ORIGIN: &str = include_str!("../../bench/origin.py");
const STREAM: &str = include_str!("../../bench/stream.py");

/// The work, its usual size, and the seconds that it took, with those of the same work outside.
type Row = (&'static str, u32, f64, Option<f64>);

pub fn measure(engine: Engine, runs: usize) -> Result<()> {
    let mut sizes = Vec::new();
    for scale in [1, 10] {
        let lab = lab::enter(engine, true)?;
        let mut day = Day {
            lab: &lab,
            scale,
            runs,
            rows: Vec::new(),
        };
        day.publish()?;
        day.fetch()?;
        day.read_logs()?;
        day.use_git()?;
        day.list()?;
        sizes.push(day.rows);
        lab.stop()?;
    }
    println!("\n| Work | Usual size | Time | At ten times the size |\n|---|---|---|---|");
    for (usual, large) in sizes[0].iter().zip(&sizes[1]) {
        println!(
            "| {} | {} | {} | {} |",
            usual.0,
            usual.1,
            cell(usual),
            cell(large)
        );
    }
    Ok(())
}

fn cell((_, _, inside, outside): &Row) -> String {
    let beside = outside.map(|outside| format!(", {:.2} of outside", inside / outside));
    format!("{} ms{}", figure(inside * 1e3), beside.unwrap_or_default())
}

struct Day<'a> {
    lab: &'a Lab,
    scale: u32,
    runs: usize,
    rows: Vec<Row>,
}

impl Day<'_> {
    const PACKAGES: u32 = 200;
    const FILES: u32 = 10_000;

    fn publish(&self) -> Result<()> {
        let script = r#"python3 -c "$1" $2; git init -q --bare -b main github.com/big/big.git
            python3 -c "$3" $4 | git -C github.com/big/big.git fast-import --quiet"#;
        let [packages, files] =
            [Self::PACKAGES, Self::FILES].map(|size| (size * self.scale).to_string());
        Command::new("sh")
            .args(["-ec", script, "sh", ORIGIN, &packages, HISTORY, &files])
            .current_dir(self.lab.served_path(".")?)
            .read()?;
        fs::write(self.lab.workspace().join("stream.py"), STREAM)?;
        fs::copy(self.lab.ca_path(), self.lab.workspace().join("ca.pem"))?;
        self.shell("corral allow '*.many.test'; corral init")
            .map(drop)
    }

    /// Outside is a container of the same image, on the lab host's own network.
    fn fetch(&mut self) -> Result<()> {
        let engine = self.lab.engine().name();
        self.shell(&format!(
            "image=$({engine} ps --format '{{{{.Image}}}}')
            {engine} run -d --name plain --network host -v $PWD/ca.pem:/ca.pem \
                -e NODE_EXTRA_CA_CERTS=/ca.pem --entrypoint sleep $image infinity
            {engine} exec -u 0 plain sh -c 'cat /ca.pem >>/etc/ssl/certs/ca-certificates.crt'"
        ))?;
        for (work, size, line) in [
            (
                "`npm install`, packages",
                Self::PACKAGES,
                "npm install --cache cache --no-audit --no-fund $(seq -f part-%g 0 $((size - 1)))",
            ),
            (
                "`git clone`, files",
                Self::FILES,
                "git clone -q https://github.com/big/big.git",
            ),
            (
                "A request to each of many hosts",
                300,
                "curl -fsS \"https://h[1-$size].r$RANDOM.many.test/\"",
            ),
        ] {
            // The shell there takes the time, so that neither start-up nor cleaning up counts.
            let timed = format!(
                "size={}; cd $(mktemp -d); TIMEFORMAT=%R; {{ time {line} >/dev/null 2>&3; }} 3>&2 2>&1; rm -rf $PWD",
                size * self.scale
            );
            let (mut inside, mut outside) = (Vec::new(), Vec::new());
            for _ in 0..self.runs {
                for (times, program, way) in [
                    (&mut inside, "corral", "--"),
                    (&mut outside, engine, "plain"),
                ] {
                    let output = self
                        .lab
                        .command(program)
                        .args(["exec", way, "bash", "-ec", &timed])
                        .read()?;
                    times.push(output.trim().parse()?);
                }
            }
            self.note((work, size, median(inside), Some(median(outside))));
        }
        self.shell(&format!("{engine} kill plain; {engine} rm -f plain"))
            .map(drop)
    }

    fn read_logs(&mut self) -> Result<()> {
        const ENTRIES: u32 = 50_000;
        const CAPTURES: u32 = 10_000;
        let flood = |host: &str, size: u32| {
            format!(
                "corral exec -- python3 stream.py flood {host} {}",
                size * self.scale
            )
        };
        let (blocked, captured) = (
            flood("blocked.test", ENTRIES),
            flood("a.many.test", CAPTURES),
        );
        self.time(
            "A flood of blocked requests, all different",
            ENTRIES,
            1,
            &blocked,
        )?;
        self.time("`corral log`, entries", ENTRIES, self.runs, "corral log")?;
        self.time(
            "`corral log --summary`",
            ENTRIES,
            self.runs,
            "corral log --summary",
        )?;
        self.shell(&format!("corral capture all; {captured}"))?;
        self.time(
            "`corral export --har`, captures",
            CAPTURES,
            self.runs,
            "corral export --har",
        )
    }

    fn use_git(&mut self) -> Result<()> {
        self.shell(
            "git clone -q https://github.com/big/big.git ~/big; sleep 1; git -C ~/big status",
        )?;
        let commit =
            "cd ~/big; corral exec -- sh -c 'date +%N >new; git add new; git commit -qm new'";
        self.time(
            "A sandbox's first start, files",
            Self::FILES,
            1,
            "cd ~/big; corral exec -- true",
        )?;
        self.time(
            "A commit, until it has crossed",
            Self::FILES,
            self.runs,
            commit,
        )?;
        self.time(
            "`corral review`",
            Self::FILES,
            self.runs,
            "cd ~/big; corral review",
        )
    }

    fn list(&mut self) -> Result<()> {
        const SANDBOXES: u32 = 10;
        let last = SANDBOXES * self.scale;
        self.shell(&format!(
            "for n in $(seq 3 {last}); do mkdir ~/p$n; cd ~/p$n; corral init; done"
        ))?;
        self.time(
            "`corral list`, sandboxes",
            SANDBOXES,
            self.runs,
            "corral list",
        )?;
        self.time(
            "`corral allow --global`, sandboxes",
            SANDBOXES,
            self.runs,
            "corral allow --global n$RANDOM.test",
        )?;
        self.time("`corral stop --all`", SANDBOXES, 1, "corral stop --all")
    }

    fn time(&mut self, work: &'static str, size: u32, runs: usize, line: &str) -> Result<()> {
        let line = format!("{line} >/dev/null");
        let times = (0..runs)
            .map(|_| self.shell(&line))
            .collect::<Result<_>>()?;
        self.note((work, size, median(times), None));
        Ok(())
    }

    fn note(&mut self, row: Row) {
        eprintln!("{}, {}: {}", row.0, row.1 * self.scale, cell(&row));
        self.rows.push(row);
    }

    /// Returns the seconds that it took.
    fn shell(&self, script: &str) -> Result<f64> {
        let mut shell = self.lab.command("bash");
        let begun = Instant::now();
        shell.args(["-ec", script]).read()?;
        Ok(begun.elapsed().as_secs_f64())
    }
}
