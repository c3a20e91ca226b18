//! How the lock libraries name their nodes. Each counts only some names as contenders, while we wait for all of them.

use crate::api::stores::ZooKeeperFormat::{self, CuratorLeaderLatch, CuratorReadWrite, Kazoo};

/// What a library puts before the number in a node's name, and the format in which it respects our nodes.
const MARKERS: [(&str, Option<ZooKeeperFormat>); 5] = [
    ("lock-", None),
    // Both `__lock__` and a reader's `__rlock__`.
    ("lock__", Some(Kazoo)),
    ("__READ__", Some(CuratorReadWrite)),
    ("__WRIT__", Some(CuratorReadWrite)),
    ("latch-", Some(CuratorLeaderLatch)),
];

/// The number of a contender's node, and its format. `None` for any other child of the key.
pub fn parse(name: &str) -> Option<(i32, Option<ZooKeeperFormat>)> {
    MARKERS.iter().find_map(|(marker, format)| Some((name.rsplit_once(marker)?.1.parse().ok()?, *format)))
}

pub fn our_marker(format: Option<ZooKeeperFormat>) -> &'static str {
    match format {
        None => "lock-",
        Some(Kazoo) => "__lock__",
        Some(CuratorReadWrite) => "__WRIT__",
        Some(CuratorLeaderLatch) => "latch-",
    }
}

/// A kazoo `Lock` makes its parent only once, and fails ever after if that goes.
pub fn needs_lasting_parent(format: Option<ZooKeeperFormat>) -> bool {
    format == Some(Kazoo)
}

/// A `LeaderLatch` watches its predecessor once, and looks again only if that was deleted. A change of our node's data
/// would use up its watch, and it would never learn of our release.
pub fn renews_by_replacing(format: Option<ZooKeeperFormat>) -> bool {
    format == Some(CuratorLeaderLatch)
}

/// For a contender in another format than ours.
pub fn mismatch_warning(theirs: Option<ZooKeeperFormat>) -> String {
    let advice = match theirs {
        Some(format) => format!("set format to {format:?}"),
        None => "remove format".into(),
    };
    format!(
        "another client of this key names its nodes differently, so it may ignore distlock's nodes and hold the lock \
         at the same time; {advice}"
    )
}
