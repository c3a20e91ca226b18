//! A round's summary and its table by backend, in Markdown.

use std::{collections::BTreeMap, fmt, time::Duration};

use comfy_table::{Table, presets::ASCII_MARKDOWN};
use distlock::api::Mode;

use super::{
    LEASE,
    check::{Anomaly, Finding, Verdict},
    limits,
};

const COLUMNS: [&str; 10] = [
    "Backend",
    "Overlaps outside the limits",
    "Overlaps inside",
    "Grants",
    "Faults",
    "Outages ridden out",
    "Holders stopped",
    "Falling tokens",
    "Updates lost",
    "Slowest recovery",
];

#[derive(Default)]
pub struct Report {
    pub command: String,
    pub seed: u64,
    pub least_grants: usize,
    pub least_faults: usize,
    pub least_ridden_out: usize,
    /// Counting once each that struck many backends.
    pub faults: usize,
    pub took: Duration,
    pub verdicts: Vec<Verdict>,
}

/// Anomalies outside the stated limits, and inside them.
#[derive(Clone, Copy)]
pub struct Tally {
    pub outside: usize,
    pub inside: usize,
}

impl Report {
    /// A round that did too little fails too.
    pub fn violations(&self) -> Vec<String> {
        let counts = [
            (grants(&self.verdicts), self.least_grants, "grants"),
            (self.faults, self.least_faults, "faults"),
            (ridden_out(&self.verdicts), self.least_ridden_out, "outages ridden out"),
        ];
        let short = counts.into_iter().filter(|(count, least, _)| count < least);
        let mut violations: Vec<_> =
            short.map(|(count, least, what)| format!("only {count} of {least} {what}")).collect();
        for verdict in &self.verdicts {
            violations.extend(verdict.violations.iter().map(|what| format!("{}: {what}", verdict.backend)));
        }
        violations
    }

    pub fn tally(&self, anomaly: Anomaly) -> Tally {
        Tally::of(&self.verdicts, anomaly)
    }

    fn write_summary(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { command, seed, faults, took, verdicts, .. } = self;
        let Tally { outside, inside } = self.tally(Anomaly::Overlap);
        writeln!(f, "**Overlaps: {outside} outside the stated limits, and {inside} inside**{}.\n", self.causes())?;
        writeln!(f, "- `{command}`: seed {seed}, a lease of {:?}, {took:.0?}.", *LEASE)?;
        writeln!(
            f,
            "- {} grants and {faults} faults. {} Shared holders and {} of a semaphore joined another.",
            grants(verdicts),
            self.joiners(Mode::Shared),
            self.joiners(Mode::Exclusive)
        )?;
        let Tally { outside, inside } = self.tally(Anomaly::StoppedHolder);
        writeln!(
            f,
            "- Holders rode out {} outages of up to {:.1} s. {outside} were stopped needlessly, and {inside} within the limits.",
            ridden_out(verdicts),
            limits::margin().as_secs_f64()
        )?;
        writeln!(f, "- Updates lost at the counter that checks tokens: {}.", self.tally(Anomaly::LostDespiteToken))?;
        let leftovers: usize = verdicts.iter().map(|verdict| verdict.history.leftovers.len()).sum();
        writeln!(f, "- Left behind: {leftovers}.")
    }

    /// The overlaps inside the limits, by the fault that explains them.
    fn causes(&self) -> String {
        let mut counts = BTreeMap::<String, usize>::new();
        for kind in findings(&self.verdicts, Anomaly::Overlap).filter_map(|finding| finding.excuse) {
            *counts.entry(kind.to_string()).or_default() += 1;
        }
        let causes: Vec<_> = counts.iter().map(|(kind, count)| format!("{kind} {count}")).collect();
        if causes.is_empty() { String::new() } else { format!(" ({})", causes.join(", ")) }
    }

    fn joiners(&self, mode: Mode) -> usize {
        let in_lane = |verdict: &Verdict| -> usize {
            (0..verdict.backend.clusters()).map(|cluster| verdict.history.joiners(cluster, mode)).sum()
        };
        self.verdicts.iter().map(in_lane).sum()
    }

    fn by_backend(&self) -> Table {
        let mut table = Table::new();
        table.load_style(ASCII_MARKDOWN).set_header(COLUMNS);
        for one in self.verdicts.chunks(1) {
            table.add_row(row(one[0].backend.to_string(), one));
        }
        table.add_row(row("**All**".into(), &self.verdicts));
        table
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.write_summary(f)?;
        writeln!(f, "\n{}\n", self.by_backend())?;
        writeln!(
            f,
            "A figure in brackets lies inside the limits. A fault of the API server counts for each backend.\n"
        )?;
        let violations = self.violations();
        writeln!(f, "Violations: {}", violations.len())?;
        violations.iter().try_for_each(|violation| writeln!(f, "- {violation}"))
    }
}

impl Tally {
    fn of(verdicts: &[Verdict], anomaly: Anomaly) -> Self {
        let outside = findings(verdicts, anomaly).filter(|finding| finding.excuse.is_none()).count();
        let inside = findings(verdicts, anomaly).filter(|finding| finding.excuse.is_some()).count();
        Self { outside, inside }
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self { outside, inside: 0 } => write!(f, "{outside}"),
            Self { outside, inside } => write!(f, "{outside} ({inside})"),
        }
    }
}

fn row(name: String, verdicts: &[Verdict]) -> [String; COLUMNS.len()] {
    let overlaps = Tally::of(verdicts, Anomaly::Overlap);
    let recoveries: Vec<_> = verdicts.iter().flat_map(|verdict| &verdict.recoveries).collect();
    let slowest_recovery = match recoveries.iter().map(|took| took.unwrap_or(Duration::MAX)).max() {
        None => String::new(),
        Some(Duration::MAX) => "never".into(),
        Some(slowest) => format!("{:.1} s", slowest.as_secs_f64()),
    };
    [
        name,
        overlaps.outside.to_string(),
        overlaps.inside.to_string(),
        grants(verdicts).to_string(),
        recoveries.len().to_string(),
        ridden_out(verdicts).to_string(),
        Tally::of(verdicts, Anomaly::StoppedHolder).to_string(),
        Tally::of(verdicts, Anomaly::FallingToken).to_string(),
        Tally::of(verdicts, Anomaly::LostUnguarded).to_string(),
        slowest_recovery,
    ]
}

fn findings(verdicts: &[Verdict], anomaly: Anomaly) -> impl Iterator<Item = &Finding> {
    verdicts.iter().flat_map(|verdict| &verdict.findings).filter(move |finding| finding.anomaly == anomaly)
}

fn grants(verdicts: &[Verdict]) -> usize {
    verdicts.iter().map(|verdict| verdict.history.grants.len()).sum()
}

fn ridden_out(verdicts: &[Verdict]) -> usize {
    verdicts.iter().map(|verdict| verdict.ridden_out).sum()
}
