//! Keeps one lock's bug from stopping any other lock.

use std::{panic::AssertUnwindSafe, time::Duration};

use futures::{FutureExt, future::BoxFuture};

/// Without it, a panic that comes again at once would take a whole core.
const PAUSE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Start {
    First,
    AfterPanic,
}

/// Runs `work` until it returns. `state` outlives each panic, so it must hold nothing that one could leave half done.
pub async fn after_each_panic<State>(state: &mut State, work: for<'a> fn(&'a mut State, Start) -> BoxFuture<'a, ()>) {
    let mut start = Start::First;
    while AssertUnwindSafe(work(state, start)).catch_unwind().await.is_err() {
        tracing::error!(
            "this lock's worker has failed, and starts afresh in a second; this is a bug, please report it"
        );
        tokio::time::sleep(PAUSE).await;
        start = Start::AfterPanic;
    }
}

#[cfg(test)]
mod tests {
    use std::time::Instant;

    use super::*;

    #[tokio::test]
    async fn work_that_panics_is_started_again_after_a_pause() {
        let mut starts: Vec<(Start, Instant)> = Vec::new();
        after_each_panic(&mut starts, |starts, start| {
            Box::pin(async move {
                starts.push((start, Instant::now()));
                assert!(starts.len() > 1, "the first try fails");
            })
        })
        .await;
        let [(Start::First, first), (Start::AfterPanic, second)] = starts[..] else { panic!("{starts:?}") };
        assert!(second - first >= PAUSE);
    }
}
