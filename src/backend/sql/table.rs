//! One lock table, surveyed once for all the locks that use it.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::{
    connection::Reply,
    failure::{Cause, Failure, unintelligible},
    layout::{Layout, Wanted},
    pool::Pool,
    row::Row,
    survey::survey,
};
use crate::{
    api::{Tenure, condition::FaultKind},
    backend::turns::Caller,
};

/// How soon a change is noticed that makes no statement fail, such as a dropped index or a new right.
const RESURVEY: Duration = Duration::from_secs(60);

/// For how long a call tries again while another session has the row locked, and how often.
const PATIENCE: Duration = Duration::from_millis(400);
const PAUSE: Duration = Duration::from_millis(10);

pub struct Table {
    pub pool: Arc<Pool>,
    pub wanted: Wanted,
    /// Whether a row lock has been seen to keep another session out. Held by the one idle lock that is finding out.
    pub has_proved_row_locks: tokio::sync::Mutex<bool>,
    known: Mutex<Option<(Arc<Layout>, Instant)>>,
    surveying: tokio::sync::Mutex<()>,
}

/// One tenure's way to one key of the table.
pub struct Handle {
    pub table: Arc<Table>,
    pub tenure: Tenure,
    key: String,
}

impl Table {
    pub fn new(pool: Arc<Pool>, wanted: Wanted) -> Self {
        Self {
            pool,
            wanted,
            has_proved_row_locks: false.into(),
            known: Mutex::default(),
            surveying: tokio::sync::Mutex::default(),
        }
    }

    pub fn handle(self: &Arc<Self>, key: &str, tenure: &Tenure) -> Handle {
        Handle { table: self.clone(), tenure: tenure.clone(), key: key.into() }
    }

    pub fn forget_layout(&self) {
        *self.known.lock() = None;
    }

    /// Drops what is known of the table if `failure` suggests that it has changed, and says whether it did.
    pub fn learn_from(&self, failure: &Failure) -> bool {
        let has_changed = matches!(failure.cause, Cause::Missing | Cause::Forbidden);
        if has_changed {
            self.forget_layout();
        }
        has_changed
    }

    async fn layout(self: &Arc<Self>, caller: Caller) -> Result<Arc<Layout>, Failure> {
        if let Some(layout) = self.known_layout() {
            return Ok(layout);
        }
        let _alone = self.surveying.lock().await;
        if let Some(layout) = self.known_layout() {
            return Ok(layout);
        }
        // Only now, so that a slow table takes one turn, however many locks wait for it.
        let _turn = self.pool.turns.take(caller).await;
        // In a task of its own, so that a survey which outlasts this call serves the next one.
        tokio::spawn(self.clone().survey()).await.map_err(|_| unintelligible(&self.pool.address.server))?
    }

    /// An old layout is renewed in the background, so that no renewal waits for it.
    pub fn known_layout(self: &Arc<Self>) -> Option<Arc<Layout>> {
        let mut known = self.known.lock();
        let (layout, since) = known.as_mut()?;
        if since.elapsed() > RESURVEY {
            *since = Instant::now();
            tokio::spawn(self.clone().survey());
        }
        Some(layout.clone())
    }

    async fn survey(self: Arc<Self>) -> Result<Arc<Layout>, Failure> {
        let outcome = survey(&self.pool, &self.wanted).await.map(Arc::new);
        match &outcome {
            Ok(layout) => *self.known.lock() = Some((layout.clone(), Instant::now())),
            Err(failure) if failure.fault.kind == FaultKind::StoreUnreachable => {}
            Err(_) => self.forget_layout(),
        }
        outcome
    }
}

impl Handle {
    /// The caller must hold no turn of the pool.
    pub async fn row(&self, caller: Caller) -> Result<Row, Failure> {
        Ok(Row::new(self.table.layout(caller).await?, &self.key, &self.tenure)?)
    }

    /// Runs `statements` as one transaction.
    pub async fn commit(
        &self,
        caller: Caller,
        statements: impl Fn(&Row) -> Vec<String>,
    ) -> Result<(Row, Reply), Failure> {
        let mut is_first = true;
        loop {
            let row = self.row(caller).await?;
            let _turn = self.table.pool.turns.take(caller).await;
            match self.table.pool.commit(&statements(&row)).await {
                Err(failure) if self.table.learn_from(&failure) && is_first => is_first = false,
                outcome => return Ok((row, outcome?)),
            }
        }
    }

    /// Commits housekeeping, which a rival who is at it too does just as well.
    pub async fn tidy(&self, statements: fn(&Row) -> Vec<String>) -> Result<(), Failure> {
        match self.commit(Caller::Onlooker, statements).await {
            Err(failure) if !failure.lost_a_race() => Err(failure),
            _ => Ok(()),
        }
    }

    /// Commits, riding out the brief locks of rivals who look at the row. It never waits inside the database.
    pub async fn insist(
        &self,
        caller: Caller,
        statements: impl Fn(&Row) -> Vec<String>,
    ) -> Result<(Row, Reply), Failure> {
        let (start, mut pause) = (Instant::now(), PAUSE);
        loop {
            match self.commit(caller, &statements).await {
                Err(failure) if failure.cause == Cause::Contended && start.elapsed() < PATIENCE => sleep(pause).await,
                outcome => return outcome,
            }
            pause += PAUSE;
        }
    }
}
