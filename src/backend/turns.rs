//! Bounds the calls that are under way to one server, and so its connections.

use tokio::sync::{Semaphore, SemaphorePermit};

/// A caller holds a turn, never a background task, so a cancelled call blocks nobody.
pub struct Turns {
    common: Semaphore,
    reserved: Semaphore,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Caller {
    /// An idle or waiting lock. Its calls may hang for seconds after an outage has ended.
    Onlooker,
    /// It has the key, and no time to wait behind those calls.
    Owner,
}

impl Turns {
    /// `count` turns for anyone, and as many more for owners.
    pub fn new(count: usize) -> Self {
        Self { common: Semaphore::new(count), reserved: Semaphore::new(count) }
    }

    pub async fn take(&self, caller: Caller) -> Option<SemaphorePermit<'_>> {
        tokio::select! {
            biased;
            turn = self.common.acquire() => turn.ok(),
            turn = self.reserved.acquire(), if caller == Caller::Owner => turn.ok(),
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn onlookers_cannot_use_up_the_turns_of_owners() {
        let turns = Turns::new(1);
        let callers = [Caller::Onlooker, Caller::Onlooker, Caller::Owner, Caller::Owner];
        let taken = callers.map(|caller| turns.take(caller).now_or_never());
        assert_eq!(taken.map(|turn| turn.is_some()), [true, false, true, false]);
    }
}
