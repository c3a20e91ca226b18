//! Apache Curator's `InterProcessMutex` on the same key.

use std::fs;

use serde_json::json;
use xtask::{process::Server, stores::zookeeper::java};

use super::{ENSEMBLE, LONG, SINGLE, servers::url};
use crate::{
    harness::{Journal, Site, unique},
    suite::Rig,
};

fn curator(servers: &str, key: &str, journal: &Journal) -> Server {
    let mut command = java().unwrap();
    command.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/live/stores/zookeeper/Rival.java")).args([servers, key]);
    command.args([journal.path(), journal.stop_file()]);
    Server::spawn("curator", command, &journal.path().with_file_name("curator.log")).unwrap()
}

#[apply(live)]
fn curator_and_a_busy_cluster_take_turns() {
    for recipe in ["EphemeralSequential", "PersistentSequential"] {
        let (site, journal, key) = (Site::new(), Journal::new(), format!("/locks/{}", unique()));
        let servers = format!("{}/{}", url(&ENSEMBLE.ports), unique());
        site.lock("a", json!({"backend": {"zookeeper": {"url": servers, "recipe": recipe}}, "key": key}));
        // Once, so that the chroot is there for Curator.
        site.hold("a").finish();
        let rival = curator(&servers, &key, &journal);
        let mut ours = [(); 2].map(|()| journal.take_turns(&site, "a", "distlock"));

        rival.wait_until("each side has had the key back twice", || journal.changes_of_side() >= 5).unwrap();
        journal.stop();
        ours.iter_mut().for_each(|contender| contender.assert_exits(0));
        assert!(rival.wait().unwrap().success(), "{}", rival.log());
        journal.assert_exclusive();
    }
}

#[apply(live)]
fn curator_stays_out_while_a_hold_moves_between_sessions() {
    let subject = SINGLE.subject("EphemeralSequential");
    let (rig, journal, outsider) = (Rig::new(&subject), Journal::new(), SINGLE.outsider());
    let mut first = rig.probe(LONG);
    first.take();
    let mut second = rig.beside(&subject).resume(&first.tenure);
    let rival = curator(&url(&SINGLE.ports), &rig.key, &journal);
    rival.wait_until("Curator queues", || first.keeps() && outsider.children(&rig.key).len() == 2).unwrap();

    for _ in 0..100 {
        assert!(second.keeps() && first.keeps());
    }
    assert_eq!(fs::read_to_string(journal.path()).unwrap(), "");
    journal.stop();
    second.release().unwrap();
    assert!(rival.wait().unwrap().success(), "{}", rival.log());
    assert_eq!(journal.assert_exclusive(), 1);
}
