//! Semaphores, readers and writers, and priorities.

use std::{collections::HashSet, fs};

use serde_json::json;

use crate::harness::{Contender, Site, eventually};

/// Marks its turn in the journal as `KIND NAME TOKEN` and `end NAME`, and keeps it at least until the file `go` exists.
fn take_turn(site: &Site, kind: &str, name: &str, flags: &[&str]) -> Contender {
    let script = format!(
        "echo {kind} {name} $DISTLOCK_FENCING_TOKEN >>journal; until [ -e go ]; do sleep 0.05; done; sleep 0.1; echo end {name} >>journal"
    );
    site.run(&[&["a"], flags].concat(), &script)
}

/// Who was at work just after each start, as `KIND NAME`. Checks that no token was given twice.
fn company(site: &Site) -> Vec<Vec<String>> {
    let journal = fs::read_to_string(site.folder.path().join("journal")).unwrap_or_default();
    let (mut at_work, mut moments, mut tokens) = (Vec::<String>::new(), Vec::new(), HashSet::new());
    for line in journal.lines() {
        match line.split(' ').collect::<Vec<_>>()[..] {
            ["end", name] => at_work.retain(|turn| turn.split(' ').nth(1) != Some(name)),
            [kind, name, token] => {
                assert!(tokens.insert(token), "{journal}");
                at_work.push(format!("{kind} {name}"));
                moments.push(at_work.clone());
            }
            _ => panic!("{journal}"),
        }
    }
    moments
}

fn finish(site: &Site, contenders: &mut [Contender]) {
    fs::write(site.folder.path().join("go"), "").unwrap();
    contenders.iter_mut().for_each(|contender| contender.assert_exits(0));
}

#[apply(live)]
fn thirty_contenders_on_three_places_reach_three_at_once_and_never_four() {
    let site = Site::new();
    site.lock("a", json!({"holderPolicy": {"maxHolders": 3}}));
    let mut contenders: Vec<_> = (0..30).map(|number| take_turn(&site, "worker", &number.to_string(), &[])).collect();
    site.until("a", |status| status.waiting == Some(27));
    eventually("three are at work", || company(&site).len() >= 3);
    finish(&site, &mut contenders);
    let company = company(&site);
    assert_eq!((company.len(), company.iter().map(Vec::len).max()), (30, Some(3)), "{company:?}");
}

#[apply(live)]
fn readers_overlap_each_other_and_never_a_writer_whom_only_priority_overtakes() {
    let site = Site::new();
    site.lock("a", json!({}));
    let mut contenders = Vec::from(["r1", "r2", "r3"].map(|name| take_turn(&site, "reader", name, &["-s"])));
    eventually("three read together", || company(&site).len() == 3);
    for (waiting, (kind, name, flags)) in (1..).zip([
        ("writer", "last", &["--priority", "-1"][..]),
        ("writer", "first", &[]),
        ("reader", "late", &["--shared"]),
        ("writer", "urgent", &["--priority=5"]),
    ]) {
        contenders.push(take_turn(&site, kind, name, flags));
        site.until("a", |status| status.waiting == Some(waiting));
    }
    finish(&site, &mut contenders);
    let company = company(&site);
    assert_eq!(company[2].len(), 3);
    assert_eq!(company[3..], [["writer urgent"], ["writer first"], ["reader late"], ["writer last"]]);
}

#[apply(live)]
fn a_crowd_of_shared_claims_is_let_in_by_one_write_to_the_lock() {
    let site = Site::new();
    site.lock("a", json!({}));
    let mut holder = site.hold("a");
    for number in 0..50 {
        site.claim(&format!("reader-{number}"), json!({"lock": "a", "mode": "Shared"}));
    }
    site.until("a", |status| status.waiting == Some(50));
    holder.finish();
    let holders = site.until("a", |status| status.holders.len() == 50).holders;
    assert!(holders.iter().all(|holder| holder.acquired_at == holders[0].acquired_at));
    assert!(holders.is_sorted_by(|earlier, later| earlier.fencing_token < later.fencing_token));
    eventually("the last is told", || site.claim_status("reader-49").is_granted());
}
