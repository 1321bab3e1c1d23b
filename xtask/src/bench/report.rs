//! The table of results, printed as Markdown, a row at a time.

#[derive(Clone, Copy)]
pub enum Target {
    AtLeast(f64),
    AtMost(f64),
    None,
}

pub struct Report {
    pub missed: usize,
}

impl Report {
    pub fn start() -> Self {
        println!("| Work | corral | Beside | Ratio | Target |\n|---|---|---|---|---|");
        Self { missed: 0 }
    }

    /// Two costs. The ratio is how many times more corral does for the same cost.
    pub fn efficiency(
        &mut self,
        work: &str,
        unit: &str,
        own: f64,
        (peer, theirs): (&str, f64),
        target: Target,
    ) {
        let verdict = self.judge(theirs / own, target);
        println!(
            "| {work} | {} {unit} | {peer} {} | {:.1}× | {verdict} |",
            figure(own),
            figure(theirs),
            theirs / own
        );
    }

    /// The ratio is corral's figure over the other.
    pub fn share(
        &mut self,
        work: &str,
        unit: &str,
        own: f64,
        (peer, theirs): (&str, f64),
        target: Target,
    ) {
        let verdict = self.judge(own / theirs, target);
        println!(
            "| {work} | {} {unit} | {peer} {} | {:.2} | {verdict} |",
            figure(own),
            figure(theirs),
            own / theirs
        );
    }

    pub fn alone(&mut self, work: &str, unit: &str, own: f64, most: f64) {
        self.against(work, unit, own, Target::AtMost(most));
    }

    pub fn against(&mut self, work: &str, unit: &str, own: f64, target: Target) {
        let verdict = self.judge(own, target);
        println!("| {work} | {} {unit} | | | {verdict} |", figure(own));
    }

    fn judge(&mut self, value: f64, target: Target) -> String {
        let (met, text) = match target {
            Target::AtLeast(least) => (value >= least, format!("≥ {least}")),
            Target::AtMost(most) => (value <= most, format!("≤ {most}")),
            Target::None => return String::new(),
        };
        self.missed += usize::from(!met);
        if met {
            text
        } else {
            format!("{text}, **missed**")
        }
    }
}

pub fn figure(value: f64) -> String {
    let decimals = [100.0, 10.0]
        .iter()
        .position(|floor| value.abs() >= *floor)
        .unwrap_or(2);
    format!("{value:.decimals$}")
}

pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}
