//! One lock's way to its store: the present settings, and the hold that carries the tenure across changes to them.

use std::{sync::Arc, time::Duration};

use super::{Context, secrets::Subscription};
use crate::{
    api::{Tenure, condition::Fault, timing::Lease},
    arbiter::{Call, Event, Lock, Reply},
    backend::{Acquisition, Hold, Inspection, Minting, Occupant, Renewal, Settings, Store},
};

pub struct Link {
    context: Arc<Context>,
    namespace: String,
    lock_uid: String,
    key: String,
    lease_seconds: i32,
    subscription: Subscription,
    /// The generation that the settings were read from, unless a Secret has changed since.
    generation: Option<i64>,
    /// The last settings that could be opened. They go on serving a holder while newer ones cannot.
    opened: Option<(Settings, Arc<dyn Store>)>,
    settings_fault: Option<Fault>,
    /// New settings fail where the hold's older ones still work.
    move_fault: Option<Fault>,
    reported_fault: Option<Fault>,
    bound: Option<Bound>,
}

struct Bound {
    tenure: Tenure,
    hold: Box<dyn Hold>,
    is_outdated: bool,
    /// It belongs to no tenure, and only ever inspects.
    is_onlooker: bool,
}

impl Link {
    pub fn new(context: Arc<Context>, namespace: &str, lock: &Lock) -> Self {
        Self {
            context,
            namespace: namespace.into(),
            lock_uid: lock.uid.clone(),
            key: String::new(),
            lease_seconds: Lease::DEFAULT_SECONDS,
            subscription: Subscription::default(),
            generation: None,
            opened: None,
            settings_fault: None,
            move_fault: None,
            reported_fault: None,
            bound: None,
        }
    }

    pub fn lock_uid(&self) -> &String {
        &self.lock_uid
    }

    /// Catches up with the spec and its Secrets. Returns what the arbiter must know of that.
    pub async fn follow(&mut self, lock: &Lock) -> Option<Event> {
        let mut is_reopened = false;
        if self.generation.replace(lock.generation) != Some(lock.generation) {
            let reopened = self.reopen(lock).await;
            is_reopened = reopened == Ok(true);
            self.settings_fault = reopened.err();
        }
        let fault = self.settings_fault.as_ref().or(self.move_fault.as_ref());
        (is_reopened || fault != self.reported_fault.as_ref()).then(|| {
            self.reported_fault = fault.cloned();
            Event::Settings(fault.cloned())
        })
    }

