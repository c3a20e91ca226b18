//! Keeps what is known of a database, for all the locks that use it alike, and runs transactions that rest on that.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{
    connection::Reply,
    failure::{Failure, unintelligible},
    pool::Pool,
};
use crate::backend::turns::Caller;

/// How soon a change is noticed that makes no statement fail, such as a dropped index or a new right.
const RESURVEY: Duration = Duration::from_secs(60);

/// An idle lock may not call for hours. Findings older than this are too old to take a key on.
const STALE: Duration = Duration::from_secs(180);

/// What a recipe needs to find in the database before it can take a key.
#[async_trait]
pub trait Survey: Send + Sync + 'static {
    type Findings: Send + Sync;

    async fn run(&self, pool: &Arc<Pool>) -> Result<Self::Findings, Failure>;
}

pub struct Surveyor<S: Survey> {
    pub pool: Arc<Pool>,
    pub survey: S,
    known: Mutex<Option<(Arc<S::Findings>, Instant)>>,
    surveying: tokio::sync::Mutex<()>,
}

impl<S: Survey> Surveyor<S> {
    pub fn new(pool: Arc<Pool>, survey: S) -> Self {
        Self { pool, survey, known: Mutex::default(), surveying: tokio::sync::Mutex::default() }
    }

    /// The caller must hold no turn of the pool.
    pub async fn findings(self: &Arc<Self>, caller: Caller) -> Result<Arc<S::Findings>, Failure> {
        if let Some(findings) = self.usable_by(caller) {
            return Ok(findings);
        }
        let _alone = self.surveying.lock().await;
        if let Some(findings) = self.usable_by(caller) {
            return Ok(findings);
        }
        // Only now, so that a slow table takes one turn, however many locks wait for it.
        let _turn = self.pool.turns.take(caller).await;
        // In a task of its own, so that a survey which outlasts this call serves the next one.
        tokio::spawn(self.clone().run()).await.map_err(|_| unintelligible(&self.pool.address.server))?
    }

    /// Old findings are renewed in the background, so that no renewal waits for that.
    pub fn known(self: &Arc<Self>) -> Option<Arc<S::Findings>> {
        let mut known = self.known.lock();
        let (findings, since) = known.as_mut()?;
        if since.elapsed() > RESURVEY {
            *since = Instant::now();
            tokio::spawn(self.clone().run());
        }
        Some(findings.clone())
    }

    /// Runs one transaction. If the tables turn out to have changed, it is built again from new findings.
    pub async fn commit<T>(
        self: &Arc<Self>,
        caller: Caller,
        prepare: impl Fn(Arc<S::Findings>) -> Result<(T, Vec<String>), Failure>,
    ) -> Result<(T, Reply), Failure> {
        let mut is_first = true;
        loop {
            let (prepared, statements) = prepare(self.findings(caller).await?)?;
            let _turn = self.pool.turns.take(caller).await;
            let outcome = self.pool.commit(&statements).await;
            if let Err(failure) = &outcome {
                self.learn_from(failure);
            }
            match outcome {
                Err(failure) if is_first && failure.suggests_changed_tables() => is_first = false,
                outcome => return Ok((prepared, outcome?)),
            }
        }
    }

    pub fn forget(&self) {
        *self.known.lock() = None;
    }

    /// Drops the findings if `failure` suggests that the tables have changed.
    pub fn learn_from(&self, failure: &Failure) {
        if failure.suggests_changed_tables() {
            self.forget();
        }
    }

    fn usable_by(self: &Arc<Self>, caller: Caller) -> Option<Arc<S::Findings>> {
        let is_stale = self.known.lock().as_ref().is_some_and(|(_, since)| since.elapsed() > STALE);
        if is_stale && caller == Caller::Onlooker { None } else { self.known() }
    }

    async fn run(self: Arc<Self>) -> Result<Arc<S::Findings>, Failure> {
        let outcome = self.survey.run(&self.pool).await.map(Arc::new);
        match &outcome {
            Ok(findings) => *self.known.lock() = Some((findings.clone(), Instant::now())),
            Err(failure) if failure.fault.is_unanswered() => {}
            Err(_) => self.forget(),
        }
        outcome
    }
}
