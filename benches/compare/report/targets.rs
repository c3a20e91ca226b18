//! The targets, and whether this run met them.

use serde_json::json;

use super::Table;

#[derive(Clone, Copy, PartialEq)]
pub enum Target {
    HandOff,
    CommandOnRedis,
    CommandOnLease,
    WholeRun,
    Far,
    Interfaces,
    Writes,
    LongQueue,
    ForeignRelease,
    KilledContainer,
    Once,
    Rivals,
    Crowd,
    Stall,
    Ids,
    Set,
    Restart,
    Sizing,
    LongHold,
    Growth,
    Overload,
    Idle,
}

const NAMES: [(Target, &str); 22] = [
    (Target::HandOff, "Hand-off, Rust API"),
    (Target::CommandOnRedis, "Command to command, Redis"),
    (Target::CommandOnLease, "Command to command, Lease"),
    (Target::WholeRun, "A whole `distlock run`"),
    (Target::Far, "Far from the API server"),
    (Target::Interfaces, "Beside ten times the locks"),
    (Target::Writes, "API writes"),
    (Target::LongQueue, "1,000 waiters"),
    (Target::ForeignRelease, "A foreign release"),
    (Target::KilledContainer, "A killed container"),
    (Target::Once, "`--once` on a replaced lock"),
    (Target::Rivals, "An outsider behind a busy queue"),
    (Target::Crowd, "A crowd on one lock"),
    (Target::Stall, "A stopped API server"),
    (Target::Ids, "From 500 to 5,000 IDs"),
    (Target::Set, "A set of three locks"),
    (Target::Restart, "Memory at a restart"),
    (Target::Sizing, "The sizing rule"),
    (Target::LongHold, "10,000 locks for 10 minutes"),
    (Target::Growth, "From 1,000 to 10,000 locks"),
    (Target::Overload, "Twice the API server's ceiling"),
    (Target::Idle, "10,000 idle locks"),
];

/// Met if `measured` is at most `allowed` times `reference`.
pub struct Check {
    measure: String,
    measured: f64,
    against: String,
    reference: f64,
    allowed: f64,
    is_full_size: bool,
}

#[derive(Default)]
pub struct Targets(Vec<(Target, Check)>);

impl Check {
    pub fn ratio(measure: impl Into<String>, measured: f64, allowed: f64, against: &str, reference: f64) -> Self {
        Self { measure: measure.into(), measured, against: against.into(), reference, allowed, is_full_size: true }
    }

    pub fn at_most(measure: impl Into<String>, measured: f64, limit: f64) -> Self {
        Self::ratio(measure, measured, 1.0, "the limit", limit)
    }

    /// A run that is smaller or shorter than the target states settles nothing.
    pub fn full_size(self, is_full_size: bool) -> Self {
        Self { is_full_size, ..self }
    }

    fn result(&self) -> &'static str {
        match (self.measured <= self.allowed * self.reference, self.is_full_size) {
            (true, true) => "met",
            (true, false) => "met, in a smaller run",
            (false, true) => "MISSED",
            (false, false) => "MISSED, in a smaller run",
        }
    }
}

impl Targets {
    pub fn add(&mut self, target: Target, check: Check) {
        self.0.push((target, check));
    }

    pub fn table(&self) -> Table {
        let columns = &["Target", "Measure", "Measured", "Against", "Its figure", "Ratio", "At most", "Result"];
        let mut table =
            Table::new("Targets", "Each figure, and each that it is set against, is from this run.", columns);
        for (target, name) in NAMES {
            let mut checks = self.0.iter().filter(|(it, _)| *it == target).peekable();
            if checks.peek().is_none() {
                table.row(json!([name, null, null, null, null, null, null, "not measured"]));
            }
            for (_, check) in checks {
                let Check { measure, measured, against, reference, allowed, .. } = check;
                table.row(json!([
                    name,
                    measure,
                    measured,
                    against,
                    reference,
                    measured / reference,
                    allowed,
                    check.result()
                ]));
            }
        }
        table
    }
}
