//! Errors in our own words. Whatever listens at an address may say anything, so nothing that it says is repeated.

use std::{error::Error, io, sync::Arc};

use redis::{ErrorKind, FromRedisValue, RedisError, Value};

use super::endpoint::Address;
use crate::{api::condition::Fault, backend::tls, transport::root_cause};

/// A fault, unless the caller can follow the redirect.
pub struct Failure {
    pub fault: Fault,
    pub redirect: Option<Redirect>,
}

pub struct Redirect {
    pub to: Address,
    /// The slot is still migrating, so this holds for one call only.
    pub is_ask: bool,
}

impl Failure {
    /// `rights` is what the ACL user needs for the command that failed.
    fn new(server: &Address, error: &RedisError, rights: &str) -> Self {
        let redirect = error.redirect_node().and_then(|(target, _slot)| {
            let (host, port) = target.rsplit_once(':')?;
            Some(Redirect { to: server.peer(host, port.parse().ok()?)?, is_ask: error.code() == Some("ASK") })
        });
        Self { fault: explain(server, error, rights), redirect }
    }
}

impl From<Fault> for Failure {
    fn from(fault: Fault) -> Self {
        Self { fault, redirect: None }
    }
}

impl From<Failure> for Fault {
    fn from(failure: Failure) -> Self {
        failure.fault
    }
}

/// Reads the reply to a command that needs `rights`.
pub fn decode<T: FromRedisValue>(server: &Address, value: Option<Value>, rights: &str) -> Result<T, Failure> {
    let value = value.map(Value::extract_error).transpose().map_err(|error| Failure::new(server, &error, rights))?;
    value.and_then(|value| T::from_redis_value(value).ok()).ok_or_else(|| unintelligible(server).into())
}

pub fn explain(server: &Address, error: &RedisError, rights: &str) -> Fault {
    if error.is_io_error() {
        return explain_io(server, error);
    }
    let says = |words: &str| error.detail().is_some_and(|detail| detail.contains(words));
    let refused = |cause: &str| Fault::refused(format!("{server} {cause}"));
    let unready = |cause: &str| Fault::unreachable(format!("{server} {cause}"));
    match error.code() {
        _ if is_login_refused(error) => Fault::denied(format!(
            "{server} refused the login; check the user name and passwordFrom, or for a Sentinel sentinel.passwordFrom"
        )),
        // Inside a script, and while connecting, a missing right comes as a plain error.
        Some(code) if code == "NOPERM" || ["no permissions", "ACL failure", "user executing"].into_iter().any(says) => {
            Fault::denied(format!("{server} denied a command or a key; the ACL user needs {rights}"))
        }
        Some("DENIED") => Fault::denied(format!("{server} is in protected mode; give it a password")),
        Some("READONLY" | "MASTERDOWN") => replica(server),
        Some("MOVED" | "ASK") => refused("is a Cluster node; list it under redis.cluster.urls"),
        Some("OOM") => refused("is out of memory; free some, or raise maxmemory"),
        Some("MISCONF") => refused("cannot save to its disk and refuses writes; see its log"),
        Some("NOREPLICAS") => refused("has fewer replicas than min-replicas-to-write; bring them back"),
        Some("LOADING") => unready("is still loading its data; wait for that"),
        Some("BUSY") => unready("is busy with a long script; wait, or end it with SCRIPT KILL"),
        Some("CLUSTERDOWN" | "TRYAGAIN") => unready("cannot serve the key's slot now; see CLUSTER INFO"),
        _ if says("DB index") || says("SELECT is not allowed") => refused("has no such database; use another number"),
        _ if says("cluster support disabled") => refused("is not a Cluster node; give it as redis.url"),
        _ if says("No such master") => refused("monitors no primary of that name; check sentinel.masterName"),
        _ if says("max number of clients") => unready("has too many clients; raise maxclients"),
        _ if says("unknown command") => refused(&format!(
            "lacks one of the commands {rights}; list Sentinels, and only those, under redis.sentinel.urls"
        )),
        Some(_) => refused("refused a command; see its log and INFO errorstats"),
        None => unintelligible(server),
    }
}

pub fn is_unknown_command(reply: &Value) -> bool {
    let error = reply.clone().extract_error().err();
    error.is_some_and(|error| error.detail().is_some_and(|detail| detail.contains("unknown command")))
}

pub fn is_certificate_for_another_name(error: &RedisError) -> bool {
    tls_error(error).is_some_and(tls::is_for_another_name)
}

pub fn is_login_refused(error: &RedisError) -> bool {
    error.kind() == ErrorKind::AuthenticationFailed || matches!(error.code(), Some("NOAUTH" | "WRONGPASS"))
}

pub fn replica(server: &Address) -> Fault {
    Fault::refused(format!("{server} is a replica; name the primary, or wait for the failover to end"))
}

pub fn unintelligible(server: &Address) -> Fault {
    Fault::refused(format!("{server} does not answer as Redis does; check the port, and whether it needs rediss://"))
}

pub fn silent(server: &Address) -> Fault {
    Fault::unreachable(format!("{server} did not answer in time; check the server, the network and the URL's scheme"))
}

pub fn disconnected(server: &Address) -> Fault {
    Fault::unreachable(format!(
        "{server} closed the connection; check that it is up, and whether it needs TLS or a client certificate"
    ))
}

/// Shows the same one of the faults in whatever order they came, so that status does not flap.
pub fn too_few(need: &str, faults: &[Fault]) -> Fault {
    match faults.iter().min_by_key(|fault| &fault.message) {
        Some(Fault { kind, message }) => Fault { kind: *kind, message: format!("{need}, but {message}") },
        None => Fault::unreachable(format!("{need}, but too few did so in time; check the servers and the network")),
    }
}

fn explain_io(server: &Address, error: &RedisError) -> Fault {
    match tls_error(error) {
        Some(refusal) => tls::refusal(&server.to_string(), refusal)
            .unwrap_or_else(|| Fault::denied(format!("TLS with {server} failed: check that this port speaks TLS"))),
        None if error.is_timeout() => silent(server),
        None if error.is_connection_dropped() && !error.is_connection_refusal() => disconnected(server),
        None => Fault::unreachable(format!(
            "cannot reach {server}: {}; check the address and the server",
            root_cause(error)
        )),
    }
}

/// Neither `Arc` nor `io::Error` gives what it wraps as its source.
fn tls_error(error: &RedisError) -> Option<&rustls::Error> {
    let wrapped = error.source()?.downcast_ref::<Arc<dyn Error + Send + Sync>>()?;
    wrapped.downcast_ref::<io::Error>()?.get_ref()?.downcast_ref()
}
