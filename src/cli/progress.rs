//! What a waiter shows: a live line at a terminal, and in a log a line for each change.

use std::{cell::RefCell, collections::HashMap, convert::Infallible, io, pin::pin, time::Duration};

use futures::StreamExt;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use kube::{Api, ResourceExt, api::ListParams, runtime::watcher::Event};
use nix::unistd::{getpgrp, tcgetpgrp};
use tokio::sync::{Notify, watch};

use super::{output::printable, queue, say};
use crate::{
    api::{DistributedLock, LockClaim},
    client::Obstacle,
    transport,
};

/// An operator that is working through a crowd changes the lock's count of waiters well within this time.
const STALL: Duration = Duration::from_secs(8);

/// The line is erased when this is dropped.
pub struct Progress<'a> {
    lock: &'a str,
    line: Option<ProgressBar>,
    is_waiting: Notify,
    last_shown: RefCell<Option<Obstacle>>,
    /// The part whose answer is late, if that is the latest obstacle.
    silence: watch::Sender<Option<Obstacle>>,
}

impl<'a> Progress<'a> {
    pub fn new(lock: &'a str) -> Self {
        let style = ProgressStyle::with_template("{spinner} {prefix}, {elapsed}: {wide_msg}");
        let line = ProgressBar::new_spinner().with_style(style.expect("the template is fixed"));
        let line = line.with_prefix(format!("waiting for {lock:?}")).with_finish(ProgressFinish::AndClear);
        // A background job must not draw over the prompt.
        let is_live = !line.is_hidden() && tcgetpgrp(io::stderr()) == Ok(getpgrp());
        Self {
            lock,
            line: is_live.then_some(line),
            is_waiting: Notify::new(),
            last_shown: RefCell::default(),
            silence: watch::Sender::default(),
        }
    }

    /// Shows the obstacle, unless it is a late answer. In a crowd, answers are late though nothing is wrong.
    pub fn note(&self, obstacle: &Obstacle) {
        if matches!(obstacle, Obstacle::Operator | Obstacle::ApiServer(_)) {
            self.silence.send_replace(Some(obstacle.clone()));
        } else {
            self.silence.send_replace(None);
            self.show(obstacle);
        }
    }

    /// Shows a late answer that [`Progress::note`] held back, once the lock shows no sign of work either.
    pub async fn show_lasting_silence(&self, locks: &Api<DistributedLock>) -> Infallible {
        let mut silences = self.silence.subscribe();
        loop {
            let silence = silences.borrow_and_update().clone();
            let show_if_it_lasts = async {
                if let Some(obstacle) = &silence {
                    self.until_stalled(locks).await;
                    self.show(obstacle);
                }
                std::future::pending::<()>().await
            };
            tokio::select! {
                biased;
                _ = silences.changed() => {}
                () = show_if_it_lasts => {}
            }
        }
    }

    /// Returns when the lock has stayed unchanged for a while, or cannot be read.
    async fn until_stalled(&self, locks: &Api<DistributedLock>) {
        let mut last_version = None;
        while let Ok(lock) = transport::call(locks.get(self.lock)).await {
            if lock.resource_version() == last_version {
                return;
            }
            last_version = lock.resource_version();
            tokio::time::sleep(STALL).await;
        }
    }

    pub fn show(&self, obstacle: &Obstacle) {
        let previous = self.last_shown.replace(Some(obstacle.clone()));
        if previous.as_ref() == Some(obstacle) {
            return;
        }
        let Some(line) = &self.line else { return say(format!("waiting for {:?}: {obstacle}", self.lock)) };
        line.set_message(printable(&obstacle.to_string()));
        line.enable_steady_tick(Duration::from_millis(200));
        self.is_waiting.notify_one();
    }

    /// Only a person at a terminal is worth a watch on every claim of the lock.
    pub async fn show_place(&self, api: Api<LockClaim>, own: watch::Receiver<String>) -> Infallible {
        let Some(line) = &self.line else { return std::future::pending().await };
        self.is_waiting.notified().await;
        let selection = ListParams::default().fields(&format!("spec.lock={}", self.lock));
        let mut events = pin!(transport::watch(api, selection, transport::Pace::CLIENT));
        let mut claims = HashMap::new();
        while let Some(event) = events.next().await {
            match event {
                Ok(Event::Init) => claims.clear(),
                Ok(Event::InitApply(claim)) => {
                    claims.insert(claim.name_any(), claim);
                    continue;
                }
                Ok(Event::Apply(claim)) => _ = claims.insert(claim.name_any(), claim),
                Ok(Event::Delete(claim)) => _ = claims.remove(&claim.name_any()),
                Ok(Event::InitDone) | Err(_) => {}
            }
            let mut queue = queue::of(claims.values(), None);
            let is_own = |waiter: &queue::Waiter| waiter.claim == *own.borrow();
            queue.retain(|waiter| !waiter.silent || is_own(waiter));
            if let Some(ahead) = queue.iter().position(is_own) {
                line.set_prefix(format!("waiting for {:?}, place {} of {}", self.lock, ahead + 1, queue.len()));
            }
        }
        std::future::pending().await
    }
}
