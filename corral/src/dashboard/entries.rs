//! The timeline, and one entry with its captures.

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::Dashboard;
use crate::{
    audit::{capture, search::Search},
    settings::config::Config,
};

const PAGE: usize = 80;

impl Dashboard {
    fn captures(&self) -> Result<Option<capture::read::Reader>> {
        capture::read::Reader::open(&self.paths.audit(), Config::load(&self.paths)?.limits())
    }

    pub(super) fn timeline(&self, search: &Search) -> Result<Value> {
        let mut page = json!(self.log()?.search(search, PAGE)?);
        page["under_way"] = json!(self.audit.live.under_way(search.sandbox.as_deref()));
        Ok(page)
    }

    pub(super) fn entry(&self, id: i64) -> Result<Value> {
        let entry = self
            .log()?
            .get(id)?
            .context("that entry is no longer in the log")?;
        let captures = self
            .captures()?
            .map(|captures| captures.of_entry(&entry))
            .transpose()?;
        Ok(json!({ "entry": entry, "captures": captures.unwrap_or_default() }))
    }

    pub(super) fn capture(&self, id: i64) -> Result<Value> {
        let captured = self
            .captures()?
            .map(|captures| captures.get(id))
            .transpose()?
            .flatten();
        let exchange = captured.context("that capture is no longer kept")?.exchange;
        let mut shown = json!(exchange);
        for (side, message) in [
            ("request", &exchange.request),
            ("response", &exchange.response),
        ] {
            let body = &message.body;
            shown[side]["text"] = json!(message.text());
            shown[side]["start"] = hex::encode(&body[..body.len().min(512)]).into();
        }
        Ok(shown)
    }
}
