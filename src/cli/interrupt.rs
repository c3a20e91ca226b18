//! For subcommands that must tidy up before a signal ends them.

use std::time::Duration;

use super::Failure;
use crate::client::supervisor::{
    init,
    signals::{self, Signals},
};

/// A release gets this long before a signal may cut it short.
const RELEASE_GRACE: Duration = Duration::from_secs(1);

/// Runs `work` with signals caught. If a fatal one came and was not passed to a command, the process then dies of it.
pub fn block_on_with_signals(work: impl AsyncFnOnce(&mut Signals) -> Result<u8, Failure>) -> Result<u8, Failure> {
    let mut cause_of_death = None;
    let outcome = super::block_on(async {
        let mut signals = Signals::catch()?;
        init::reap_orphans()?;
        let outcome = work(&mut signals).await;
        cause_of_death = signals.into_cause_of_death();
        outcome
    });
    let Some(signal) = cause_of_death else { return outcome };
    if let Err(failure) = outcome {
        failure.tell();
    }
    signals::die_of(signal)
}

/// Waits for a fatal signal, and returns the failure with which to give up the work.
pub async fn interruption(signals: &mut Signals) -> Failure {
    Failure::quiet(signals::shell_code(signals.fatal().await))
}

/// Returns `None` if the release is slow and a fatal signal has come.
pub async fn unless_interrupted<T>(release: impl Future<Output = T>, signals: &mut Signals) -> Option<T> {
    let impatience = async {
        tokio::time::sleep(RELEASE_GRACE).await;
        signals.fatal().await
    };
    tokio::select! {
        released = release => Some(released),
        _ = impatience => None,
    }
}
