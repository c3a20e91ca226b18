//! Watches whose version the server cannot serve, and versions that are no 64-bit numbers.

use std::pin::pin;

use distlock::{
    api::DistributedLock,
    transport::{self, ApiError, Pace},
};
use futures::{Stream, StreamExt};
use kube::{Api, ResourceExt, runtime::watcher::Event};
use serde_json::json;
use tokio::time::timeout;

use super::mock::{self, Mock, Verb};
use crate::harness::{CLUSTER, HOLD, PATIENCE, Site, block_on, start_cluster};

const PAST_64_BITS: &str = "18446744073709551617";

type Item = Result<Event<DistributedLock>, ApiError>;

fn watch(locks: Api<DistributedLock>) -> impl Stream<Item = Item> {
    transport::watch(locks, Default::default(), Pace::OPERATOR)
}

/// Reads until `pick` finds something.
#[track_caller]
fn first<T>(events: &mut (impl Stream<Item = Item> + Unpin), pick: impl Fn(Item) -> Option<T>) -> T {
    let mut picked = events.filter_map(|event| std::future::ready(pick(event)));
    block_on(async { timeout(PATIENCE, picked.next()).await }).expect("the watch is deaf").unwrap()
}

fn listed(event: Item) -> Option<String> {
    if let Ok(Event::InitApply(lock)) = event { Some(lock.name_any()) } else { None }
}

#[apply(live)]
fn a_version_refused_in_the_http_status_leads_to_a_new_list() {
    for (code, details) in [(410, json!({})), (504, json!({"causes": [{"reason": "ResourceVersionTooLarge"}]}))] {
        let mock = Mock::start(move |verb, earlier| match verb {
            Verb::Watch => mock::failure(code, details.clone()),
            _ if earlier == 0 => mock::empty_list("5"),
            _ => mock::ok(json!({"metadata": {"resourceVersion": "9"}, "items": [mock::lock("9")]})),
        });
        assert_eq!(first(&mut pin!(watch(Api::default_namespaced(mock.client()))), listed), "a");
    }
}

#[apply(live)]
fn a_version_past_64_bits_is_refused_by_name() {
    let in_a_list = Mock::start(|_, _| mock::empty_list(PAST_64_BITS));
    let in_a_watch = Mock::start(|verb, _| match verb {
        Verb::Watch => mock::ok(json!({"type": "ADDED", "object": mock::lock(PAST_64_BITS)})),
        _ => mock::empty_list("5"),
    });
    for mock in [in_a_list, in_a_watch] {
        let outcome = first(&mut pin!(watch(Api::default_namespaced(mock.client()))), |event| match event {
            Ok(Event::Init | Event::InitDone) => None,
            other => Some(other),
        });
        assert!(matches!(&outcome, Err(ApiError::Invalid(why)) if why.contains(PAST_64_BITS)), "{outcome:?}");
    }

    let mock = Mock::start(|_, _| mock::ok(mock::lock(PAST_64_BITS)));
    let line = format!("run a --kubeconfig={} -- true", mock.kubeconfig().display());
    Site::without_operator(&CLUSTER).expect(&line, 2, PAST_64_BITS);
    assert!(mock.times(Verb::Create).is_empty());
}

#[apply(live)]
fn after_a_restore_of_etcd_a_watch_lists_again_and_the_operator_grants() {
    let cluster = start_cluster();
    let site = Site::on(&cluster);
    site.lock("kept", json!({}));
    site.until_reason("kept", "Acquired", "Free");
    site.lock("frozen", json!({"leaseDurationSeconds": 4, "holderPolicy": {"holder": "freeze"}}));
    site.until_reason("frozen", "Acquired", "Held");
    let waiter = site.run(&["frozen"], HOLD);
    site.until("frozen", |status| status.waiting == Some(1));
    cluster.back_up().unwrap();
    // The restored cluster must stay behind the watches for as long as the test waits.
    for number in 0..1000 {
        site.secret("filler", &[("number", &number.to_string())]);
    }
    site.lock("lost", json!({}));
    site.hold("kept").finish();
    let mut events = pin!(watch(site.api()));
    first(&mut events, |event| matches!(event, Ok(Event::InitDone)).then_some(()));

    cluster.api_server().kill().unwrap();
    first(&mut events, Result::err);
    cluster.restore().unwrap();
    assert_eq!([first(&mut events, listed), first(&mut events, listed)], ["frozen", "kept"]);
    assert!(matches!(first(&mut events, Result::ok), Event::InitDone));
    site.hold("kept").finish();
    site.lock("frozen", json!({"leaseDurationSeconds": 4}));
    waiter.token();
}
