//! A row in PostgreSQL, MySQL or MariaDB.
//!
//! Each transaction travels as one text message, commit included. So none is left open by a client that stalls, and
//! none needs a prepared statement, which a pooler in transaction mode would lose. `Pessimistic` alone stays open.

mod address;
mod catalog;
mod connection;
mod dialect;
mod failure;
mod layout;
mod leased;
mod pinned;
mod pool;
mod quota;
mod relay;
mod row;
mod survey;
mod table;

use std::sync::Arc;

use self::{address::Address, layout::Wanted, leased::LeasedHold, pinned::PinnedHold, pool::Pool, table::Table};
use super::{Hold, Settings, Shared, Store};
use crate::api::{
    Tenure,
    condition::Fault,
    stores::{SqlBackend, SqlRecipe},
};

pub fn open(spec: &SqlBackend, settings: &Settings, shared: &Shared) -> Result<Arc<dyn Store>, Fault> {
    let url = settings.url(&spec.url)?;
    let address = Address::parse(url, &settings.secrets)?;
    let wanted = Wanted::new(spec, address.dialect)?;
    let pool = shared.get(settings, url, || Pool::new(address));
    let table = shared.get(settings, &format!("{url} {wanted:?}"), || Table::new(pool, wanted));
    Ok(Arc::new(SqlStore(table)))
}

struct SqlStore(Arc<Table>);

impl Store for SqlStore {
    fn hold(&self, key: &str, tenure: &Tenure) -> Box<dyn Hold> {
        let handle = self.0.handle(key, tenure);
        match self.0.wanted.recipe {
            SqlRecipe::UniqueRow | SqlRecipe::Optimistic => Box::new(LeasedHold(handle)),
            SqlRecipe::Pessimistic => Box::new(PinnedHold::new(handle)),
        }
    }
}
