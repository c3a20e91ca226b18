//! One backend under test: its store, and the clusters that share one key in it.

use std::{
    fs,
    path::PathBuf,
    sync::{
        Arc, LazyLock,
        atomic::{AtomicBool, AtomicUsize, Ordering},
    },
    thread,
    time::{Duration, Instant},
};

use distlock::api::condition::READY;
use kube::{Api, Client};
use serde_json::json;
use xtask::{cluster::Cluster, proxy::Proxy};

use super::{
    LEASE,
    clock::Clock,
    history::Recorder,
    operator::Operator,
    resource::Resource,
    round::Plan,
    rules::MAX_HOLDERS,
    stores::{Backend, Store},
    worker::Worker,
};
use crate::harness::{Namespaced, Site};

pub const LOCK: &str = "chaos";

/// Each worker's cluster, and whether it sometimes asks for Shared. The semaphore has one worker more than it has
/// places.
const WORKERS: [(usize, bool); 5] = [(0, true), (0, true), (1, true), (1, true), (1, true)];

pub struct Lane<'a> {
    pub plan: &'a Plan,
    pub backend: Backend,
    pub sides: Vec<Side<'a>>,
    pub store: Box<dyn Store>,
    pub workers: Vec<Worker>,
    pub resource: Resource,
    pub recorder: Recorder,
    pub folder: PathBuf,
    grants_due: AtomicUsize,
    is_over: AtomicBool,
}

/// The lane's part of one cluster.
pub struct Side<'a> {
    pub cluster: &'a Cluster,
    pub namespace: String,
    pub operators: [Operator; 2],
    pub to_store: Arc<[Proxy]>,
    pub holders_to_api: Proxy,
    pub holders_kubeconfig: PathBuf,
    client: Client,
}

impl<'a> Lane<'a> {
    pub fn start(plan: &'a Plan, backend: Backend, clusters: [&'a Cluster; 2]) -> Self {
        let folder = plan.logs.join(backend.to_string());
        fs::create_dir_all(&folder).unwrap();
        let sites: Vec<_> = clusters[..backend.clusters()].iter().map(|it| Site::without_operator(it)).collect();
        let store = backend.start(&sites[0]);
        let side = |(index, site): (usize, &Site<'a>)| {
            let (cluster, to_store) = (site.cluster, store.proxies());
            let ports: Vec<_> = to_store.iter().map(Proxy::port).collect();
            let spec = json!({
                "backend": store.spec(&ports),
                "key": store.key(),
                "leaseDurationSeconds": LEASE.as_secs(),
                "holderPolicy": {"maxHolders": MAX_HOLDERS[index]},
            });
            site.lock(LOCK, spec);
            let files = ["a", "b"].map(|letter| folder.join(format!("operator-{index}{letter}")));
            let operators = files.map(|files| Operator::start(&plan.binary, cluster, &site.namespace, &files));
            site.until(LOCK, |status| status.conditions.iter().any(|it| it.r#type == READY && it.holds()));
            let holders_to_api = Proxy::start(cluster.port()).unwrap();
            let holders_kubeconfig = cluster.kubeconfig_via(holders_to_api.port()).unwrap();
            let (namespace, client) = (site.namespace.clone(), site.client.clone());
            Side { cluster, namespace, operators, to_store, holders_to_api, holders_kubeconfig, client }
        };
        let worker = |(index, (cluster, may_share))| {
            let clock = Clock::new(folder.join(format!("worker-{index}.clock")));
            Worker::new(index, cluster % sites.len(), may_share, clock)
        };
        Self {
            plan,
            backend,
            sides: sites.iter().enumerate().map(side).collect(),
            workers: WORKERS.into_iter().enumerate().map(worker).collect(),
            store,
            resource: Resource::new(plan.checks_tokens),
            recorder: Recorder::new(),
            folder,
            grants_due: AtomicUsize::new(0),
            is_over: AtomicBool::new(false),
        }
    }

    pub fn operators(&self) -> impl Iterator<Item = &Operator> {
        self.sides.iter().flat_map(|side| &side.operators)
    }

    pub fn grants(&self) -> usize {
        self.recorder.history().grants.len()
    }

    /// Workers hurry until there have been this many.
    pub fn expect_grants(&self, count: usize) {
        self.grants_due.store(count, Ordering::Relaxed);
    }

    /// Between one worker's runs. Grants that only add to the count wait for a spare core, as a saturated machine
    /// would be one more fault, and one that nobody heals.
    pub fn rest(&self, cluster: usize) {
        let latest = Instant::now() + Duration::from_millis(fastrand::u64(2000..6000));
        loop {
            thread::sleep(Duration::from_millis(fastrand::u64(20..150)));
            let is_behind = self.grants() < self.grants_due.load(Ordering::Relaxed);
            if self.is_over() || self.needs(cluster) || is_behind && has_a_spare_core() || Instant::now() > latest {
                return;
            }
        }
    }

    /// Workers end after their present run.
    pub fn finish(&self) {
        self.is_over.store(true, Ordering::Relaxed);
        self.resource.let_go();
    }

    pub fn is_over(&self) -> bool {
        self.is_over.load(Ordering::Relaxed)
    }

    pub fn note_mishap(&self, what: String) {
        self.recorder.history().mishaps.push(what);
    }

    /// As a holder to catch, as rivals for one that is caught, as company, or to show that it has recovered.
    fn needs(&self, cluster: usize) -> bool {
        let is_wanted = self.resource.wants_contenders(cluster);
        let history = self.recorder.history();
        let is_recovering = history.strikes.last().is_some_and(|it| history.next_update(it.healed, cluster).is_none());
        is_wanted || history.unshared_mode(cluster).is_some() || is_recovering
    }
}

impl Side<'_> {
    pub fn api<K: Namespaced>(&self) -> Api<K> {
        Api::namespaced(self.client.clone(), &self.namespace)
    }
}

/// By the number of threads that can run at this instant, of which the caller is one.
fn has_a_spare_core() -> bool {
    static CORES: LazyLock<usize> = LazyLock::new(|| thread::available_parallelism().unwrap().get());
    let load = fs::read_to_string("/proc/loadavg").unwrap();
    load.split([' ', '/']).nth(3).unwrap().parse::<usize>().unwrap() <= *CORES
}
