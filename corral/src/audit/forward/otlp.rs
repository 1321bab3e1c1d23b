//! OTLP's logs, as JSON over HTTP.

use std::{env, fs, path::PathBuf, time::Duration};

use anyhow::{Context, Result, bail};
use serde::Deserialize;
use serde_json::{Value, json};
use ureq::http::Uri;

use super::{Destination, fields, message};
use crate::{audit::Entry, web};

const LOGS: &str = "/v1/logs";
const TIME_LIMIT: Duration = Duration::from_secs(10);

/// Where logs are posted.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct Endpoint(Uri);

impl TryFrom<String> for Endpoint {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let base = text.trim().trim_end_matches('/').trim_end_matches(LOGS);
        let fits = |uri: &Uri| {
            matches!(uri.scheme_str(), Some("http" | "https")) && uri.path().ends_with(LOGS)
        };
        let uri = format!("{base}{LOGS}").parse().ok().filter(fits);
        uri.map(Self)
            .ok_or("write the collector's OTLP/HTTP address, such as https://otel.example.com:4318")
    }
}

pub struct Collector {
    endpoint: Endpoint,
    headers_file: Option<PathBuf>,
    client: Option<ureq::Agent>,
}

impl Collector {
    pub fn new(endpoint: Endpoint, headers_file: Option<PathBuf>) -> Self {
        let at_home = |file: &PathBuf| Some(env::home_dir()?.join(file.strip_prefix("~").ok()?));
        Self {
            endpoint,
            headers_file: headers_file.map(|file| at_home(&file).unwrap_or(file)),
            client: None,
        }
    }

    /// Read each time, so that a token can be replaced.
    fn headers(&self) -> Result<Vec<(String, String)>> {
        let Some(file) = &self.headers_file else {
            return Ok(Vec::new());
        };
        let name = file.display();
        let text = fs::read_to_string(file).with_context(|| format!("cannot read {name}"))?;
        let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim);
        lines
            .filter(|line| !line.is_empty() && !line.starts_with('#'))
            .map(|line| {
                let pair = line.split_once(':');
                pair.map(|(name, value)| (name.trim().into(), value.trim().into()))
                    .with_context(|| format!("write each line of {name} as `Name: value`"))
            })
            .collect()
    }
}

impl Destination for Collector {
    fn send(&mut self, entries: &[Entry]) -> Result<u64> {
        let headers = self.headers()?;
        let client = self.client.get_or_insert_with(|| {
            let config = web::client()
                .timeout_global(Some(TIME_LIMIT))
                .http_status_as_error(false)
                .max_redirects(0);
            config.build().new_agent()
        });
        let post = client
            .post(&self.endpoint.0)
            .content_type("application/json");
        let mut response = headers
            .iter()
            .fold(post, |post, (name, value)| post.header(name, value))
            .send(request(entries).to_string())
            .context("cannot reach the collector over OTLP/HTTP, whose usual port is 4318")?;
        match response.status().as_u16() {
            200..300 => Ok(rejected(&response.body_mut().read_to_vec()?).unwrap_or(0)),
            413 if entries.len() > 1 => {
                let (first, second) = entries.split_at(entries.len() / 2);
                Ok(self.send(first)? + self.send(second)?)
            }
            // These will never do better. A wrong address or token can be mended, so those wait.
            400 | 413 => Ok(entries.len() as u64),
            _ => bail!("the collector answered {}", response.status()),
        }
    }
}

/// The count in a partial success. Protobuf's JSON has two ways to write a large integer.
fn rejected(answer: &[u8]) -> Option<u64> {
    let answer: Value = serde_json::from_slice(answer).ok()?;
    let count = &answer["partialSuccess"]["rejectedLogRecords"];
    count.as_u64().or_else(|| count.as_str()?.parse().ok())
}

fn attribute(key: &str, value: Value) -> Value {
    let value = match value {
        Value::Number(number) => json!({ "intValue": number.to_string() }),
        Value::Bool(_) => json!({ "boolValue": value }),
        _ => json!({ "stringValue": value }),
    };
    json!({ "key": key, "value": value })
}

fn record(entry: &Entry) -> Value {
    let (number, severity) = match entry.verdict.as_str() {
        "blocked" => (13, "WARN"),
        _ => (9, "INFO"),
    };
    let attributes = fields(entry).map(|(name, value)| attribute(&format!("corral.{name}"), value));
    json!({
        "timeUnixNano": entry.last_time.as_nanosecond().to_string(),
        "observedTimeUnixNano": jiff::Timestamp::now().as_nanosecond().to_string(),
        "severityNumber": number,
        "severityText": severity,
        "body": { "stringValue": message(entry) },
        "attributes": Value::from_iter(attributes),
    })
}

fn request(entries: &[Entry]) -> Value {
    let system = rustix::system::uname();
    let resource = [
        ("service.name", json!("corral")),
        ("service.version", json!(env!("CARGO_PKG_VERSION"))),
        ("host.name", json!(system.nodename().to_string_lossy())),
        (
            "user.id",
            json!(rustix::process::geteuid().as_raw().to_string()),
        ),
        ("user.name", json!(env::var("USER").unwrap_or_default())),
    ];
    json!({ "resourceLogs": [{
        "resource": { "attributes": resource.map(|(key, value)| attribute(key, value)) },
        "scopeLogs": [{
            "scope": { "name": "corral.audit" },
            "logRecords": Value::from_iter(entries.iter().map(record)),
        }],
    }] })
}

#[cfg(test)]
mod tests {
    use super::Endpoint;

    #[test]
    fn an_address_is_taken_as_people_paste_it() {
        let parse = |text: &str| Endpoint::try_from(text.to_owned()).map(|own| own.0.to_string());
        for text in [
            "https://a.test/otlp",
            " HTTPS://a.test/otlp/",
            "https://a.test/otlp/v1/logs",
        ] {
            assert_eq!(parse(text).unwrap(), "https://a.test/otlp/v1/logs");
        }
        for text in [
            "",
            "a.test:4318",
            "grpc://a.test:4317",
            "https://a.test/?key=1",
        ] {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}
