//! Where a lock's key is, and what the other clients of that store need from us.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{
    MadeFrom,
    stores::{Backend, LeaseFormat, RedisFormat, SqlBackend, ZooKeeperFormat},
};

/// Stands for the ID in a template's key.
pub const ID_PLACEHOLDER: &str = "$(ID)";

/// A store and a key in it, as a spec names them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Location {
    pub backend: Backend,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub made_from: Option<MadeFrom>,
}

/// Whom a store shows as the owner of a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Occupant {
    Nobody,
    Us,
    Other,
}

/// How long a key has left unless its owner renews it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Expiry {
    /// The store does not say, or the key lasts as long as its owner's session.
    Unknown,
    In(Duration),
    Never,
}

/// A time for which a busy lock leaves its key free, so that a rival who polls finds it so.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pause {
    /// A little more than the time between two of the rival's polls.
    pub length: Duration,
    /// The pause is due once the key has been in use for this long, and for this many grants.
    pub after: Duration,
    pub after_grants: u32,
}

/// For other distlock clusters, and for libraries that poll ten times a second, as redis-py does.
pub(super) const SHORT_PAUSE: Pause =
    Pause { length: Duration::from_millis(140), after: Duration::from_millis(2300), after_grants: 4 };
/// For applications that poll every second or two. With the short pause, it takes under a tenth of the time.
pub(super) const LONG_PAUSE: Pause =
    Pause { length: Duration::from_millis(2200), after: Duration::from_secs(55), after_grants: 1 };
/// By default, client-go's leader election polls every 2 to 4.4 s.
const LEASE_PAUSE: Pause =
    Pause { length: Duration::from_millis(4600), after: Duration::from_secs(50), after_grants: 1 };
/// With `-lock-timeout`, Terraform tries again after 1 s, and then ever less often, down to every 16 s.
const TERRAFORM_PAUSE: Pause =
    Pause { length: Duration::from_secs(17), after: Duration::from_secs(160), after_grants: 1 };

/// Before 0.27, client-go takes a Lease that has not changed for 15 s, whatever duration the Lease states.
const SHARED_LEASE_RENEWAL: Duration = Duration::from_secs(8);

impl Location {
    /// The key in the store, or with a format the lock's name in the application. One manifest applied to two clusters gives the same key.
    pub fn key_for(&self, namespace: &str, name: &str) -> String {
        match (&self.key, &self.made_from) {
            (Some(pattern), Some(made_from)) => pattern.replace(ID_PLACEHOLDER, &made_from.id),
            (Some(key), None) => key.clone(),
            (None, _) => self.default_key(namespace, name),
        }
    }

    /// The key as the store shows it. A format may make it from the name that `key_for` gives.
    pub fn stored_key(&self, namespace: &str, name: &str) -> String {
        let key = self.key_for(namespace, name);
        if let Some(sql) = &self.backend.sql {
            return sql.stored_key(&key);
        }
        match self.redis_format() {
            Some(format) => format.stored_key(&key),
            None => key,
        }
    }

    /// For an ID's lock, the key whose token counter all of the template's IDs share. Nothing locks that key itself.
    pub fn counter_key(&self, namespace: &str) -> Option<String> {
        let template = &self.made_from.as_ref()?.template;
        Some(self.key.clone().unwrap_or_else(|| self.default_key(namespace, &format!("{template}.ids.distlock.dev"))))
    }

    fn default_key(&self, namespace: &str, name: &str) -> String {
        match self.backend {
            Backend { kubernetes: Some(_), .. } => format!("distlock-{name}"),
            Backend { zookeeper: Some(_), .. } => format!("/distlock/{namespace}/{name}"),
            Backend { sql: Some(ref sql), .. } => sql.default_key(format!("distlock:{namespace}:{name}")),
            _ => format!("distlock:{namespace}:{name}"),
        }
    }

    /// The name of the backend's field.
    pub fn kind(&self) -> Option<&'static str> {
        self.backend.describe().map(|(kind, _)| kind)
    }

    /// Whether the two differ at most in what may change under a holder, such as addresses and credentials.
    pub fn is_same_key(&self, other: &Self, namespace: &str, name: &str) -> bool {
        let sql = self.backend.sql.as_ref().zip(other.backend.sql.as_ref());
        let zookeeper = |location: &Self| location.backend.zookeeper.as_ref().map(|zookeeper| zookeeper.recipe);
        (self.key == other.key || self.key_for(namespace, name) == other.key_for(namespace, name))
            && self.kind() == other.kind()
            && sql.is_none_or(|(ours, theirs)| ours.has_same_keys(theirs))
            && zookeeper(self) == zookeeper(other)
            && self.lease_format() == other.lease_format()
            && self.redis_format() == other.redis_format()
            && self.zookeeper_format() == other.zookeeper_format()
    }

    pub fn is_in_api_server(&self) -> bool {
        self.backend.kubernetes.is_some()
    }

    /// Another cluster may share any key outside the API server. An application shares only a key that the spec names.
    pub fn pauses(&self) -> &'static [Pause] {
        if self.lease_format() == Some(LeaseFormat::Terraform) {
            return &[TERRAFORM_PAUSE];
        }
        // These libraries do not poll: a release wakes their waiters.
        if self.redis_format().is_some() || self.zookeeper_format().is_some() {
            return &[SHORT_PAUSE];
        }
        match (self.is_in_api_server(), &self.key) {
            (true, None) => &[],
            (true, Some(_)) => &[LEASE_PAUSE],
            (false, None) => &[SHORT_PAUSE],
            (false, Some(_)) => self.backend.sql.as_deref().map_or(&[SHORT_PAUSE, LONG_PAUSE], SqlBackend::pauses),
        }
    }

    /// How often the key must be renewed for its rivals to respect it, however long its lease is.
    pub fn longest_renewal_interval(&self) -> Option<Duration> {
        let may_meet_client_go = self.is_in_api_server() && self.key.is_some() && self.lease_format().is_none();
        may_meet_client_go.then_some(SHARED_LEASE_RENEWAL)
    }

    /// Whether a held key can be given a longer lease. A session's time-out is fixed when the session begins.
    pub fn can_raise_lease(&self) -> bool {
        !self.backend.sql.as_deref().is_some_and(SqlBackend::is_session_bound) && self.backend.zookeeper.is_none()
    }

    fn lease_format(&self) -> Option<LeaseFormat> {
        self.backend.kubernetes.as_ref()?.format
    }

    fn redis_format(&self) -> Option<RedisFormat> {
        self.backend.redis.as_ref()?.format
    }

    fn zookeeper_format(&self) -> Option<ZooKeeperFormat> {
        self.backend.zookeeper.as_ref()?.format
    }
}
