//! One lock's client of its store: the present settings, and the hold that carries the tenure across changes to them.

use std::{sync::Arc, time::Duration};

use super::{context::Context, secrets::Subscription};
use crate::{
    api::{Location, StoreStatus, Tenure, condition::Fault, timing::Lease},
    arbiter::{Event, Lock, StoreCall, StoreReply},
    backend::{Acquisition, Hold, Inspection, Minting, Renewal, Settings, Store},
};

/// It serves one key of one lock. Another lock of that name, or another key, gets a new client.
pub struct StoreClient {
    context: Arc<Context>,
    lock_uid: String,
    /// Unlike the ledger's copy, this one has any password that the spec gave.
    location: Option<Location>,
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
    open: Option<OpenHold>,
    /// There while the key is held by a connection of this process.
    pin: Option<Arc<()>>,
}

struct OpenHold {
    tenure: Tenure,
    hold: Box<dyn Hold>,
    has_old_settings: bool,
    /// It belongs to no tenure, and only ever inspects.
    is_for_inspection: bool,
}

impl StoreClient {
    pub fn new(context: Arc<Context>, lock: &Lock) -> Self {
        Self {
            context,
            lock_uid: lock.uid.clone(),
            location: lock.location().cloned(),
            key: String::new(),
            lease_seconds: Lease::DEFAULT_SECONDS,
            subscription: Subscription::default(),
            generation: None,
            opened: None,
            settings_fault: None,
            move_fault: None,
            reported_fault: None,
            open: None,
            pin: None,
        }
    }

    pub fn serves(&self, lock: &Lock) -> bool {
        self.lock_uid == lock.uid && !lock.has_moved_from(self.location.as_ref())
    }

    /// Whether a Secret has changed, or a fault of the settings has come or gone, since the last `set_up`.
    pub fn has_new_settings(&self) -> bool {
        self.generation.is_none() || self.fault() != self.reported_fault.as_ref()
    }

    /// Catches up with the spec and its Secrets. Returns what the arbiter must know of that.
    pub async fn set_up(&mut self, lock: &Lock) -> Event {
        let mut have_changed = false;
        if self.generation.replace(lock.generation) != Some(lock.generation) {
            let reopened = self.reopen(lock).await;
            have_changed = reopened == Ok(true);
            self.settings_fault = reopened.err();
        }
        self.reported_fault = self.fault().cloned();
        Event::Settings { generation: lock.generation, have_changed, fault: self.reported_fault.clone() }
    }

