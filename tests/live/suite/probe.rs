//! Calls a backend directly, as the operator does.

use std::{sync::Arc, time::Duration};

use distlock::{
    api::{DistributedLockSpec, FencingToken, Tenure, condition::Fault},
    backend::{Acquisition, Hold, Inspection, Minting, Renewal, Secrets, Settings, Store, Stores},
};
use serde_json::{Value, json};
use xtask::proxy::Proxy;

use super::Subject;
use crate::harness::{CLUSTER, block_on, connect, poll, unique};

/// One process's view of one key.
pub struct Rig {
    pub store: Arc<dyn Store>,
    pub key: String,
}

pub struct Probe {
    pub hold: Box<dyn Hold>,
    pub tenure: Tenure,
    /// For each call.
    pub deadline: Duration,
}

impl Rig {
    /// Opens `spec.backend` with connections of its own, for a new key.
    pub fn open(backend: Value, secrets: Secrets) -> Result<Self, Fault> {
        Self::open_with(backend, secrets, CLUSTER.port())
    }

    pub fn new(subject: &Subject) -> Self {
        Self::open(subject.spec(), Secrets::default()).unwrap()
    }

    /// The same key, from another process.
    pub fn beside(&self, subject: &Subject) -> Self {
        Self { key: self.key.clone(), ..Self::new(subject) }
    }

    /// The same key, from another process whose traffic passes through proxies.
    pub fn through_proxies(&self, subject: &Subject) -> (Self, Vec<Proxy>) {
        let proxies: Vec<_> = subject.ports.iter().map(|port| Proxy::start(*port).unwrap()).collect();
        let ports: Vec<_> = proxies.iter().map(Proxy::port).collect();
        let api_port = if subject.ports == [CLUSTER.port()] { ports[0] } else { CLUSTER.port() };
        let rig = Self::open_with((subject.backend)(&ports), Secrets::default(), api_port).unwrap();
        (Self { key: self.key.clone(), ..rig }, proxies)
    }

    /// A hold for a new tenure.
    pub fn probe(&self, lease_seconds: i32) -> Probe {
        self.resume(&Tenure { id: uuid::Uuid::new_v4().to_string(), lease_seconds })
    }

    pub fn resume(&self, tenure: &Tenure) -> Probe {
        let hold = block_on(async { self.store.hold(&self.key, tenure) });
        Probe { hold, tenure: tenure.clone(), deadline: Duration::from_secs(20) }
    }

    fn open_with(backend: Value, secrets: Secrets, api_port: u16) -> Result<Self, Fault> {
        let spec: DistributedLockSpec = serde_json::from_value(json!({"backend": backend})).unwrap();
        let key = spec.key_for("default", &unique());
        let stores = Stores::new(connect(&CLUSTER.kubeconfig_via(api_port).unwrap()));
        let settings = Settings { namespace: "default".into(), backend: spec.backend, secrets };
        Ok(Self { store: block_on(async { stores.open(&settings) })?, key })
    }
}

impl Probe {
    pub fn inspect(&mut self) -> Result<Inspection, Fault> {
        within(self.deadline, self.hold.inspect())
    }

    pub fn acquire(&mut self) -> Result<Acquisition, Fault> {
        within(self.deadline, self.hold.acquire())
    }

    pub fn renew(&mut self) -> Result<Renewal, Fault> {
        within(self.deadline, self.hold.renew())
    }

    pub fn mint(&mut self, floor: i64) -> Result<Minting, Fault> {
        within(self.deadline, self.hold.mint(FencingToken(floor)))
    }

    pub fn release(&mut self) -> Result<(), Fault> {
        within(self.deadline, self.hold.release())
    }

    /// One try.
    #[track_caller]
    pub fn takes(&mut self) -> bool {
        matches!(self.acquire().unwrap(), Acquisition::Held { .. })
    }

    /// Tries, through faults too, until it has the key. Returns how long the store promises it.
    #[track_caller]
    pub fn take(&mut self) -> Duration {
        let mut last = None;
        let taken = poll(|| match last.insert(self.acquire()) {
            Ok(Acquisition::Held { valid_for }) => Some(*valid_for),
            _ => None,
        });
        let Some(valid_for) = taken else { panic!("never got the key: {last:?}") };
        valid_for
    }

    #[track_caller]
    pub fn keeps(&mut self) -> bool {
        self.renew().unwrap() != Renewal::Lost
    }

    #[track_caller]
    pub fn token(&mut self, floor: i64) -> i64 {
        let Minting::Minted { token, .. } = self.mint(floor).unwrap() else { panic!("the key was lost") };
        token.0
    }
}

fn within<T>(deadline: Duration, call: impl Future<Output = Result<T, Fault>>) -> Result<T, Fault> {
    block_on(async { tokio::time::timeout(deadline, call).await }).unwrap_or(Err(Fault::unreachable("timed out")))
}
