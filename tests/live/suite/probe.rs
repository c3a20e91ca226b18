//! Calls a backend directly, as the operator does.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use distlock::{
    api::{
        DistributedLockSpec, FencingToken, Tenure,
        condition::{Fault, FaultKind},
    },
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
        Self::open_with(backend, secrets, CLUSTER.port(), "default")
    }

    pub fn new(subject: &Subject) -> Self {
        Self::open(subject.spec(), Secrets::default()).unwrap()
    }

    /// For a key that locks in `namespace` can reach, on the Lease too.
    pub fn within(namespace: &str, subject: &Subject) -> Self {
        Self::open_with(subject.spec(), Secrets::default(), CLUSTER.port(), namespace).unwrap()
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
        let rig = Self::open_with((subject.backend)(&ports), Secrets::default(), api_port, "default").unwrap();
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

    fn open_with(backend: Value, secrets: Secrets, api_port: u16, namespace: &str) -> Result<Self, Fault> {
        let spec: DistributedLockSpec = serde_json::from_value(json!({"backend": backend})).unwrap();
        let key = spec.key_for(namespace, &unique());
        let stores = Stores::new(connect(&CLUSTER.kubeconfig_via(api_port).unwrap()));
        let settings = Settings::new(namespace, &spec.location(), secrets);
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

    /// Takes the key as the operator does, and returns its first token. `None` if the key is busy.
    pub fn take_with_token(&mut self, floor: i64) -> Option<i64> {
        match within(self.deadline, self.hold.acquire_and_mint(FencingToken(floor))).unwrap() {
            (Acquisition::Held { .. }, token) => Some(token.map_or_else(|| self.token(floor), |token| token.0)),
            (Acquisition::Busy { .. }, token) => {
                assert_eq!(token, None, "a busy key gave a token");
                None
            }
        }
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
        self.take_timed().1
    }

    /// The same, with the moment from which the promise counts.
    #[track_caller]
    pub fn take_timed(&mut self) -> (Instant, Duration) {
        let mut last = None;
        let taken = poll(|| match (Instant::now(), last.insert(self.acquire())) {
            (began, Ok(Acquisition::Held { valid_for })) => Some((began, *valid_for)),
            _ => None,
        });
        let Some(taken) = taken else { panic!("never got the key: {last:?}") };
        taken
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

    /// Mints, through the time-outs of a busy machine too. Each of those may have used up one token.
    #[track_caller]
    pub fn expect_token(&mut self, floor: i64, expected: i64) -> i64 {
        let mut failures = 0;
        let minted = poll(|| match self.mint(floor) {
            Err(fault) if fault.kind == FaultKind::StoreUnreachable => {
                failures += 1;
                None
            }
            outcome => Some(outcome),
        });
        let Some(Ok(Minting::Minted { token, .. })) = minted else { panic!("no token: {minted:?}") };
        assert!((expected..=expected + failures).contains(&token.0), "{token} for {expected}, {failures} tries lost");
        token.0
    }
}

fn within<T>(deadline: Duration, call: impl Future<Output = Result<T, Fault>>) -> Result<T, Fault> {
    block_on(async { tokio::time::timeout(deadline, call).await }).unwrap_or(Err(Fault::unreachable("timed out")))
}
