//! The query that reads a row, and what the replies mean.

use super::Row;
use crate::{
    api::condition::Fault,
    backend::{
        Expiry, Inspection, Occupant,
        sql::{connection::Reply, dialect::flag},
    },
};

const ENDLESS: &str =
    "the key's row has no expiry, so distlock waits until it is deleted; delete it if its owner is gone";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum State {
    Absent,
    Ours,
    /// Another owner's, or locked by another session.
    Taken,
    /// There for the taking. `has_lapsed_owner` if it still names whoever let it expire.
    Free {
        version: i64,
        has_lapsed_owner: bool,
    },
}

impl State {
    fn occupant(self) -> Occupant {
        match self {
            Self::Absent | Self::Free { .. } => Occupant::Nobody,
            Self::Ours => Occupant::Us,
            Self::Taken => Occupant::Other,
        }
    }
}

impl Row {
    pub fn read(&self) -> String {
        let flags = [self.is_exact(), self.is_ours(), self.layout.recipe.is_free(self), self.has_owner()]
            .map(|it| flag(&it))
            .join(", ");
        let version = self.layout.columns.version.as_ref().map_or("0".into(), |column| self.column(column));
        let has_expiry = flag(&self.has_expiry());
        format!("SELECT 'row', {flags}, {version}, {has_expiry} FROM {} WHERE {}", self.table, self.at())
    }

    /// What `look` found. Fails if the key could never be taken.
    pub fn state(&self, reply: &Reply) -> Result<State, Fault> {
        if !Self::shows_ours(reply) {
            self.layout.check_unambiguous()?;
        }
        let replaces_rows = self.layout.recipe.replaces_rows();
        let Some(row) = reply.first("row") else { return self.layout.check_insert().map(|()| State::Absent) };
        let (is_exact, is_ours, is_free) = (row.flag(1), row.flag(2), row.flag(3));
        if !(is_exact || is_free && replaces_rows) {
            let why = "the key column's collation treats it as equal to another row's key, which differs in case, \
                       accents or trailing spaces";
            return Err(self.lock_key.refuse(&self.layout.title, why));
        }
        Ok(if is_ours {
            State::Ours
        } else if is_free && reply.first("locked").is_some() {
            if replaces_rows {
                self.layout.check_insert()?;
            }
            State::Free { version: row.number(5).unwrap_or(0), has_lapsed_owner: row.flag(4) }
        } else {
            State::Taken
        })
    }

    /// A row of ours has no expiry either once it has lost its mark, as in a restore.
    pub fn inspection(&self, state: State, reply: &Reply) -> Inspection {
        let is_endless = state == State::Taken && reply.first("row").is_some_and(|row| !row.flag(3) && !row.flag(6));
        let inspection = self.layout.inspection(state.occupant());
        let expiry = if is_endless { Expiry::Never } else { Expiry::Unknown };
        Inspection { expiry, warning: is_endless.then(|| ENDLESS.into()).or(inspection.warning), ..inspection }
    }

    pub fn shows_ours(reply: &Reply) -> bool {
        reply.first("row").is_some_and(|row| row.flag(2))
    }
}
