//! The namespace's objects as plain JSON. Today's types would hide a field that they no longer know.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::{
    Api, Client,
    api::{ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams},
};
use serde_json::{Value, json};

use super::{NAMESPACE, in_parallel};
use crate::harness::{Site, block_on};

/// Where an object records the resourceVersion that is its place in a queue.
const TICKETS: [&str; 3] = ["/status/ticket", "/status/standing/ticket", "/metadata/annotations/distlock.dev~1ticket"];

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Lock,
    Pod,
    Claim,
    Lease,
}

pub struct Objects(Client);

impl Kind {
    /// Outside its status, an object names only the UIDs of kinds that come before its own.
    const ALL: [Self; 4] = [Self::Lock, Self::Pod, Self::Claim, Self::Lease];

    pub fn of(object: &Value) -> Self {
        Self::ALL.into_iter().find(|kind| object["kind"] == kind.resource().kind).unwrap()
    }

    fn resource(self) -> ApiResource {
        let (group, version, kind) = match self {
            Self::Lock => ("distlock.dev", "v1alpha1", "DistributedLock"),
            Self::Pod => ("", "v1", "Pod"),
            Self::Claim => ("distlock.dev", "v1alpha1", "LockClaim"),
            Self::Lease => ("coordination.k8s.io", "v1", "Lease"),
        };
        ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind))
    }

    fn stamp(self, mut object: Value) -> Value {
        object["apiVersion"] = json!(self.resource().api_version);
        object["kind"] = json!(self.resource().kind);
        object
    }
}

impl Objects {
    pub fn of(site: &Site) -> Self {
        Self(site.client.clone())
    }

    pub fn api(&self, kind: Kind) -> Api<DynamicObject> {
        Api::namespaced_with(self.0.clone(), NAMESPACE, &kind.resource())
    }

    /// Null if there is no such object.
    pub fn get(&self, kind: Kind, name: &str) -> Value {
        json!(block_on(self.api(kind).get_opt(name)).unwrap())
    }

    pub fn status(&self, lock: &str) -> Value {
        self.get(Kind::Lock, lock)["status"].take()
    }

    pub fn list(&self, kind: Kind) -> Vec<Value> {
        let listed = block_on(self.api(kind).list(&Default::default())).unwrap();
        listed.into_iter().map(|object| kind.stamp(json!(object))).collect()
    }

    pub fn create(&self, kind: Kind, object: &Value) -> Value {
        let object = serde_json::from_value(kind.stamp(object.clone())).unwrap();
        json!(block_on(self.api(kind).create(&Default::default(), &object)).unwrap())
    }

    pub fn patch(&self, kind: Kind, name: &str, patch: &Value) {
        block_on(self.api(kind).patch(name, &PatchParams::default(), &Patch::Merge(patch))).unwrap();
    }

    pub fn patch_status(&self, kind: Kind, name: &str, status: &Value) {
        let patch = Patch::Merge(json!({"status": status}));
        block_on(self.api(kind).patch_status(name, &PatchParams::default().validation_strict(), &patch)).unwrap();
    }

    pub fn delete(&self, kind: Kind, name: &str) {
        block_on(self.api(kind).delete(name, &Default::default())).unwrap();
    }

    /// Speaks for the kubelet, of a pod whose one container is in this state.
    pub fn report_pod(&self, name: &str, phase: &str, state: Value) {
        let container = json!({"name": "work", "image": "busybox", "imageID": "", "ready": false, "restartCount": 0, "state": state});
        self.patch_status(Kind::Pod, name, &json!({"phase": phase, "containerStatuses": [container]}));
    }

    /// Every object, without the API server's record of who wrote which field.
    pub fn dump(&self) -> Vec<Value> {
        let mut objects: Vec<_> = Kind::ALL.into_iter().flat_map(|kind| self.list(kind)).collect();
        for object in &mut objects {
            object["metadata"].as_object_mut().unwrap().remove("managedFields");
        }
        objects
    }

