//! Light churn for a long time, under which the operator's memory and descriptors must stay flat.

use std::{
    fs,
    path::Path,
    process::Command,
    thread,
    time::{Duration, Instant},
};

use comfy_table::{Table, presets::ASCII_MARKDOWN};
use distlock::api::{DistributedLock, LockClaim, pod};
use k8s_openapi::api::core::v1::{Pod, Secret};
use kube::ResourceExt;
use serde_json::{Value, json};
use xtask::process::output;

use super::{leftovers, operator::Operator};
use crate::{
    harness::{Namespaced, Site, block_on, eventually},
    stores::{
        memcached::server::Memcached,
        redis::Redis,
        sql::servers::Engine,
        zookeeper::servers::{ZooKeeper, url},
    },
};

const CYCLE: Duration = Duration::from_secs(5);
/// The samples are judged in this many parts. The first is the warm-up.
const PARTS: usize = 6;
/// What the allocator's slack and pooled connections explain, from the second part to the last.
const SLACK: Sample = Sample { kib: 1024, descriptors: 3 };

#[derive(Clone, Copy, Debug, PartialEq)]
struct Sample {
    kib: u64,
    descriptors: u64,
}

/// A kind of store and its URL.
type Address = Option<(&'static str, String)>;

pub fn run(minutes: u32, binary: &Path, command: &str) {
    let (redis, memcached, zookeeper) = (Redis::start(), Memcached::start(&[], &[]), ZooKeeper::single(|_| "".into()));
    let stores = [
        None,
        Some(("redis", redis.url())),
        Some(("sql", Engine::Postgres.database().url())),
        Some(("zookeeper", url(&zookeeper.ports))),
        Some(("memcached", memcached.url())),
    ];
    let site = Site::without_operator(&crate::harness::CLUSTER);
    let logs = super::logs("soak");
    _ = fs::remove_dir_all(&logs);
    fs::create_dir_all(&logs).unwrap();
    let operator = Operator::start(binary, site.cluster, &site.namespace, &logs.join("operator"));
    let standing: Vec<_> = (0..stores.len()).map(|index| format!("standing-{index}")).collect();
    for (name, store) in standing.iter().zip(&stores) {
        create_lock(&site, name, store, json!({"holder": "soak"}));
        site.until(name, |status| status.holder.is_some());
    }
    let tokens = || standing.iter().map(|name| site.status(name).fencing_token).collect::<Vec<_>>();
    let first_tokens = tokens();

    let (start, mut samples) = (Instant::now(), Vec::new());
    while start.elapsed() < Duration::from_secs(60) * minutes {
        let next = Instant::now() + CYCLE;
        churn(&site, binary, &format!("lock-{}", samples.len()), &stores[samples.len() % stores.len()]);
        thread::sleep(next.saturating_duration_since(Instant::now()));
        samples.push(Sample { kib: operator.resident_kib(), descriptors: operator.descriptors().len() as u64 });
    }

    let parts = medians(&samples);
    println!("`{command}`: {} cycles, each with a new lock, Secret, claim, pod and run.\n", samples.len());
    println!("{}\n", table(&parts, minutes));
    assert!(!has_grown(&parts), "the operator has grown by more than {SLACK:?} since its warm-up");
    assert_eq!(tokens(), first_tokens, "a standing holder lost its lock");
    standing.iter().for_each(|name| site.delete::<DistributedLock>(name));
    let objects = || [names::<DistributedLock>(&site), names::<LockClaim>(&site), names::<Pod>(&site)].concat();
    let left = leftovers::once_settled(|| [objects(), leftovers::in_operator(&operator)].concat());
    assert!(left.is_empty(), "left behind: {left:?}");
}

/// One lock's whole life. Nothing has the name of anything before it, so whatever is kept by name piles up.
fn churn(site: &Site, binary: &Path, name: &str, store: &Address) {
    create_lock(site, name, store, json!({}));
    let mut run = Command::new(binary);
    site.cluster.aim(&mut run);
    output(run.args(["run", "--namespace", &site.namespace, "--timeout=90", name, "--", "true"])).unwrap();

    site.claim(name, json!({"lock": name}));
    site.until(name, |status| status.holders.iter().any(|holder| holder.claim.as_deref() == Some(name)));
    let spec = json!({
        "schedulingGates": [{"name": pod::GATE}],
        "terminationGracePeriodSeconds": 0,
        "containers": [{"name": "work", "image": "work"}],
    });
    site.try_apply::<Pod>(name, json!({"metadata": {"labels": {pod::LABEL: name}}, "spec": spec})).unwrap();
    site.delete::<LockClaim>(name);
    eventually("the pod is let in", || {
        site.get::<Pod>(name).unwrap().annotations().contains_key(pod::annotation::FENCING_TOKEN)
    });
    site.delete::<Pod>(name);
    site.delete::<DistributedLock>(name);
    site.delete::<Secret>(name);
}

fn create_lock(site: &Site, name: &str, store: &Address, policy: Value) {
    site.secret(name, &[("url", store.as_ref().map_or("", |(_, url)| url))]);
    let backend = store
        .as_ref()
        .map_or(json!({"kubernetes": {}}), |(kind, _)| json!({*kind: {"urlFrom": {"name": name, "key": "url"}}}));
    site.lock(name, json!({"backend": backend, "holderPolicy": policy}));
}

fn names<K: Namespaced>(site: &Site) -> Vec<String> {
    let objects = block_on(site.api::<K>().list(&Default::default())).unwrap();
    objects.iter().map(|object| format!("{} {}", K::kind(&()), object.name_any())).collect()
}

fn medians(samples: &[Sample]) -> Vec<Sample> {
    let median = |part: &[Sample], figure: fn(&Sample) -> u64| {
        *part.iter().map(figure).collect::<Vec<_>>().select_nth_unstable(part.len() / 2).1
    };
    let parts = (0..PARTS).map(|index| &samples[samples.len() * index / PARTS..samples.len() * (index + 1) / PARTS]);
    parts
        .map(|part| Sample { kib: median(part, |it| it.kib), descriptors: median(part, |it| it.descriptors) })
        .collect()
}

fn has_grown(parts: &[Sample]) -> bool {
    let (warm, last) = (parts[1], parts[PARTS - 1]);
    last.kib > warm.kib + SLACK.kib || last.descriptors > warm.descriptors + SLACK.descriptors
}

fn table(parts: &[Sample], minutes: u32) -> Table {
    let mut table = Table::new();
    table.load_style(ASCII_MARKDOWN).set_header(["Up to minute", "Median resident KiB", "Median descriptors"]);
    for (index, part) in parts.iter().enumerate() {
        let minute = f64::from(minutes) * (index + 1) as f64 / PARTS as f64;
        table.add_row([format!("{minute:.1}"), part.kib.to_string(), part.descriptors.to_string()]);
    }
    table
}

#[test]
fn a_slow_leak_is_told_from_a_warm_up() {
    let grows = |kib: fn(u64) -> u64, descriptors: fn(u64) -> u64| {
        has_grown(&medians(
            &(0..900).map(|it| Sample { kib: kib(it), descriptors: descriptors(it) }).collect::<Vec<_>>(),
        ))
    };
    assert!(!grows(|cycle| 100 * cycle.min(140), |cycle| 20 + cycle % 7));
    assert!(grows(|cycle| 2 * cycle, |_| 20));
    assert!(grows(|_| 9000, |cycle| 20 + cycle / 100));
}