    /// Waits for a push from the store or a change to a Secret. Safe to cancel.
    pub async fn news(&mut self) -> Option<Event> {
        let pushed = async {
            match &mut self.bound {
                Some(bound) => bound.hold.changed().await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            () = pushed => return Some(Event::StoreChanged),
            () = self.subscription.changed() => self.generation = None,
        }
        None
    }

    pub async fn call(&mut self, call: &Call, patience: Duration) -> Reply {
        let reply = match call {
            Call::Renew(tenure) => self.renew(tenure, patience).await,
            _ => within(patience, self.perform(call)).await,
        };
        if matches!(call, Call::Release(_)) {
            (self.bound, self.move_fault) = (None, None);
        }
        reply.unwrap_or_else(Reply::Failed)
    }

    /// Returns whether the settings have changed.
    async fn reopen(&mut self, lock: &Lock) -> Result<bool, Fault> {
        let unreadable = || Fault::invalid("this operator cannot read the spec; install the CRDs that came with it");
        let (spec, key) = lock.spec.as_ref().zip(lock.key.as_ref()).ok_or_else(unreadable)?;
        let (_, refs) = spec.backend.describe().ok_or_else(unreadable)?;
        self.lease_seconds = spec.lease_duration_seconds;
        self.subscription = self.context.secrets.subscribe(&self.namespace, &refs);
        let secrets = self.subscription.resolve(&refs).await?;
        let settings = Settings { namespace: self.namespace.clone(), backend: spec.backend.clone(), secrets };
        if self.opened.as_ref().is_some_and(|(opened, _)| opened == &settings) {
            return Ok(false);
        }
        let store = self.context.stores.open(&settings)?;
        (self.opened, self.key, self.move_fault) = (Some((settings, store)), key.clone(), None);
        self.bound.iter_mut().for_each(|bound| bound.is_outdated = true);
        Ok(true)
    }

    async fn perform(&mut self, call: &Call) -> Result<Reply, Fault> {
        if matches!(call, Call::Inspect(None) | Call::Acquire(_)) {
            self.bound.take_if(|bound| bound.is_outdated);
        }
        Ok(match call {
            Call::Inspect(tenure) => {
                let Inspection { occupant, guarantee, table, warning } =
                    self.bind(tenure.as_ref())?.hold.inspect().await?;
                let (is_ours, is_elsewhere) = (occupant == Occupant::Us, occupant == Occupant::Other);
                Reply::Inspected { is_ours, is_elsewhere, guarantee, table, warning }
            }
            Call::Acquire(tenure) => match self.bind(Some(tenure))?.hold.acquire().await? {
                Acquisition::Held { valid_for } => Reply::Held { valid_for, token: None },
                Acquisition::Busy { retry_in } => Reply::Busy { retry_in },
            },
            Call::Renew(tenure) => renewed(self.bind(Some(tenure))?.hold.renew().await?),
            Call::Mint(tenure, floor) => match self.bind(Some(tenure))?.hold.mint(*floor).await? {
                Minting::Minted { token, valid_for } => Reply::Held { valid_for, token: Some(token) },
                Minting::Lost => Reply::Lost,
            },
            Call::Release(tenure) => self.bind(Some(tenure))?.hold.release().await.map(|()| Reply::Released)?,
        })
    }

    /// Moves the tenure to new settings as soon as they work, and keeps it through the old ones until then.
    async fn renew(&mut self, tenure: &Tenure, patience: Duration) -> Result<Reply, Fault> {
        let bound = self.bind(Some(tenure))?;
        let plain = Call::Renew(tenure.clone());
        if !bound.is_outdated {
            return within(patience, self.perform(&plain)).await;
        }
        let is_pinned = bound.hold.is_pinned();
        let mut successor = self.open_hold(Some(tenure))?;
        if is_pinned {
            self.move_fault = within(patience / 2, successor.hold.inspect()).await.err();
            if self.move_fault.is_none() && successor.hold.inherit(&mut *self.bind(Some(tenure))?.hold) {
                self.bound = Some(successor);
            }
            return within(patience / 2, self.perform(&plain)).await;
        }
        self.move_fault = None;
        match within(patience / 2, successor.hold.renew()).await {
            // Another store, then. The old hold stays, to release the key where it is.
            Ok(Renewal::Lost) => Ok(Reply::Lost),
            Ok(held) => {
                self.bound = Some(successor);
                Ok(renewed(held))
            }
            Err(fault) => {
                let reply = within(patience / 2, self.perform(&plain)).await.map_err(|_| fault.clone())?;
                self.move_fault = matches!(reply, Reply::Held { .. }).then_some(fault);
                Ok(reply)
            }
        }
    }

    fn bind(&mut self, tenure: Option<&Tenure>) -> Result<&mut Bound, Fault> {
        let fits = |bound: &Bound| tenure.map_or(bound.is_onlooker, |tenure| tenure == &bound.tenure);
        let bound = match self.bound.take().filter(fits) {
            Some(bound) => bound,
            None => self.open_hold(tenure)?,
        };
        Ok(self.bound.insert(bound))
    }

    fn open_hold(&self, tenure: Option<&Tenure>) -> Result<Bound, Fault> {
        let Some((_, store)) = &self.opened else {
            return Err(self.settings_fault.clone().unwrap_or_else(|| Fault::invalid("the store is not set up yet")));
        };
        let is_onlooker = tenure.is_none();
        let tenure = tenure
            .cloned()
            .unwrap_or_else(|| Tenure { id: uuid::Uuid::new_v4().to_string(), lease_seconds: self.lease_seconds });
        Ok(Bound { hold: store.hold(&self.key, &tenure), tenure, is_outdated: false, is_onlooker })
    }
}

fn renewed(renewal: Renewal) -> Reply {
    match renewal {
        Renewal::Held { valid_for } => Reply::Held { valid_for, token: None },
        Renewal::Lost => Reply::Lost,
    }
}

async fn within<T>(patience: Duration, call: impl Future<Output = Result<T, Fault>>) -> Result<T, Fault> {
    let late = || Fault::unreachable("the store did not answer in time; check its address and that it is running");
    tokio::time::timeout(patience, call).await.map_err(|_| late())?
}
