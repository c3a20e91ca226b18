//! redis-py's `Lock` on the same key.

use super::{cluster::SHARDS, *};
use crate::harness::{Journal, Site, unique};

fn take_turns_with_redis_py(subject: &Subject, kind: &str) {
    let (site, journal, key) = (Site::new(), Journal::new(), unique());
    site.lock("a", json!({"backend": subject.spec(), "key": key}));
    let mut python = Program::Python.command().unwrap();
    python.args(["-c", include_str!("rival.py"), kind, &url(subject.ports[0]), &key]);
    python.arg(journal.path()).arg(journal.stop_file());
    // Two of ours, so that the queue is never empty and the key has to be yielded.
    let mut contenders =
        [site.spawn(&mut python), journal.take_turns(&site, "a", "ours"), journal.take_turns(&site, "a", "ours")];

    eventually("each side has had the key back twice", || journal.changes_of_side() >= 5);
    journal.stop();
    contenders.iter_mut().for_each(|contender| contender.assert_exits(0));
    journal.assert_exclusive();
}

#[apply(live)]
fn redis_py_takes_turns_with_us_on_one_server() {
    take_turns_with_redis_py(&REDIS.subject(), "server");
}

#[apply(live)]
fn redis_py_takes_turns_with_us_on_a_cluster() {
    take_turns_with_redis_py(&SHARDS.subject(), "cluster");
}
