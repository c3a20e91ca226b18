//! Reads each object by itself, so that one that cannot be read stops no watch and can still be deleted.

use kube::{ResourceExt, api::DynamicObject};
use serde::Deserialize;
use serde_json::{Value, json};
use url::form_urlencoded;

use crate::{
    api::{
        ClaimStatus, DistributedLockSpec, FINALIZER, Ledger, Location, LockClaimSpec, LockName, MAX_HOLDER_LENGTH,
        TtlRenewal, annotation, condition::Fault, is_standing_claim, pod, standing_claim_name,
    },
    arbiter::{Claim, Lock, Origin, Release},
    transport,
};

/// These are copied into the ledger, whose size must stay bounded.
const MAX_HEARTBEAT_LENGTH: usize = 64;
const MAX_UID_LENGTH: usize = 64;

pub fn lock(object: &DynamicObject) -> Lock {
    let (namespace, name) = (object.namespace().unwrap_or_default(), object.name_any());
    let spec = DistributedLockSpec::deserialize(&object.data["spec"]).ok();
    // Holders that a lost ledger named are found again by their claims, and waited out.
    let ledger = Ledger::deserialize(&object.data["status"]).unwrap_or_else(|error| {
        tracing::warn!(
            namespace,
            name,
            "the status cannot be read, so its holders are stopped: {error}; run the operator that came with these CRDs"
        );
        let completed = Vec::deserialize(&object.data["status"]["completed"]).unwrap_or_default();
        Ledger { completed, ..Ledger::default() }
    });
    Lock {
        uid: object.uid().unwrap_or_default(),
        version: transport::version(object),
        generation: object.metadata.generation.unwrap_or_default(),
        is_deleting: object.metadata.deletion_timestamp.is_some(),
        has_finalizer: object.finalizers().iter().any(|finalizer| finalizer == FINALIZER),
        other_finalizers: object.finalizers().iter().filter(|finalizer| *finalizer != FINALIZER).cloned().collect(),
        wanted_location: spec.as_ref().and_then(|spec| without_passwords(spec.location())),
        // On a lock, a release is always a person's statement.
        release: object
            .annotations()
            .get(annotation::RELEASED)
            .zip(person(object, annotation::ASSUMED_STOPPED_BY))
            .map(|(claim_uid, person)| (claim_uid.clone(), Release { assumed_by: Some(person), ..Release::default() })),
        forced: object
            .annotations()
            .get(annotation::FORCED_CLAIMS)
            .map(|uids| uids.split(',').map(|uid| uid.trim().into()).collect())
            .zip(person(object, annotation::FORCED_BY)),
        namespace,
        name,
        spec,
        ledger,
    }
}

pub fn claim(object: &DynamicObject) -> Claim {
    let annotation = |name| object.annotations().get(name);
    let spec = LockClaimSpec::deserialize(&object.data["spec"]);
    let heartbeat = annotation(annotation::HEARTBEAT);
    let is_too_long = heartbeat.is_some_and(|heartbeat| heartbeat.len() > MAX_HEARTBEAT_LENGTH);
    let namespace = object.namespace().unwrap_or_default();
    let name = object.name_any();
    let fault = match &spec {
        Err(error) => Some(format!("this operator cannot read the spec: {error}; install the CRDs that came with it")),
        Ok(_) if is_too_long => {
            Some(format!("{} has more than {MAX_HEARTBEAT_LENGTH} bytes; shorten it", annotation::HEARTBEAT))
        }
        Ok(spec) => check_claim(spec, &namespace, &name).err(),
    };
    let text = |field: &str| object.data["spec"][field].as_str().map(String::from);
    let lock_name =
        || LockName { namespace: text("lockNamespace"), name: text("lock").unwrap_or_default(), id: text("id") };
    Claim {
        namespace,
        name,
        uid: object.uid().unwrap_or_default(),
        version: transport::version(object),
        generation: object.metadata.generation.unwrap_or_default(),
        is_deleting: object.metadata.deletion_timestamp.is_some(),
        spec: spec.unwrap_or_else(|_| LockClaimSpec::for_lock(&lock_name())),
        invalid_because: fault.map(Fault::invalid),
        heartbeat: heartbeat.filter(|_| !is_too_long).cloned(),
        ticket: annotation(annotation::TICKET).and_then(|ticket| ticket.parse().ok()),
        is_unconfirmed: annotation(annotation::UNCONFIRMED).is_some(),
        renewal: annotation(annotation::RENEWAL).and_then(|text| TtlRenewal::parse(text)),
        released_by: person(object, annotation::RELEASED_BY),
        release: annotation(annotation::RELEASED).map(|_| Release {
            has_succeeded: is_annotated_true(object, annotation::SUCCEEDED),
            is_unused: is_annotated_true(object, annotation::UNUSED),
            assumed_by: person(object, annotation::ASSUMED_STOPPED_BY),
        }),
        forced_by: person(object, annotation::FORCED_BY),
        forget: annotation(annotation::FORGET).and_then(|token| token.clone().try_into().ok()),
        client_pod: annotation(annotation::POD).filter(|name| pod::is_name(name)).cloned(),
        created: object.creation_timestamp().map(|time| time.0).unwrap_or_default(),
        origin: Origin {
            requested_at: annotation(annotation::REQUESTED_AT).and_then(|time| time.parse().ok()),
            ticket: annotation(annotation::REQUEST_TICKET).and_then(|ticket| ticket.parse().ok()),
            job_uid: annotation(annotation::JOB).filter(|uid| uid.len() <= MAX_UID_LENGTH).cloned(),
            will_not_wait: is_annotated_true(object, annotation::NO_WAIT),
        },
        status: ClaimStatus::deserialize(&object.data["status"]).unwrap_or_default(),
    }
}

