//! A lock's key, and the ID of a template that may be part of it.

use super::failure::{Cause, Failure};
use crate::{
    api::{
        ID_PLACEHOLDER,
        condition::Fault,
        stores::{SqlFormat, spring_uuid},
    },
    backend::{IdLock, counted_key, refuse_id},
};

#[derive(Clone)]
pub struct Key {
    /// As it is in the database.
    pub text: String,
    id_lock: Option<IdLock>,
}

impl Key {
    pub fn new(text: String, id_lock: Option<IdLock>) -> Self {
        Self { text, id_lock }
    }

    /// Whether the key belongs to one ID of a template, and so has to leave nothing behind.
    pub fn is_for_an_id(&self) -> bool {
        self.id_lock.is_some()
    }

    /// The ID, if a pattern has put it into the key.
    pub fn id(&self) -> Option<&str> {
        self.id_lock.as_ref()?.id_in_key.as_deref()
    }

    /// The key of the token counter that serves this one.
    pub fn counter(&self) -> &str {
        counted_key(&self.text, self.id_lock.as_ref())
    }

    /// Says why the key cannot be held. Other namespaces may read `why`, so only `place` names a table or an address.
    pub fn refuse(&self, place: &str, why: &str) -> Fault {
        match self.id() {
            Some(_) => refuse_id(why),
            None => Fault::refused(format!("{place} cannot hold this key: {why}; use another spec.key")),
        }
    }

    /// Blames the ID if the database could not store the key that was made from it.
    pub fn explain(&self, failure: Failure) -> Failure {
        match (failure.cause, self.id()) {
            (Cause::Unstorable, Some(_)) => refuse_id("the key column's character set lacks part of it").into(),
            _ => failure,
        }
    }
}

/// The rules for an ID that hold whatever the database is like.
pub fn check_id(id_lock: &IdLock, format: Option<SqlFormat>) -> Result<(), Fault> {
    let Some(id) = &id_lock.id_in_key else { return Ok(()) };
    if id == ID_PLACEHOLDER {
        return Err(refuse_id("its key would be the name of the template's token counter"));
    }
    let name = id_lock.counter_key.replace(ID_PLACEHOLDER, id);
    match spring_uuid(&name).filter(|_| format == Some(SqlFormat::SpringIntegration)) {
        Some(_) if id.contains(char::is_uppercase) => Err(refuse_id("Spring ignores the case of a UUID")),
        Some(uuid) if uuid.get_version() == Some(uuid::Version::Md5) => {
            Err(refuse_id("Spring could derive this version 3 UUID from another name too"))
        }
        _ => Ok(()),
    }
}
