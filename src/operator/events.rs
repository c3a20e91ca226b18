//! Logs each change that we commit to a ledger, and raises an Event for those that a person may have to act on.

use k8s_openapi::api::core::v1::ObjectReference;
use kube::{
    Client, Resource,
    runtime::events::{Event, EventType, Recorder},
};

use super::dispatch::LockName;
use crate::{
    api::{
        DistributedLock, Holder, KeepAlive, Ledger,
        condition::{Condition, READY},
    },
    arbiter::{Lock, explain},
    transport,
};

pub fn report(client: &Client, name: &LockName, lock: &Lock, after: &Ledger) {
    let before = &lock.ledger;
    let raise = |type_, reason: &str, note: String| publish(client, name, lock, type_, reason, note);

    for holder in before.holders.iter().filter(|holder| find(after, holder).is_none()) {
        tracing::info!(holder = holder.name, token = %holder.fencing_token, "ended");
    }
    for holder in &after.holders {
        let earlier = find(before, holder);
        if let Some(why) = holder.stopping.as_ref().filter(|_| earlier.is_none_or(|it| it.stopping.is_none())) {
            tracing::warn!(holder = holder.name, token = %holder.fencing_token, "asked to stop: {}", explain(why));
            raise(EventType::Warning, why, format!("{:?} was asked to stop: {}", holder.name, explain(why)));
        } else if earlier.is_none() {
            tracing::info!(holder = holder.name, token = %holder.fencing_token, "granted");
            // Grants to clients that send heartbeats can come hundreds to the second, and end by themselves.
            if holder.keep_alive == KeepAlive::Manual {
                raise(EventType::Normal, "Acquired", holder.describe());
            }
        }
    }

    let fault = |ledger: &Ledger| Condition::find(&ledger.conditions, READY).filter(|ready| !ready.holds()).cloned();
    match (fault(before), fault(after)) {
        (earlier, Some(fault)) if earlier.as_ref().is_none_or(|earlier| earlier.reason != fault.reason) => {
            tracing::warn!("not ready: {}", fault.message);
            raise(EventType::Warning, &fault.reason, fault.message);
        }
        (Some(_), None) => tracing::info!("ready again"),
        _ => {}
    }
}

fn find<'a>(ledger: &'a Ledger, holder: &Holder) -> Option<&'a Holder> {
    ledger.holders.iter().find(|other| other.fencing_token == holder.fencing_token)
}

/// In the background: no lock waits for an Event.
fn publish(client: &Client, name: &LockName, lock: &Lock, type_: EventType, reason: &str, note: String) {
    let recorder = Recorder::new(client.clone(), "distlock.dev/operator".into());
    let event = Event { type_, reason: reason.into(), note: Some(note), action: "Reconcile".into(), secondary: None };
    let regarding = ObjectReference {
        api_version: Some(DistributedLock::api_version(&()).into()),
        kind: Some(DistributedLock::kind(&()).into()),
        namespace: Some(name.namespace.clone()),
        name: Some(name.name.clone()),
        uid: Some(lock.uid.clone()),
        ..Default::default()
    };
    tokio::spawn(async move {
        if let Err(error) = transport::call(recorder.publish(&event, &regarding)).await {
            tracing::debug!("cannot record an Event: {error}");
        }
    });
}
