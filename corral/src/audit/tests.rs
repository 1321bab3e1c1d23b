use std::sync::Arc;

use super::{
    query::{Filter, Reader},
    search::Search,
    totals::Range,
    *,
};

const LIMITS: Limits = Limits {
    log_megabytes: 1,
    capture_megabytes: 1,
    capture_body_kilobytes: 64,
    capture_days: 1,
};

fn request(host: &str, path: String) -> Decision {
    let mut decision = Decision::allowed(
        Layer::Proxy,
        "https",
        host.into(),
        443,
        "a.test (project)".into(),
    );
    (decision.method, decision.path, decision.status) = (Some("GET".into()), Some(path), Some(200));
    decision
}

fn start(limits: Limits) -> (tempfile::TempDir, Audit, Reader) {
    let folder = tempfile::tempdir().unwrap();
    let audit = Audit::start(folder.path(), limits, Box::new(|_, _, _| ())).unwrap();
    let reader = Reader::open(folder.path()).unwrap().unwrap();
    (folder, audit, reader)
}

fn all(reader: &Reader) -> Vec<Entry> {
    let mut all = Vec::new();
    let keep = |entry| {
        all.push(entry);
        Ok(())
    };
    reader.each(&Filter::default(), keep).unwrap();
    all
}

#[tokio::test]
async fn repeats_share_an_entry_and_add_up_their_bytes() {
    let (_folder, audit, reader) = start(LIMITS);
    let recorder = audit.recorder("one").unwrap();
    for _ in 0..3 {
        let mut entry = recorder.begin(request("a.test", "/".into()), Process::default());
        let meter = entry.meter();
        meter.count(Direction::Sent, 10);
        drop(entry);
        audit.flush().await.unwrap();
        meter.count(Direction::Received, 100);
    }
    audit.flush().await.unwrap();
    let [entry] = &all(&reader)[..] else {
        panic!("not one entry")
    };
    assert_eq!((entry.count, entry.sent, entry.received), (3, 30, 300));
    let totals = reader.totals(None, Range::Day).unwrap();
    assert_eq!(
        (
            totals.hosts["a.test"].allowed,
            totals.hosts["a.test"].received
        ),
        (3, 300)
    );
    assert_eq!(totals.rules["a.test (project)"], 3);
}

#[tokio::test]
async fn a_search_finds_what_reading_everything_finds() {
    let (_folder, audit, reader) = start(Limits {
        log_megabytes: 64,
        ..LIMITS
    });
    let recorders = ["one", "two"].map(|name| audit.recorder(name).unwrap());
    for number in 0..3000usize {
        let mut decision = request(
            &format!("h{}.test", number % 7),
            format!("/Item_{}", number * 7919 % 3001),
        );
        if number % 5 == 0 {
            decision.block(Refusal::new("no"));
        }
        recorders[number % 3 % 2].record(decision, &Process::default());
    }
    audit.flush().await.unwrap();
    let everything = all(&reader);
    for (words, verdict) in [
        ("", None),
        ("item_12", None),
        ("h3.test/ITEM -_2", Some("blocked")),
        ("m%1", None),
        ("h6.test:443 200", None),
    ] {
        let matches = |entry: &&Entry| {
            let text = format!(
                "{0}{1} {0}:443 200",
                entry.host,
                entry.path.as_ref().unwrap()
            )
            .to_lowercase();
            let has = |word: &str| {
                word.strip_prefix('-')
                    .map_or(text.contains(word), |word| !text.contains(word))
            };
            words.to_lowercase().split_whitespace().all(has)
                && verdict.is_none_or(|own| own == entry.verdict)
        };
        let expected: Vec<_> = everything
            .iter()
            .rev()
            .filter(matches)
            .map(|entry| entry.id)
            .collect();
        let mut search = Search {
            words: words.into(),
            verdict: verdict.map(Into::into),
            before: Some(i64::MAX),
            ..Search::default()
        };
        let mut ids = Vec::new();
        while search.before.is_some() {
            let found = reader.search(&search, 97).unwrap();
            ids.extend(found.entries.iter().map(|entry| entry.id));
            search.before = found.next;
        }
        assert_eq!(ids, expected, "{words}");
    }
}

#[tokio::test]
async fn a_flood_pushes_out_only_its_own_kind() {
    let (folder, audit, reader) = start(LIMITS);
    let recorder = audit.recorder("one").unwrap();
    for round in 0..12 {
        recorder.record(
            request("kept.test", format!("/{round}")),
            &Process::default(),
        );
        for number in 0..1000 {
            let host = format!("{round}-{number}.flood.test").into();
            recorder.record(
                Decision::blocked(Layer::Proxy, "tcp", host, 22, Refusal::new("no")),
                &Process::default(),
            );
        }
        audit.flush().await.unwrap();
    }
    let entries = all(&reader);
    assert_eq!(
        entries
            .iter()
            .filter(|entry| entry.host == "kept.test")
            .count(),
        12
    );
    let trimmed = reader.trimmed(&Filter::default()).unwrap();
    assert!(trimmed > 0);
    assert_eq!(entries.len() as u64 + trimmed, 12_012);
    assert!(folder.path().join("log.sqlite").metadata().unwrap().len() <= 1 << 20);
}

#[tokio::test]
async fn captures_stay_within_their_size_and_age() {
    let (folder, audit, _) = start(LIMITS);
    let capture = |sandbox: &str| {
        let mut entry = audit
            .recorder(sandbox)
            .unwrap()
            .begin(request("a.test", "/".into()), Process::default());
        entry
            .meter()
            .capture_request(&hyper::Request::new(()), Arc::default());
        entry.meter().pass(Direction::Sent, &[b' '; 100_000]);
    };
    capture("quiet");
    for _ in 0..30 {
        capture("busy");
        audit.flush().await.unwrap();
    }
    let reader = capture::read::Reader::open(folder.path(), LIMITS)
        .unwrap()
        .unwrap();
    let ids = reader.matching(&Filter::default()).unwrap();
    assert!((10..=16).contains(&ids.len()), "{}", ids.len());
    let first = reader.get(ids[0]).unwrap().unwrap();
    let request = first.exchange.request;
    assert_eq!(
        (
            first.sandbox.as_str(),
            request.body.len(),
            request.size,
            request.cut
        ),
        ("quiet", 65_536, 100_000, true)
    );

    tokio::time::sleep(std::time::Duration::from_millis(2)).await;
    audit.resize(Limits {
        capture_days: 0,
        ..LIMITS
    });
    audit.flush().await.unwrap();
    assert!(reader.matching(&Filter::default()).unwrap().is_empty());
}
