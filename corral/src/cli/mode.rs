//! `corral mode` and `corral capture`.

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};
use jiff::{Span, SpanRelativeTo, Timestamp};

use super::{output, policy};
use crate::{
    policy::{Capture, Hosts, Mode, Steering},
    sandbox::Place,
    settings::{choices::LEARN_TIME, rules::RuleFile},
};

#[derive(Args)]
#[command(after_help = "Examples:\n  corral mode ask\n  corral mode learn --for 1h")]
pub struct SetMode {
    /// With none, says which is in force
    #[arg(value_enum, ignore_case = true)]
    mode: Option<Mode>,
    /// How long learn mode lasts, up to 24h [default: 30m]
    #[arg(long = "for", value_name = "TIME", requires = "mode")]
    duration: Option<Span>,
    /// For every project that has not chosen for itself
    #[arg(long, requires = "mode")]
    global: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Preset {
    /// The model APIs and GitHub
    Minimal,
    /// Every inspected host
    All,
    /// Nothing; connections and requests are still logged
    None,
    /// The hosts that follow
    Custom,
}

#[derive(Args)]
#[command(
    after_help = "Examples:\n  corral capture all\n  corral capture custom api.example.com '*.example.org'"
)]
pub struct SetCapture {
    /// With none, says which is in force
    #[arg(value_enum, ignore_case = true)]
    preset: Option<Preset>,
    #[arg(value_name = "HOST", value_parser = Hosts::of_site)]
    hosts: Vec<Hosts>,
    /// For every project that has not chosen for itself
    #[arg(long, requires = "preset")]
    global: bool,
}

/// A sandbox is never started in learn mode without a word.
pub fn remind(place: &Place) {
    let steering = policy::layers(place).map(|(layers, _)| layers.steering(Timestamp::now()));
    if let Ok(
        steering @ Steering {
            learn_until: Some(_),
            ..
        },
    ) = steering
    {
        output::notice(&policy::describe_mode(&steering));
    }
}

fn file(place: &Place, global: bool) -> RuleFile {
    RuleFile::new(&place.paths, (!global).then_some(&place.project))
}

fn in_force(place: &Place) -> Result<Steering> {
    let (layers, faults) = policy::layers(place)?;
    faults.iter().for_each(|fault| output::notice(fault));
    Ok(layers.steering(Timestamp::now()))
}

const OVERRIDDEN: &str = "that is saved for other projects, but this one has chosen for itself";

impl SetMode {
    pub async fn run(self) -> Result<()> {
        let place = Place::here()?;
        if let Some(mode) = self.mode {
            ensure!(
                mode == Mode::Learn || self.duration.is_none(),
                "only learn mode ends by itself; leave out --for"
            );
            ensure!(
                mode != Mode::Learn || !self.global,
                "learn mode is for one project; leave out --global"
            );
            let time = self
                .duration
                .map(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()))
                .transpose();
            let time = time
                .ok()
                .context("learn mode can last up to 24 hours; give a time such as 30m")?;
            file(&place, self.global).set_mode(mode, time.unwrap_or(LEARN_TIME))?;
            policy::put_in_force(&place).await?;
        }
        let steering = in_force(&place)?;
        if self.mode.is_some_and(|mode| mode != steering.mode()) {
            output::notice(OVERRIDDEN);
        }
        output::say(&steering.mode().to_string())?;
        if steering.mode() != Mode::Enforce {
            output::notice(&policy::describe_mode(&steering));
        }
        Ok(())
    }
}

impl SetCapture {
    pub async fn run(self) -> Result<()> {
        let place = Place::here()?;
        ensure!(
            (self.preset == Some(Preset::Custom)) != self.hosts.is_empty(),
            "hosts go with `custom`, as in `corral capture custom api.example.com`"
        );
        let wanted = self.preset.map(|preset| match preset {
            Preset::Minimal => Capture::Minimal,
            Preset::All => Capture::All,
            Preset::None => Capture::None,
            Preset::Custom => Capture::Custom(self.hosts),
        });
        if let Some(capture) = &wanted {
            file(&place, self.global).set_capture(capture)?;
            policy::put_in_force(&place).await?;
        }
        let capture = in_force(&place)?.capture;
        if wanted.is_some_and(|wanted| wanted != capture) {
            output::notice(OVERRIDDEN);
        }
        output::say(&capture.to_string())
    }
}
