//! The names and contents of our nodes, and the order of a queue. This is public format.

use std::{iter, time::Duration};

use serde::{Deserialize, Serialize};

use super::{ensemble::bad_url, format};
use crate::{
    api::{
        Tenure,
        condition::Fault,
        stores::{ZooKeeperAcl, ZooKeeperFormat, ZooKeeperRecipe},
    },
    backend::{COUNTER_SUFFIX, IdLock, check_key, counted_key, counter_rule, refuse_id},
};

const PATH_RULES: &str = "with no empty, '.' or '..' segment, and no control character or emoji";

/// The data of a parent that was made for an ID, and so may be deleted once it is empty.
pub const TEMPORARY_PARENT: &[u8] = b"distlock";

/// What a lock's settings say of its nodes.
pub struct Scheme {
    pub chroot: String,
    pub recipe: ZooKeeperRecipe,
    pub format: Option<ZooKeeperFormat>,
    pub acl: ZooKeeperAcl,
    pub id_lock: Option<IdLock>,
}

/// Where one tenure's nodes go.
pub struct Layout {
    pub recipe: ZooKeeperRecipe,
    pub format: Option<ZooKeeperFormat>,
    pub parents: Parents,
    pub acl: ZooKeeperAcl,
    /// With the chroot.
    pub key: String,
    /// Beside the key: Curator takes every child for a contender, and an empty key is swept away.
    pub counter: String,
    /// Set for an ID's lock. It is named as the counter of a counter would be, which no lock can have.
    pub temporary_guard: Option<String>,
    pub tenure: Tenure,
    /// Why the key cannot be locked.
    fault: Option<Fault>,
}

/// What becomes of the parents that we make for our node, once they are empty.
#[derive(Clone, Copy, PartialEq)]
pub enum Parents {
    Kept,
    SweptByServer,
    DeletedAtRelease,
}

/// The data of a lock node.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Stamp {
    pub owner: String,
    /// The node has expired once it has gone unwritten for this long.
    pub lease_milliseconds: i64,
}

/// A child that contends for the key.
pub struct Ticket {
    pub number: i32,
    pub name: String,
    pub format: Option<ZooKeeperFormat>,
}

/// The end of a connect string, as a prefix for keys.
pub fn chroot(text: &str) -> Result<&str, Fault> {
    if text.starts_with("//") || text.contains('@') && text.contains(':') {
        return Err(bad_url());
    }
    let chroot = text.strip_suffix('/').unwrap_or(text);
    if chroot.is_empty() || is_path(chroot) {
        return Ok(chroot);
    }
    Err(Fault::invalid(format!("the chroot in url must be a path {PATH_RULES}")))
}

pub fn parent_of(path: &str) -> &str {
    match path.rsplit_once('/') {
        Some((parent, _)) if !parent.is_empty() => parent,
        _ => "/",
    }
}

/// The contenders among a key's children, first to last.
pub fn queue(children: Vec<String>) -> Vec<Ticket> {
    let ticket = |name: String| {
        let (number, format) = format::parse(&name)?;
        Some(Ticket { number, name, format })
    };
    let mut queue: Vec<_> = children.into_iter().filter_map(ticket).collect();
    queue.sort_by(|a, b| (a.number, &a.name).cmp(&(b.number, &b.name)));
    queue
}

impl Scheme {
    fn parents(&self) -> Parents {
        match &self.id_lock {
            // No application can share a key that is made from a hash.
            Some(IdLock { id_in_key: None, .. }) => Parents::DeletedAtRelease,
            _ if format::needs_lasting_parent(self.format) => Parents::Kept,
            Some(_) => Parents::DeletedAtRelease,
            None => Parents::SweptByServer,
        }
    }

    fn check(&self, key: &str) -> Result<(), Fault> {
        let id_in_key = self.id_lock.as_ref().and_then(|id_lock| id_lock.id_in_key.as_ref());
        if id_in_key.is_some_and(|id| id.contains('/')) {
            return Err(refuse_id("in ZooKeeper, a '/' would make it the child of another ID"));
        }
        check_key(key, self.id_lock.as_ref(), |key| self.broken_rule(key))
    }

