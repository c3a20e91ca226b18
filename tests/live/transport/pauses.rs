//! `Retry-After`. A busy machine can only lengthen the gaps that these tests measure.

use std::time::Duration;

use axum::{
    http::StatusCode,
    response::{IntoResponse, Response},
};
use distlock::{api::DistributedLock, transport};
use kube::Api;

use super::mock::{self, Mock, Verb};
use crate::harness::{CLUSTER, Site, block_on, eventually};

/// As the API server's priority and fairness refuses: in plain text.
fn too_many(seconds: u64) -> Response {
    (StatusCode::TOO_MANY_REQUESTS, [("retry-after", seconds.to_string())], "Too many requests").into_response()
}

#[apply(live)]
fn lists_watches_and_waiters_pause_as_asked_and_then_try_again() {
    let site = Site::without_operator(&CLUSTER);
    let pause = Duration::from_secs(2);
    let cases = [
        ("status", Verb::Read),
        ("status --watch", Verb::Watch),
        ("run a -- true", Verb::Read),
        ("run a -- true", Verb::Create),
    ];
    let running = cases.map(|(line, refused)| {
        let mock = Mock::start(move |verb, _| match verb {
            verb if verb == refused => too_many(pause.as_secs()),
            _ if line.starts_with("run") => mock::ok(mock::lock("5")),
            _ => mock::empty_list("5"),
        });
        let words: Vec<_> = line.split(' ').collect();
        let command = site.spawn(site.distlock(words[0], &words[1..]).env("KUBECONFIG", mock.kubeconfig()));
        (line, refused, mock, command)
    });
    for (line, refused, mock, _command) in &running {
        eventually(&format!("{line} tries to {refused:?} again"), || mock.times(*refused).len() >= 2);
        let times = mock.times(*refused);
        assert!(times[1] - times[0] >= pause, "{line} tried to {refused:?} again after {:?}", times[1] - times[0]);
    }
}

#[apply(live)]
fn a_heartbeat_is_never_put_off() {
    let mock = Mock::start(|_, _| too_many(60));
    let locks = Api::<DistributedLock>::default_namespaced(mock.client());
    for _ in 0..3 {
        block_on(transport::call(locks.get("a"))).unwrap_err();
        let beat = transport::annotations(None, &[("beat", "1")]);
        block_on(transport::call(locks.patch("a", &Default::default(), &beat))).unwrap_err();
    }
    assert_eq!((mock.times(Verb::Read).len(), mock.times(Verb::Change).len()), (1, 3));
}