    /// Waits for a push from the store or a change to a Secret. Safe to cancel.
    pub async fn news(&mut self) -> Option<Event> {
        let pushed = async {
            match &mut self.open {
                Some(open) => open.hold.changed().await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            () = pushed => return Some(Event::KeyChanged),
            () = self.subscription.changed() => self.generation = None,
        }
        None
    }

    pub async fn call(&mut self, call: &StoreCall, timeout: Duration) -> StoreReply {
        let reply = match call {
            StoreCall::Renew(tenure) => self.renew(tenure, timeout).await,
            _ => within(timeout, self.perform(call)).await,
        };
        let is_pinned = self.open.as_ref().is_some_and(|open| open.hold.is_pinned());
        self.pin = is_pinned.then(|| self.context.pinned_keys.clone());
        reply.unwrap_or_else(StoreReply::Failed)
    }

    fn fault(&self) -> Option<&Fault> {
        self.settings_fault.as_ref().or(self.move_fault.as_ref())
    }

    /// Returns whether the settings have changed.
    async fn reopen(&mut self, lock: &Lock) -> Result<bool, Fault> {
        let unreadable = || Fault::invalid("this operator cannot read the spec; install the CRDs that came with it");
        let spec = lock.spec.as_ref().ok_or_else(unreadable)?;
        self.lease_seconds = spec.lease_duration_seconds;
        if !lock.is_moving() {
            self.location = Some(spec.location());
        }
        let location = self.location.clone().ok_or_else(unreadable)?;
        let (_, refs) = location.backend.describe().ok_or_else(unreadable)?;
        self.subscription = self.context.secrets.subscribe(&lock.namespace, &refs);
        let secrets = self.subscription.resolve(&refs).await?;
        let settings = Settings::new(&lock.namespace, &location, secrets);
        if self.opened.as_ref().is_some_and(|(opened, _)| opened == &settings) {
            return Ok(false);
        }
        let store = self.context.stores.open(&settings)?;
        self.opened = Some((settings, store));
        self.key = location.key_for(&lock.namespace, &lock.name);
        self.move_fault = None;
        if let Some(open) = &mut self.open {
            open.has_old_settings = true;
        }
        Ok(true)
    }

    async fn perform(&mut self, call: &StoreCall) -> Result<StoreReply, Fault> {
        if matches!(call, StoreCall::Inspect(None) | StoreCall::Acquire(..)) {
            self.open.take_if(|open| open.has_old_settings);
        }
        Ok(match call {
            StoreCall::Inspect(tenure) => inspected(self.hold_for(tenure.as_ref())?.hold.inspect().await?),
            StoreCall::Acquire(tenure, floor) => {
                match self.hold_for(Some(tenure))?.hold.acquire_and_mint(*floor).await? {
                    (Acquisition::Held { valid_for }, token) => StoreReply::Held { valid_for, token },
                    (Acquisition::Busy { retry_in }, _) => StoreReply::Busy { retry_in },
                }
            }
            StoreCall::Renew(tenure) => renewed(self.hold_for(Some(tenure))?.hold.renew().await?),
            StoreCall::Mint(tenure, floor) => match self.hold_for(Some(tenure))?.hold.mint(*floor).await? {
                Minting::Minted { token, valid_for } => StoreReply::Held { valid_for, token: Some(token) },
                Minting::Lost => StoreReply::Lost,
            },
            StoreCall::Release(tenure) => self.release(tenure).await.map(|()| StoreReply::Released)?,
        })
    }

    /// Leaves the hold of any later tenure open, as it may be a connection that has the key.
    async fn release(&mut self, tenure: &Tenure) -> Result<(), Fault> {
        let mut released = match self.open.take_if(|open| open.tenure.id == tenure.id) {
            Some(open) => {
                self.move_fault = None;
                open
            }
            None => self.open_hold(Some(tenure))?,
        };
        released.hold.release().await
    }

    /// Moves the tenure to new settings as soon as they work, and keeps it through the old ones until then.
    async fn renew(&mut self, tenure: &Tenure, timeout: Duration) -> Result<StoreReply, Fault> {
        let open = self.hold_for(Some(tenure))?;
        let plain = StoreCall::Renew(tenure.clone());
        if !open.has_old_settings {
            return within(timeout, self.perform(&plain)).await;
        }
        let is_pinned = open.hold.is_pinned();
        let mut successor = self.open_hold(Some(tenure))?;
        if is_pinned {
            self.move_fault = within(timeout / 2, successor.hold.inspect()).await.err();
            if self.move_fault.is_none() && successor.hold.inherit(&mut *self.hold_for(Some(tenure))?.hold) {
                self.open = Some(successor);
            }
            return within(timeout / 2, self.perform(&plain)).await;
        }
        self.move_fault = None;
        match within(timeout / 2, successor.hold.renew()).await {
            // Another store, then. The old hold stays, to release the key where it is.
            Ok(Renewal::Lost) => Ok(StoreReply::Lost),
            Ok(held) => {
                self.open = Some(successor);
                Ok(renewed(held))
            }
            Err(fault) => {
                let reply = within(timeout / 2, self.perform(&plain)).await.map_err(|_| fault.clone())?;
                self.move_fault = matches!(reply, StoreReply::Held { .. }).then_some(fault);
                Ok(reply)
            }
        }
    }

    fn hold_for(&mut self, tenure: Option<&Tenure>) -> Result<&mut OpenHold, Fault> {
        let fits = |open: &OpenHold| tenure.map_or(open.is_for_inspection, |tenure| tenure == &open.tenure);
        let open = match self.open.take().filter(fits) {
            Some(open) => open,
            None => self.open_hold(tenure)?,
        };
        Ok(self.open.insert(open))
    }

    fn open_hold(&self, tenure: Option<&Tenure>) -> Result<OpenHold, Fault> {
        let Some((_, store)) = &self.opened else {
            return Err(self.settings_fault.clone().unwrap_or_else(|| Fault::invalid("the store is not set up yet")));
        };
        let is_for_inspection = tenure.is_none();
        let tenure = tenure
            .cloned()
            .unwrap_or_else(|| Tenure { id: uuid::Uuid::new_v4().to_string(), lease_seconds: self.lease_seconds });
        Ok(OpenHold { hold: store.hold(&self.key, &tenure), tenure, has_old_settings: false, is_for_inspection })
    }
}

fn inspected(Inspection { occupant, expiry, guarantee, table, warning }: Inspection) -> StoreReply {
    StoreReply::Inspected {
        occupant,
        expiry,
        status: StoreStatus { guarantee, table, effective_lease_milliseconds: None, warning },
    }
}

fn renewed(renewal: Renewal) -> StoreReply {
    match renewal {
        Renewal::Held { valid_for } => StoreReply::Held { valid_for, token: None },
        Renewal::Lost => StoreReply::Lost,
    }
}

async fn within<T>(timeout: Duration, call: impl Future<Output = Result<T, Fault>>) -> Result<T, Fault> {
    let late = || Fault::unreachable("the store did not answer in time; check its address and that it is running");
    tokio::time::timeout(timeout, call).await.map_err(|_| late())?
}
