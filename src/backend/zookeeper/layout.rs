//! The names and contents of our nodes, and the order of a queue. This is public format.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::ensemble::bad_url;
use crate::{
    api::{Tenure, condition::Fault, stores::ZooKeeperRecipe},
    backend::{COUNTER_SUFFIX, check_not_a_counter},
};

/// What comes before the number in the names of Curator and of kazoo.
const MARKERS: [&str; 2] = ["lock-", "lock__"];

const PATH_RULES: &str = "with no empty, '.' or '..' step, and no control character or emoji";

/// Where one tenure's nodes go.
pub struct Layout {
    pub recipe: ZooKeeperRecipe,
    /// With the chroot.
    pub key: String,
    /// Beside the key: Curator takes every child for a contender, and an empty key is swept away.
    pub counter: String,
    pub tenure: Tenure,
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
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket {
    pub number: i32,
    pub name: String,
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

/// The contenders among a key's children, first to last.
pub fn queue(children: Vec<String>) -> Vec<Ticket> {
    let ticket = |name: String| {
        let number = MARKERS.iter().find_map(|marker| name.rsplit_once(marker)?.1.parse().ok())?;
        Some(Ticket { number, name })
    };
    let mut queue: Vec<_> = children.into_iter().filter_map(ticket).collect();
    queue.sort();
    queue
}

impl Layout {
    pub fn new(recipe: ZooKeeperRecipe, chroot: &str, key: &str, tenure: &Tenure) -> Self {
        let key = format!("{chroot}{key}");
        Self { recipe, counter: format!("{key}{COUNTER_SUFFIX}"), key, tenure: tenure.clone() }
    }

    pub fn check(&self) -> Result<(), Fault> {
        if !is_path(&self.key) {
            return Err(Fault::invalid(format!("key must be a ZooKeeper path {PATH_RULES}")));
        }
        if self.key.split('/').nth(1) == Some("zookeeper") {
            return Err(Fault::invalid("paths under /zookeeper are reserved; use another key"));
        }
        check_not_a_counter(&self.key)
    }

    /// Our name in a queue, less its number. Curator's own names have this form, so that a lost reply loses no node.
    pub fn name_prefix(&self) -> String {
        format!("_c_{}-lock-", self.tenure.id)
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