    /// Creates dumped objects as if they had been dumped just now, and returns them as they were meant to be stored.
    pub fn restore(&self, mut dumped: Vec<Value>, dumped_at: Timestamp) -> Vec<Value> {
        let age = SignedDuration::from_secs(Timestamp::now().as_second() - dumped_at.as_second());
        for object in &mut dumped {
            edit_strings(object, &|text| shift_time(text, age));
        }
        renumber_tickets(&mut dumped);
        // The last to come is created first, so that nothing but the stored tickets can give a queue its order.
        dumped.sort_by_key(|object| std::cmp::Reverse(object["status"]["ticket"].as_i64()));

        let mut uids = BTreeMap::new();
        for kind in Kind::ALL {
            let of_kind: Vec<_> = dumped.iter().filter(|object| Kind::of(object) == kind).collect();
            let created = in_parallel(&of_kind, |object| {
                let mut object = with_uids(object, &uids);
                let old_uid = object["metadata"]["uid"].take();
                object["metadata"]["resourceVersion"].take();
                let created = self.create(kind, &object);
                (text(&old_uid).to_owned(), text(&created["metadata"]["uid"]).to_owned())
            });
            uids.extend(created);
        }
        in_parallel(&dumped, |object| {
            let object = with_uids(object, &uids);
            if object["status"].is_object() {
                self.patch_status(Kind::of(&object), name(&object), &with_first_generation(&object["status"]));
            }
            object
        })
    }
}

pub fn name(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

#[track_caller]
pub fn text(value: &Value) -> &str {
    value.as_str().expect("a string")
}

/// An absent list is an empty one.
pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

pub fn token(value: &Value) -> Option<i64> {
    Some(value.as_str()?.parse().unwrap())
}

pub fn edit_strings(value: &mut Value, edit: &impl Fn(&mut String)) {
    match value {
        Value::String(text) => edit(text),
        Value::Array(items) => items.iter_mut().for_each(|item| edit_strings(item, edit)),
        Value::Object(fields) => fields.values_mut().for_each(|field| edit_strings(field, edit)),
        _ => {}
    }
}

/// Keeps the fraction as it is written, as the API server is strict about its length.
fn shift_time(text: &mut String, by: SignedDuration) {
    if let Ok(time) = text.parse::<Timestamp>() {
        let whole_seconds = (time + by).strftime("%Y-%m-%dT%H:%M:%S").to_string();
        text.replace_range(..whole_seconds.len(), &whole_seconds);
    }
}

/// A ticket is never above its claim's resourceVersion, and a new cluster counts those from the start again.
fn renumber_tickets(objects: &mut [Value]) {
    let number = |ticket: &Value| ticket.as_i64().unwrap_or_else(|| text(ticket).parse().unwrap());
    let all = objects.iter().flat_map(|object| TICKETS.iter().filter_map(|path| object.pointer(path)));
    let all: BTreeSet<_> = all.map(number).collect();
    for object in objects {
        for path in TICKETS {
            if let Some(ticket) = object.pointer_mut(path) {
                let rank = all.range(..=number(ticket)).count();
                *ticket = if ticket.is_string() { json!(rank.to_string()) } else { json!(rank) };
            }
        }
    }
}

/// A UID is also part of the name of a pod's claim.
fn with_uids(object: &Value, uids: &BTreeMap<String, String>) -> Value {
    const UID_LENGTH: usize = 36;
    let mut object = object.clone();
    edit_strings(&mut object, &|text| {
        let start = text.len().saturating_sub(UID_LENGTH);
        if let Some(new) = text.get(start..).and_then(|old| uids.get(old)) {
            text.replace_range(start.., new);
        }
    });
    object
}

/// A new object is at its first generation, however often the dumped one was edited.
fn with_first_generation(status: &Value) -> Value {
    let mut status = status.clone();
    let conditions = (0..items(&status["conditions"]).len()).map(|place| format!("/conditions/{place}"));
    for parent in conditions.chain([String::new()]) {
        if let Some(generation) = status.pointer_mut(&format!("{parent}/observedGeneration")) {
            *generation = json!(1);
        }
    }
    status
}
