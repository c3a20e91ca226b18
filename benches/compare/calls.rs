//! The API server's own count of the requests that it has served, refused ones included.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use kube::{Client, core::Request};

use crate::timing::patiently;

const WRITES: [&str; 6] = ["POST", "PUT", "PATCH", "APPLY", "DELETE", "DELETECOLLECTION"];

/// Counts by verb and resource.
pub struct Calls(BTreeMap<(String, String), f64>);

impl Calls {
    pub async fn read(client: &Client) -> Result<Self> {
        let request = Request::new("").get("metrics", &Default::default())?;
        let text = patiently("the API server's metrics", async { Ok(client.request_text(request).await?) }).await?;
        let mut counts = BTreeMap::new();
        for (labels, count) in
            text.lines().filter_map(|line| line.strip_prefix("apiserver_request_total{")?.split_once("} "))
        {
            let label = |name| {
                let mut pairs = labels.split(',').filter_map(|pair| pair.split_once('='));
                pairs.find(|(key, _)| *key == name).map_or("", |(_, value)| value.trim_matches('"'))
            };
            let resource = format!("{}/{}", label("resource"), label("subresource")).trim_end_matches('/').into();
            *counts.entry((label("verb").into(), resource)).or_default() += count.parse::<f64>()?;
        }
        ensure!(!counts.is_empty(), "the API server's metrics have no apiserver_request_total");
        Ok(Self(counts))
    }

    /// What has been served since this was read.
    pub async fn since(&self, client: &Client) -> Result<Self> {
        let mut now = Self::read(client).await?;
        now.0.iter_mut().for_each(|(key, count)| *count -= self.0.get(key).unwrap_or(&0.0));
        Ok(now)
    }

    /// Leases are left out: the metrics cannot tell a lock's from those of the operator's election and the API server.
    pub fn writes(&self) -> f64 {
        self.each_write().fold(0.0, |sum, (_, count)| sum + count)
    }

    pub fn count(&self, verb: &str, resource: &str) -> f64 {
        self.0.get(&(verb.into(), resource.into())).copied().unwrap_or(0.0)
    }

    /// The same writes by kind, each divided by `divisor`.
    pub fn describe_writes(&self, divisor: usize) -> String {
        let describe =
            |((verb, resource), count): (&(_, _), _)| format!("{:.1} {verb} {resource}", count / divisor as f64);
        self.each_write().map(describe).collect::<Vec<_>>().join(", ")
    }

    /// All calls about Leases, and the writes among them.
    pub fn on_leases(&self) -> [f64; 2] {
        let calls = || self.0.iter().filter(|((_, resource), _)| resource == "leases");
        let writes = calls().filter(|((verb, _), _)| WRITES.contains(&verb.as_str()));
        [calls().map(|(_, count)| count).sum(), writes.map(|(_, count)| count).sum()]
    }

    fn each_write(&self) -> impl Iterator<Item = (&(String, String), f64)> {
        let counts = self.0.iter().map(|(key, count)| (key, *count));
        counts
            .filter(|((verb, resource), count)| WRITES.contains(&verb.as_str()) && resource != "leases" && *count > 0.0)
    }
}
