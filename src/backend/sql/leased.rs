//! `UniqueRow` and `Optimistic`: the key is held by a committed row with an owner and an expiry.

use async_trait::async_trait;

use super::{
    connection::Reply,
    failure::{Cause, Failure},
    row::{Row, State},
    table::Handle,
};
use crate::{
    api::{FencingToken, condition::Fault},
    backend::{Acquisition, Hold, Inspection, Minting, POLL_INTERVAL, Renewal, turns::Caller},
};

pub struct LeasedHold(pub Handle);

#[async_trait]
impl Hold for LeasedHold {
    async fn inspect(&mut self) -> Result<Inspection, Fault> {
        let (row, reply) = self.0.commit_with_retries(Caller::Onlooker, Row::look).await?;
        let state = row.state(&reply)?;
        if row.layout.columns.expiry.is_none() && matches!(state, State::Free { has_lapsed_owner: true, .. }) {
            // Applications cannot see an expiry that is kept in our own table, and would wait for ever.
            self.0.commit_housekeeping(Row::evict).await?;
        }
        Ok(row.inspection(state, &reply))
    }

    async fn acquire(&mut self) -> Result<Acquisition, Fault> {
        // Looking first spares the server a failed write, and a line in its log, for each try at a busy key.
        let (row, reply) = self.0.commit_with_retries(Caller::Onlooker, Row::look).await?;
        let is_held = match row.state(&reply)? {
            State::Taken => false,
            State::Ours => self.as_owner(Row::renew).await?.is_some(),
            found @ (State::Free { .. } | State::Absent) => self.take(found).await?,
        };
        Ok(match is_held {
            true => Acquisition::Held { valid_for: self.0.tenure.lease().duration() },
            false => Acquisition::Busy { retry_in: POLL_INTERVAL },
        })
    }

    async fn renew(&mut self) -> Result<Renewal, Fault> {
        let valid_for = self.0.tenure.lease().duration();
        Ok(self.as_owner(Row::renew).await?.map_or(Renewal::Lost, |_| Renewal::Held { valid_for }))
    }

    async fn mint(&mut self, floor: FencingToken) -> Result<Minting, Fault> {
        self.0.row(Caller::Owner).await?.layout.check_unambiguous()?;
        Ok(match self.as_owner(|row| [row.renew(), row.mint(floor)].concat()).await? {
            Some((row, reply)) => Minting::Minted {
                token: row.layout.counters.token(&reply, floor)?,
                valid_for: self.0.tenure.lease().duration(),
            },
            None => Minting::Lost,
        })
    }

    async fn release(&mut self) -> Result<(), Fault> {
        self.as_owner(Row::release).await?;
        Ok(())
    }
}

impl LeasedHold {
    async fn take(&self, found: State) -> Result<bool, Failure> {
        match self.0.commit(Caller::Onlooker, |row| row.take(found)).await {
            Ok((_, reply)) => Ok(Row::shows_ours(&reply)),
            // The winner may be an earlier try of our own, whose reply was lost.
            Err(failure) if failure.lost_a_race() => {
                Ok(self.is_ours().await? && self.as_owner(Row::renew).await?.is_some())
            }
            Err(failure) => Err(failure),
        }
    }

    /// Commits `statements`, and returns their reply if it shows the row as ours.
    async fn as_owner(&self, statements: impl Fn(&Row) -> Vec<String>) -> Result<Option<(Row, Reply)>, Failure> {
        match self.0.commit_with_retries(Caller::Owner, statements).await {
            // A new owner may keep the row locked for as long as it likes, but the row can still be read.
            Err(failure) if failure.cause == Cause::Contended && !self.is_ours().await? => Ok(None),
            outcome => Ok(Some(outcome?).filter(|(_, reply)| Row::shows_ours(reply))),
        }
    }

    async fn is_ours(&self) -> Result<bool, Failure> {
        Ok(Row::shows_ours(&self.0.commit(Caller::Owner, |row| vec![row.read()]).await?.1))
    }
}