    fn broken_rule(&self, key: &str) -> Option<String> {
        let path = format!("{}{key}", self.chroot);
        if !is_path(&path) {
            return Some(format!("the key must be a ZooKeeper path {PATH_RULES}"));
        }
        if path.split('/').nth(1) == Some("zookeeper") {
            return Some("paths under /zookeeper are reserved".into());
        }
        match self.id_lock {
            // An ID may stand in any step, and must not put its nodes under a counter or a guard.
            Some(_) => key.split('/').find_map(counter_rule),
            None => counter_rule(key),
        }
    }
}

impl Layout {
    pub fn new(scheme: &Scheme, key: &str, tenure: &Tenure) -> Self {
        let Scheme { chroot, recipe, format, acl, id_lock } = scheme;
        Self {
            recipe: *recipe,
            format: *format,
            parents: scheme.parents(),
            acl: *acl,
            key: format!("{chroot}{key}"),
            counter: format!("{chroot}{}{COUNTER_SUFFIX}", counted_key(key, id_lock.as_ref())),
            temporary_guard: id_lock.as_ref().map(|_| format!("{chroot}{key}{COUNTER_SUFFIX}{COUNTER_SUFFIX}")),
            tenure: tenure.clone(),
            fault: scheme.check(key).err(),
        }
    }

    pub fn check(&self) -> Result<(), Fault> {
        self.fault.clone().map_or(Ok(()), Err)
    }

    /// What a release may delete: an ID's key, and then those of its parents that the template's other IDs do not share.
    pub fn temporary_paths(&self) -> Vec<&str> {
        let key = (self.parents == Parents::DeletedAtRelease).then_some(self.key.as_str());
        let is_shared = |path: &&str| *path == "/" || self.counter.starts_with(&format!("{path}/"));
        iter::successors(key, |path| Some(parent_of(path))).take_while(|path| !is_shared(path)).collect()
    }

    /// Our name in a queue, less its number. Curator's own names have this form, so that a lost reply loses no node.
    pub fn name_prefix(&self) -> String {
        format!("_c_{}-{}", self.tenure.id, format::our_marker(self.format))
    }

    pub fn child(&self, name: &str) -> String {
        format!("{}/{name}", self.key)
    }

    pub fn stamp(&self, valid_for: Duration) -> Vec<u8> {
        let stamp = Stamp { owner: self.tenure.id.clone(), lease_milliseconds: valid_for.as_millis() as i64 };
        serde_json::to_vec(&stamp).expect("a string and a number are valid JSON")
    }
}

impl Stamp {
    pub fn read(data: &[u8]) -> Option<Self> {
        serde_json::from_slice(data).ok()
    }
}

impl Ticket {
    /// At the end of its 32 bits a counter gives out the last number again, or negative ones.
    pub fn is_past_the_end(&self) -> bool {
        !(0..i32::MAX).contains(&self.number)
    }
}

/// The server's own rules. It works in UTF-16, and refuses surrogates.
fn is_path(path: &str) -> bool {
    let is_allowed = |c| matches!(c, ' '..='~' | '\u{a0}'..='\u{d7ff}' | '\u{f900}'..='\u{ffef}');
    let steps_are_names = |steps: &str| steps.split('/').all(|step| !matches!(step, "" | "." | ".."));
    path.chars().all(is_allowed) && path.strip_prefix('/').is_some_and(steps_are_names)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_queue_goes_by_number_and_leaves_out_other_children() {
        let children = ["_c_a-lock-0000000010", "config", "ff__lock__0000000009", "lock-x", "_c_z-lock-0000000002"];
        let numbers: Vec<_> = queue(children.map(String::from).into()).iter().map(|ticket| ticket.number).collect();
        assert_eq!(numbers, [2, 9, 10]);
    }

    #[test]
    fn numbers_from_the_end_of_the_counter_are_known() {
        for (number, is_past) in [("2147483646", false), ("2147483647", true), ("-2147483648", true)] {
            assert_eq!(queue(vec![format!("_c_a-lock-{number}")])[0].is_past_the_end(), is_past, "{number}");
        }
    }
}
