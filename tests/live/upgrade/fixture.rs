//! The files of one captured format.

use std::{fs, path::Path};

use k8s_openapi::jiff::Timestamp;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value;

use super::stores::Record;

pub const CRDS: &str = "crds.yaml";
const TIME: &str = "time.jsonl";
const OBJECTS: &str = "objects.jsonl";
const RECORDS: &str = "stores.jsonl";
const LOCKS: &str = "expected.jsonl";

pub struct Fixture {
    pub captured_at: Timestamp,
    /// The locks, claims, pods and Leases, with a placeholder for each store's address.
    pub objects: Vec<Value>,
    pub records: Vec<Record>,
    pub locks: Vec<Expected>,
}

/// What the users of one lock were promised before the upgrade.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Expected {
    pub lock: String,
    /// Longest-standing first.
    pub holders: Vec<String>,
    /// In the order in which they are to be granted.
    pub waiters: Vec<String>,
    /// The `once` IDs that have succeeded, or will have when the holders end.
    pub once: Vec<String>,
    /// The last token that was granted, whoever remembers it.
    pub last_token: i64,
}

impl Fixture {
    pub fn read(folder: &Path) -> Self {
        Self {
            captured_at: read_lines(&folder.join(TIME))[0],
            objects: read_lines(&folder.join(OBJECTS)),
            records: read_lines(&folder.join(RECORDS)),
            locks: read_lines(&folder.join(LOCKS)),
        }
    }

    pub fn write(&self, folder: &Path) {
        write_lines(&folder.join(TIME), &[self.captured_at]);
        write_lines(&folder.join(OBJECTS), &self.objects);
        write_lines(&folder.join(RECORDS), &self.records);
        write_lines(&folder.join(LOCKS), &self.locks);
    }
}

fn read_lines<T: DeserializeOwned>(path: &Path) -> Vec<T> {
    let text = fs::read_to_string(path).unwrap();
    let items: Vec<_> = text.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(!items.is_empty(), "{} is empty", path.display());
    items
}

fn write_lines<T: Serialize>(path: &Path, items: &[T]) {
    let lines: Vec<_> = items.iter().map(|item| serde_json::to_string(item).unwrap()).collect();
    fs::write(path, lines.join("\n") + "\n").unwrap();
}
