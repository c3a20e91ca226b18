//! `distlock hold`: a lock for a program in any language, which holds it for as long as it keeps a pipe open.

use std::{
    io::{self, ErrorKind, Write},
    pin::pin,
    thread,
    time::Duration,
};

use clap::Args;
use serde::Serialize;
use tokio::sync::oneshot;

use super::{
    Cluster, Failure,
    bid::{Bid, MoreLocks, Tokens, describe_locks, tell_unreleased},
    exit,
    interrupt::block_on_with_signals,
};
use crate::{
    api::FencingToken,
    client::{Guard, supervisor::termination_marker},
};

/// Between reads of a standard input that the caller has made non-blocking.
const POLL_INTERVAL: Duration = Duration::from_millis(20);

const EPILOGUE: &str = r#"Start it with pipes for its standard input and output. It prints one line of JSON for each event:
  {"event":"granted","token":"7","tokens":{"backup":"7"}}
  {"event":"lost","reason":"...","stopWithinMilliseconds":4900}
If its output ends, treat the lock as lost. To release the lock, stop your work and then close its standard input.
Once it holds the lock, it ignores INT, TERM, HUP and any other signal that it can catch.

It exits 0 if the lock was held to the end, and 76 if it was lost. The other exit codes are those of `run`."#;

#[derive(Args)]
#[command(after_help = EPILOGUE)]
pub struct Hold {
    #[command(flatten)]
    bid: Bid,

    #[command(flatten)]
    more: MoreLocks,
}

#[derive(Serialize)]
#[serde(tag = "event", rename_all = "camelCase", rename_all_fields = "camelCase")]
enum Event {
    Granted { token: FencingToken, tokens: Tokens },
    Lost { reason: String, stop_within_milliseconds: u128 },
}

impl Hold {
    pub(super) fn main(self, cluster: &Cluster) -> Result<u8, Failure> {
        let mut request = self.more.add_to(self.bid.request());
        // The pod is named, but no termination marker is written: the caller may outlive this container.
        request.pod = termination_marker::pod_name();
        let mut input_closed = watch_input()?;
        block_on_with_signals(async |signals| {
            let granted = self.bid.place(cluster, request, signals, async |bidder| {
                tokio::select! {
                    biased;
                    _ = &mut input_closed => Err(closed_too_soon()),
                    granted = bidder.acquire_unless_enclosed() => granted,
                }
            });
            let mut guard = granted.await?;
            let outcome = hold_until(input_closed, &mut guard).await;
            let locks = describe_locks(&guard);
            if let Err(error) = guard.release().await {
                tell_unreleased(&locks, &error);
            }
            // A signal to the process group reaches this process while its caller still works, so none may end it.
            signals.take_fatal();
            outcome
        })
    }
}

/// Returns once the caller's work has stopped, or can never begin.
async fn hold_until(input_closed: oneshot::Receiver<()>, guard: &mut Guard) -> Result<u8, Failure> {
    let granted = Event::Granted { token: guard.token(), tokens: guard.tokens() };
    if let Err(error) = print_event(&granted) {
        return Err(Failure::new(exit::FAILURE, format!("cannot print the grant, so the lock is released: {error}")));
    }
    let mut input_closed = pin!(input_closed);
    let loss = tokio::select! {
        biased;
        loss = guard.lost() => loss,
        _ = &mut input_closed => return Ok(0),
    };

    // A dismissed holder gets the time that `run` would give its command, though its deadline may be further off.
    let terms = guard.terms();
    let stop_within = terms.deadline().remaining().min(terms.lease.grace());
    // A caller that no longer reads may still be at work, so a failure here changes nothing.
    _ = print_event(&Event::Lost { reason: loss.to_string(), stop_within_milliseconds: stop_within.as_millis() });
    _ = input_closed.await;
    Err(Failure::new(exit::LOST, format!("lost {}: {loss}", describe_locks(guard))))
}

fn print_event(event: &Event) -> io::Result<()> {
    let line = serde_json::to_string(event)? + "\n";
    let mut output = io::stdout().lock();
    output.write_all(line.as_bytes())?;
    output.flush()
}

/// Resolves when standard input has ended. What the caller writes to it is discarded.
fn watch_input() -> io::Result<oneshot::Receiver<()>> {
    let (sender, receiver) = oneshot::channel();
    thread::Builder::new().spawn(move || {
        while io::copy(&mut io::stdin(), &mut io::sink()).is_err_and(|error| error.kind() == ErrorKind::WouldBlock) {
            thread::sleep(POLL_INTERVAL);
        }
        _ = sender.send(());
    })?;
    Ok(receiver)
}

fn closed_too_soon() -> Failure {
    Failure::new(exit::BUSY, "standard input closed before the grant; keep it open for as long as you want the lock")
}
