//! One lock table, and one tenure's way to one of its rows.

use std::sync::Arc;

use super::{
    connection::Reply,
    failure::{Failure, while_contended},
    key::Key,
    pool::Pool,
    recipe::Recipe,
    row::Row,
    surveyor::Surveyor,
    wanted::Wanted,
};
use crate::{api::Tenure, backend::turns::Caller};

pub struct Table {
    pub surveyor: Arc<Surveyor<Wanted>>,
    /// Whether a row lock has been seen to keep another session out. Held by the one idle lock that is finding out.
    pub has_proved_row_locks: tokio::sync::Mutex<bool>,
}

pub struct Handle {
    pub table: Arc<Table>,
    pub tenure: Tenure,
    pub key: Key,
}

impl Table {
    pub fn new(pool: Arc<Pool>, wanted: Wanted) -> Self {
        Self { surveyor: Arc::new(Surveyor::new(pool, wanted)), has_proved_row_locks: false.into() }
    }

    pub fn recipe(&self) -> &'static dyn Recipe {
        self.surveyor.survey.recipe
    }

    pub fn handle(self: &Arc<Self>, key: Key, tenure: &Tenure) -> Handle {
        Handle { table: self.clone(), tenure: tenure.clone(), key }
    }
}

impl Handle {
    /// The caller must hold no turn of the pool.
    pub async fn row(&self, caller: Caller) -> Result<Row, Failure> {
        Ok(Row::new(self.table.surveyor.findings(caller).await?, &self.key, &self.tenure)?)
    }

    /// Runs `statements` as one transaction.
    pub async fn commit(
        &self,
        caller: Caller,
        statements: impl Fn(&Row) -> Vec<String>,
    ) -> Result<(Row, Reply), Failure> {
        let prepare = |layout| {
            let row = Row::new(layout, &self.key, &self.tenure)?;
            let statements = statements(&row);
            Ok((row, statements))
        };
        self.table.surveyor.commit(caller, prepare).await.map_err(|failure| self.key.explain(failure))
    }

    /// Losing a race is no error here, because the rival that won has done the same housekeeping.
    pub async fn commit_housekeeping(&self, statements: fn(&Row) -> Vec<String>) -> Result<(), Failure> {
        match self.commit(Caller::Onlooker, statements).await {
            Err(failure) if !failure.lost_a_race() => Err(failure),
            _ => Ok(()),
        }
    }

    /// Retries for a moment, because a rival that reads the row locks it briefly. It never waits for that row in the
    /// database.
    pub async fn commit_with_retries(
        &self,
        caller: Caller,
        statements: impl Fn(&Row) -> Vec<String>,
    ) -> Result<(Row, Reply), Failure> {
        while_contended(|| self.commit(caller, &statements)).await
    }
}
