//! Reports as a person reads them.

use k8s_openapi::jiff::Timestamp;

use super::report::{Report, Settings};
use crate::{
    api::timing::seconds,
    cli::output::{printable, span, table},
};

/// Without a namespace of our own, each row shows its lock's.
pub fn list(reports: &[Report], own_namespace: Option<&str>, now: Timestamp) -> String {
    let rows = reports.iter().map(|report| {
        let first = report.holders.first();
        let others = (report.holders.len() > 1).then(|| format!(" and {} more", report.holders.len() - 1));
        [
            if own_namespace.is_none() { report.namespace.clone() } else { String::new() },
            report.full_name().relative_to(own_namespace.unwrap_or(&report.namespace)).to_string(),
            report.settings.as_ref().and_then(|settings| settings.store.backend.clone()).unwrap_or_default(),
            report.diagnosis.first().map(|finding| format!("{:?}", finding.reason)).unwrap_or_default(),
            report.waiting.to_string(),
            first.map_or("-".into(), |holder| between(holder.since.0, now)),
            first.map_or("-".into(), |holder| format!("{}{}", holder.name, others.unwrap_or_default())),
        ]
    });
    let lines = table(["NAMESPACE", "NAME", "BACKEND", "STATE", "WAITING", "HELD-FOR", "HOLDER"], rows);
    lines.into_iter().filter(|_| !reports.is_empty()).map(|line| line + "\n").collect()
}

/// The diagnosis comes last, where the eye is when the output stops.
pub fn detail(report: &Report, now: Timestamp) -> String {
    let mut lines = summary(report);
    let mut section = |title: &str, is_shown: bool, body: Vec<String>| {
        if is_shown {
            lines.extend([String::new(), format!("{title}:")]);
            lines.extend(body.into_iter().map(|line| format!("  {line}")));
        }
    };
    section("Holders", !report.holders.is_empty(), holders(report, now));
    let queue = queue(report, now);
    section("Queue", !queue.is_empty(), queue);
    section("Recent holds", !report.history.is_empty(), history(report, now));
    section("Diagnosis", true, diagnosis(report));
    lines.iter().map(|line| printable(line) + "\n").collect()
}

fn summary(report: &Report) -> Vec<String> {
    let completed: Vec<_> = report.completed.iter().map(|id| format!("{id:?}")).collect();
    let mut fields = vec![("Lock:", report.full_name().to_string())];
    fields
        .extend(report.seen_from.iter().map(|it| ("Seen:", format!("only through the claims of the namespace {it}"))));
    fields.extend(report.settings.iter().flat_map(settings));
    fields.push(("Done:", completed.join(", ")));
    fields.iter().filter(|(_, value)| !value.is_empty()).map(|(name, value)| format!("{name:9}{value}")).collect()
}

fn settings(settings: &Settings) -> [(&'static str, String); 4] {
    let (store, policy) = (&settings.store, &settings.holder_policy);
    let limit = |words: &str, limit: Option<i32>| limit.map(|limit| format!("{words} {}", span(seconds(limit))));
    let terms = [
        limit("lease duration", Some(settings.lease_duration_seconds)),
        (policy.max_holders > 1).then(|| format!("up to {} holders", policy.max_holders)),
        limit("held at least", policy.min_hold_seconds.filter(|least| *least > 0)),
        limit("held at most", policy.max_hold_seconds),
    ];
    let place = [
        store.backend.clone(),
        store.table.as_ref().map(|table| format!("table {table}")),
        store.key.as_ref().map(|key| format!("key {key:?}")),
        store.guarantee.map(|guarantee| format!("guarantee {guarantee:?}")),
    ];
    let joined = |parts: &[Option<String>]| parts.iter().flatten().cloned().collect::<Vec<_>>().join(", ");
    [
        ("Policy:", joined(&terms)),
        ("Store:", joined(&place)),
        ("Health:", format!("{}: {}", if store.ready { "ready" } else { "not ready" }, store.message)),
        ("Warning:", store.warning.clone().unwrap_or_default()),
    ]
}

fn holders(report: &Report, now: Timestamp) -> Vec<String> {
    let rows = report.holders.iter().map(|holder| {
        [
            holder.name.clone(),
            holder.namespace.clone().unwrap_or_default(),
            holder.state.into(),
            format!("{:?}", holder.mode),
            format!("{:.0} ({})", holder.since.0, between(holder.since.0, now)),
            holder.fencing_token.to_string(),
            holder.pod.clone().unwrap_or_default(),
            holder.node.clone().unwrap_or_default(),
            holder.claim.clone().unwrap_or_default(),
        ]
    });
    table(["HOLDER", "NAMESPACE", "STATE", "MODE", "SINCE", "TOKEN", "POD", "NODE", "CLAIM"], rows)
}

fn queue(report: &Report, now: Timestamp) -> Vec<String> {
    let rows = report.queue.iter().zip(1..).map(|(waiter, place): (_, u32)| {
        [
            place.to_string(),
            waiter.name.clone(),
            waiter.namespace.clone().unwrap_or_default(),
            format!("{:?}", waiter.mode),
            waiter.priority.to_string(),
            waiter.since.as_ref().map(|since| between(since.0, now)).unwrap_or_default(),
            waiter.claim.clone(),
            if waiter.silent { "no heartbeat, so skipped".into() } else { String::new() },
        ]
    });
    let mut lines = table(["#", "WAITER", "NAMESPACE", "MODE", "PRIORITY", "WAITED", "CLAIM", "NOTE"], rows);
    if report.queue.is_empty() {
        lines.clear();
    }
    let listed = report.queue.iter().filter(|waiter| !waiter.silent).count();
    let unlisted = usize::try_from(report.waiting).unwrap_or(0).saturating_sub(listed);
    if unlisted > 0 && report.settings.is_some() {
        let why = "they have just left, or are in a namespace that you may not read";
        lines.push(format!("{} waiting in all, of which {unlisted} could not be listed: {why}", report.waiting));
    }
    lines
}

fn history(report: &Report, now: Timestamp) -> Vec<String> {
    let rows = report.history.iter().rev().map(|past| {
        [
            past.name.clone(),
            format!("{} ago", between(past.ended_at.0, now)),
            between(past.acquired_at.0, past.ended_at.0),
            past.fencing_token.to_string(),
            past.outcome.clone(),
            past.forced_by.clone().unwrap_or_default(),
            past.released_by.clone().unwrap_or_default(),
        ]
    });
    table(["HOLDER", "ENDED", "HELD-FOR", "TOKEN", "OUTCOME", "FORCED-BY", "RELEASED-BY"], rows)
}

fn diagnosis(report: &Report) -> Vec<String> {
    let mut lines = Vec::new();
    for finding in &report.diagnosis {
        lines.push(format!("{:?}: {}", finding.reason, finding.message));
        for step in &finding.next {
            lines.extend([format!("  # {}", step.purpose), format!("  {}", step.command)]);
        }
    }
    if !report.unread.is_empty() {
        lines.push(format!("This leaves out what could not be read: {}.", report.unread.join(", ")));
    }
    lines
}

fn between(earlier: Timestamp, later: Timestamp) -> String {
    span(later.duration_since(earlier).try_into().unwrap_or_default())
}
