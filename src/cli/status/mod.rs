//! `distlock status`: gather the evidence, make a report of each lock, and print it.

mod diagnosis;
mod evidence;
mod gather;
mod report;
mod subject;
mod text;

use std::{
    io::{self, IsTerminal},
    pin::pin,
    time::Duration,
};

use clap::{Args, ValueEnum};
use futures::{FutureExt, StreamExt};
use k8s_openapi::jiff::Timestamp;
use kube::{Client, api::ListParams};
use serde_json::json;

use self::{
    diagnosis::{Reason, find_deadlocks},
    gather::{Scope, Shape, Survey},
    report::Report,
};
use super::{
    Cluster, Failure, exit,
    output::{is_unprintable, print},
    say,
};
use crate::{
    api::{DistributedLock, LockName},
    client::Error,
    transport,
};

const EXAMPLES: &str = "\
Examples:
  distlock status -A
  distlock status migrate
  distlock status 'platform/exports:Acme GmbH'
  distlock status migrate -o json | jq -r '.diagnosis[0].reason'";

/// A watch looks again this often with no change to a lock, as a dead operator or node changes none.
const SLOWEST_LOOK: Duration = Duration::from_secs(3);
const FASTEST_LOOK: Duration = Duration::from_millis(500);
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Status {
    /// Show this lock's holders, queue, recent holds and diagnosis. For a LockTemplate, list the IDs in use
    /// [default: list the locks]
    #[arg(value_name = "LOCK")]
    lock: Option<LockName>,

    /// List the locks of every namespace
    #[arg(short = 'A', long, conflicts_with = "lock")]
    all_namespaces: bool,

    /// Print in a machine-readable format
    #[arg(short, long, value_name = "FORMAT", ignore_case = true)]
    output: Option<Format>,

    /// Print again whenever something changes
    #[arg(short, long)]
    watch: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Json,
    Yaml,
}

/// What one look shows.
#[derive(PartialEq)]
struct Page {
    shape: Shape,
    reports: Vec<Report>,
}

impl Status {
    pub(super) async fn main(self, cluster: &Cluster) -> Result<u8, Failure> {
        let client = cluster.connect().await?;
        let own_namespace = cluster.namespace(&client);
        let scope = match &self.lock {
            Some(lock) => Scope::Named { lock: lock.resolve(&own_namespace), own_namespace },
            None if self.all_namespaces => Scope::Cluster,
            None => Scope::Namespace(own_namespace),
        };
        let page = look(cluster, &client, &scope).await?;
        if page.reports.is_empty() && self.output.is_none() {
            say(match &scope {
                Scope::Named { lock, .. } => format!("no ID of the template {lock} is in use"),
                Scope::Namespace(namespace) => {
                    format!("the namespace {namespace:?} has no locks; use -A to list the locks of all namespaces")
                }
                Scope::Cluster => "the cluster has no locks".into(),
            });
        }
        if self.watch {
            return self.follow(cluster, &client, &scope, page).await;
        }
        print(self.render(&page, &scope)?).map(|()| 0)
    }

    async fn follow(&self, cluster: &Cluster, client: &Client, scope: &Scope, first: Page) -> Result<u8, Failure> {
        let is_screen = self.output.is_none()
            && io::stdout().is_terminal()
            && std::env::var_os("TERM").is_some_and(|kind| kind != "dumb");
        let selection = scope.lock().map(|lock| format!("metadata.name={}", lock.object_name())).unwrap_or_default();
        let locks = gather::api::<DistributedLock>(client, scope.namespace());
        let changes = transport::watch(locks, ListParams::default().fields(&selection), transport::Pace::CLIENT);
        let mut changes = pin!(changes.filter(|change| std::future::ready(change.is_ok())));
        let (mut seen, mut shown) = (Ok(first), None);
        loop {
            match &seen {
                Ok(page) if is_screen => print(format!("{CLEAR_SCREEN}{}", self.render(page, scope)?))?,
                _ if shown.as_ref() == Some(&seen) => {}
                Ok(page) => {
                    let gap = if shown.is_some() && self.output.is_none() { "\n" } else { "" };
                    print(format!("{gap}{}", self.render(page, scope)?))?;
                }
                Err(message) => say(message),
            }
            shown = Some(seen);
            tokio::time::sleep(FASTEST_LOOK).await;
            _ = tokio::time::timeout(SLOWEST_LOOK, changes.next()).await;
            while let Some(Some(_)) = changes.next().now_or_never() {}
            seen = look(cluster, client, scope).await.map_err(|failure| failure.message);
        }
    }

    fn render(&self, Page { shape, reports }: &Page, scope: &Scope) -> Result<String, Failure> {
        let one = reports.first().filter(|_| *shape == Shape::Lock);
        let data = || one.map_or_else(|| json!({"items": reports}), |report| json!(report));
        // Both formats escape only what they must. The rest can stand only in a quoted string.
        let escaped = |text: String| -> String {
            let is_kept = |it: char| it == '\n' || !is_unprintable(it);
            text.chars().map(|it| if is_kept(it) { it.into() } else { format!("\\u{:04x}", it as u32) }).collect()
        };
        Ok(match (self.output, one) {
            (Some(Format::Json), _) => escaped(format!("{:#}\n", data())),
            (Some(Format::Yaml), _) => {
                let yaml = serde_saphyr::to_string(&data()).map_err(|error| Failure::new(exit::FAILURE, error))?;
                escaped(format!("---\n{yaml}"))
            }
            (None, Some(report)) => text::detail(report, Timestamp::now()),
            (None, None) => text::list(reports, scope.own_namespace(), Timestamp::now()),
        })
    }
}

async fn look(cluster: &Cluster, client: &Client, scope: &Scope) -> Result<Page, Failure> {
    let Survey { shape, subjects, evidence } = gather::gather(client, scope).await?;
    let deadlocks = find_deadlocks(&evidence);
    let reports = subjects.iter().map(|it| Report::of(it, &evidence, &deadlocks, &cluster.hints(it.user_namespace())));
    let reports: Vec<_> = reports.collect();
    match reports.first() {
        Some(report) if shape == Shape::Missing && report.holders.is_empty() => Err(missing(report)),
        // A lock that was removed by force leaves holders, and those are worth showing.
        Some(_) if shape == Shape::Missing => Ok(Page { shape: Shape::Lock, reports }),
        _ => Ok(Page { shape, reports }),
    }
}

/// Names those that wait for the lock, as they may have the same misspelling.
fn missing(report: &Report) -> Failure {
    let lock = report.full_name().relative_to(&report.namespace).to_string();
    match report.diagnosis.iter().find(|finding| finding.reason == Reason::NoSuchLock) {
        Some(finding) => Failure::new(exit::NO_SUCH_LOCK, &finding.message),
        None => Error::NoSuchLock { namespace: report.namespace.clone(), lock }.into(),
    }
}
