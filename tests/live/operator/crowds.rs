//! Many locks and many claims at once.

use std::{thread, time::Duration};

use distlock::{
    api::{LockClaim, MAX_WAITERS, condition::READY},
    client::{Contender, Moment, Patience, Request},
};
use futures::{StreamExt, TryStreamExt, future::join_all};
use serde_json::json;
use tokio::sync::watch;
use xtask::proxy::{Mode, Proxy};

use super::outages::site_behind_proxy;
use crate::{
    harness::{Site, block_on, connect, eventually},
    stores::redis::Redis,
};

/// The outage that the default lease promises to ride out.
const OUTAGE: Duration = Duration::from_secs(15);

/// `cargo xtask bench --only outage` has 200, which on two cores takes a release build.
const HOLDERS: usize = 40;

fn via(proxy: &Proxy) -> serde_json::Value {
    json!({"redis": {"url": format!("redis://127.0.0.1:{}", proxy.port())}})
}

#[apply(live_alone)]
fn no_holder_is_lost_in_fifteen_seconds_without_the_api_server_or_the_store() {
    let ((site, api, kubeconfig), redis) = (site_behind_proxy(), Redis::start());
    let (store, client) = (Proxy::start(redis.port).unwrap(), connect(kubeconfig.as_ref()));
    let names: Vec<_> = (0..HOLDERS).map(|n| format!("lock-{n}")).collect();
    let hold = |name: &String| {
        site.lock(name, json!({"backend": via(&store)}));
        let mut contender = Contender::new(client.clone(), &site.namespace, Request::new(name), Patience::Unlimited);
        block_on(async {
            let mut guard = contender.acquire(|_| {}).await.unwrap();
            let (sender, news) = watch::channel(Ok(guard.terms()));
            tokio::spawn(
                async move { while sender.send(guard.extended().await).is_ok() && sender.borrow().is_ok() {} },
            );
            news
        })
    };
    let mut holds: Vec<_> = names.iter().map(hold).collect();

    let mut all_renewed = |when: &str| {
        let now = Moment::now();
        let settled = holds.iter_mut().map(async |news| {
            news.wait_for(|terms| terms.as_ref().map_or(true, |terms| terms.sent > now)).await.unwrap().clone()
        });
        let losses: Vec<_> = block_on(join_all(settled)).into_iter().filter_map(Result::err).collect();
        assert!(losses.is_empty(), "{} were lost {when}: {}", losses.len(), losses[0]);
    };

    for (what, proxy) in [("the store", &store), ("the API server", &api)] {
        proxy.set(Mode::Swallow);
        thread::sleep(OUTAGE);
        proxy.set(Mode::Forward);
        all_renewed(&format!("in the outage of {what}"));
    }

    // Unlike one that drops packets, a stopped server finds every call that was made meanwhile waiting when it wakes.
    site.cluster.api_server().freeze().unwrap();
    thread::sleep(OUTAGE);
    site.cluster.api_server().thaw().unwrap();
    all_renewed("while the API server was stopped");
}

#[apply(live_alone)]
fn silent_stores_and_a_flood_of_claims_cost_no_other_holder_its_lock() {
    let (site, redis) = (Site::new(), Redis::start());
    let silent = Proxy::start(redis.port).unwrap();
    silent.set(Mode::Swallow);
    site.lock("healthy", json!({"leaseDurationSeconds": 10}));
    let mut holder = site.hold("healthy");

    (0..200).for_each(|n| {
        site.lock(&format!("silent-{n}"), json!({"backend": via(&silent), "holderPolicy": {"holder": "x"}}))
    });
    site.lock("flooded", json!({"holderPolicy": {"holder": "x"}}));
    site.until_reason("flooded", "Acquired", "Held");
    let claims = site.api::<LockClaim>();
    let flood = futures::stream::iter(0..MAX_WAITERS + 50).map(async |n| {
        let spec = serde_json::from_value(json!({"lock": "flooded"})).unwrap();
        claims.create(&Default::default(), &LockClaim::new(&format!("c{n}"), spec)).await.map(drop)
    });
    block_on(flood.buffered(8).try_collect::<()>()).unwrap();

    site.until_reason("silent-199", READY, "StoreUnreachable");
    let last = format!("c{}", MAX_WAITERS + 49);
    eventually("the last is refused", || site.claim_status(&last).says("QueueFull"));
    site.until("flooded", |status| status.waiting == Some(MAX_WAITERS as i32));
    let mut refused = site.contend("flooded");
    refused.assert_exits(75);
    assert!(refused.stderr().contains("queue is full"), "{}", refused.stderr());
    let forgetful = Proxy::start(redis.port).unwrap();
    site.lock("stalled", json!({"backend": via(&forgetful), "leaseDurationSeconds": 10}));
    let mut stalled = site.hold("stalled");
    forgetful.stall_open();
    site.until_renewed("stalled", 2);
    stalled.finish();
    site.until_renewed("healthy", 1);
    holder.finish();
}