/// What the schema cannot check.
fn check_claim(spec: &LockClaimSpec, namespace: &str, name: &str) -> Result<(), String> {
    let lock = LockName::new(spec.lock_namespace.as_deref(), &spec.lock, spec.id.as_deref());
    let lock = lock.map_err(|error| error.to_string())?.resolve(namespace);
    let is_guest = spec.is_guest_from(namespace);
    let may_be_standing = name == standing_claim_name(&spec.lock) && !is_guest && spec.id.is_none();
    if spec.pod.as_ref().is_some_and(|pod| name != pod::claim_name(&lock, namespace, &pod.uid)) {
        Err(format!("only the operator creates claims for pods; give the pod the label {} instead", pod::LABEL))
    } else if is_standing_claim(name) && !may_be_standing {
        Err("a name with this ending is reserved for a lock's standing holder; choose another".into())
    } else if is_guest && spec.once.is_some() {
        Err("once works only in the lock's own namespace, or one team could skip another's work; remove it".into())
    } else {
        Ok(())
    }
}

fn is_annotated_true(object: &DynamicObject, annotation: &str) -> bool {
    object.annotations().get(annotation).is_some_and(|value| value == "true")
}

/// The name goes into the ledger, whose size must stay bounded.
fn person(object: &DynamicObject, annotation: &str) -> Option<String> {
    let name = object.annotations().get(annotation)?;
    Some(name[..name.floor_char_boundary(MAX_HOLDER_LENGTH)].into())
}

fn without_passwords(location: Location) -> Option<Location> {
    if location.is_in_api_server() {
        return Some(location);
    }
    let mut backend = json!(location.backend);
    strip_passwords(&mut backend);
    Some(Location { backend: serde_json::from_value(backend).ok()?, ..location })
}

/// Takes the password out of every `url` and `urls`, at whatever depth a backend keeps them.
fn strip_passwords(settings: &mut Value) {
    for (name, value) in settings.as_object_mut().into_iter().flatten() {
        match (name.as_str(), value) {
            ("url", url) => strip_password(url),
            ("urls", Value::Array(urls)) => urls.iter_mut().for_each(strip_password),
            (_, nested) => strip_passwords(nested),
        }
    }
}

/// A URL in which the password cannot be told from the rest is dropped whole.
fn strip_password(url: &mut Value) {
    if let Value::String(text) = url
        && text.contains(['@', '?'])
    {
        *text = url_without_password(text).unwrap_or_default();
    }
}

/// This works on the text, as a URL parser takes neither `jdbc:mysql://` nor several hosts.
fn url_without_password(url: &str) -> Option<String> {
    let (scheme, rest) = url.split_once("://")?;
    let (authority, rest) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
    if rest.contains(['@', '#']) {
        return None;
    }
    let (login, hosts) = authority.rsplit_once('@').unwrap_or(("", authority));
    let user = login.split(':').next().filter(|user| !user.is_empty()).map(|user| format!("{user}@"));
    let (path, query) = rest.split_once('?').unwrap_or((rest, ""));
    let mut options = form_urlencoded::Serializer::new(String::new());
    options.extend_pairs(
        form_urlencoded::parse(query.as_bytes()).filter(|(name, _)| !name.to_lowercase().contains("pass")),
    );
    let query = Some(options.finish()).filter(|query| !query.is_empty()).map(|query| format!("?{query}"));
    Some(format!("{scheme}://{}{hosts}{path}{}", user.unwrap_or_default(), query.unwrap_or_default()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_location_that_goes_into_the_ledger_has_no_password() {
        for (backend, expected) in [
            (json!({"redis": {"url": "redis://user:hunter2@a:1/2"}}), "redis://user@a:1/2"),
            (json!({"redlock": {"urls": ["redis://a", "redis://:hunter2@b", "redis://c"]}}), "redis://b"),
            (
                json!({"sql": {"url": "postgres://a/b?password=hunter2&sslmode=require"}}),
                "postgres://a/b?sslmode=require",
            ),
            (json!({"sql": {"url": "postgres://user:hunter2/#@a/b"}}), r#""url":"""#),
            (json!({"sql": {"url": "postgres://user:hunter2@a/b", "table": "x://y?"}}), "x://y?"),
            (json!({"sql": {"url": "jdbc:mysql://app:hunter2@db/orders"}}), "jdbc:mysql://app@db/orders"),
            (json!({"sql": {"url": "postgres://app:hunter2@a:1,b:2/db"}}), "postgres://app@a:1,b:2/db"),
            (json!({"sql": {"url": "postgres://app:p@hunter2?x=y@a/db"}}), r#""url":"""#),
            (json!({"redis": {"cluster": {"urls": ["redis://:hunter2@b"]}}}), "redis://b"),
        ] {
            let lock = lock(&serde_json::from_value(json!({"metadata": {}, "spec": {"backend": backend}})).unwrap());
            let location = json!(lock.wanted_location).to_string();
            assert!(location.contains(expected) && !location.contains("hunter2"), "{location}");
        }
    }

    #[test]
    fn an_unreadable_status_keeps_its_record_of_finished_work() {
        let completed = json!([{"id": "v42", "fencingToken": "7"}]);
        let status = json!({"holders": "unreadable", "completed": completed, "lastFencingToken": "9"});
        let ledger = lock(&serde_json::from_value(json!({"metadata": {}, "status": status})).unwrap()).ledger;
        assert!(ledger.has_completed(Some(&"v42".into())) && ledger.last_fencing_token.is_none());
    }
}
