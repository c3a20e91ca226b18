//! Puts one question to every server at once, and counts the answers as they come.

use std::{sync::Arc, time::Duration};

use futures::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use tokio::time::{Instant, timeout_at};

use crate::{
    api::condition::Fault,
    backend::redis::{
        failure,
        script::Script,
        server::{Answer, Delivery, Server},
    },
};

/// How long a split majority waits for the others, where giving up costs no more than another try.
const STRAGGLER_WAIT: Duration = Duration::from_millis(300);

pub struct Vote<T> {
    servers: Arc<[Arc<Server>]>,
    pending: FuturesUnordered<BoxFuture<'static, Result<Ballot<T>, Fault>>>,
    pub tally: Tally<T>,
}

pub struct Ballot<T> {
    /// The server's place in the list.
    pub server: usize,
    pub answer: Answer<T>,
}

pub struct Tally<T> {
    pub ballots: Vec<Ballot<T>>,
    faults: Vec<Fault>,
    servers: usize,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Stragglers {
    Await,
    AwaitBriefly,
}

impl<T: Send + 'static> Vote<T> {
    /// The script reaches every server that answers at all, even if the vote is decided or dropped first.
    pub fn call(servers: &Arc<[Arc<Server>]>, script: &Script<T>) -> Self {
        let ask = |(index, server): (usize, &Arc<Server>)| {
            let (answer, address) = (tokio::spawn(server.run(script, Delivery::default())), server.address.clone());
            async move { Ok(Ballot { server: index, answer: answer.await.map_err(|_| failure::disconnected(&address))?? }) }
                .boxed()
        };
        let tally = Tally { ballots: Vec::new(), faults: Vec::new(), servers: servers.len() };
        Self { servers: servers.clone(), pending: servers.iter().enumerate().map(ask).collect(), tally }
    }

    /// Counts until `decide` has an outcome. `None` if a majority has answered and it has none.
    pub async fn until<R>(
        &mut self,
        stragglers: Stragglers,
        mut decide: impl FnMut(&Tally<T>) -> Option<R>,
    ) -> Result<Option<R>, Fault> {
        let mut cutoff = None;
        while self.count_next(cutoff).await {
            self.check_distinct()?;
            if let Some(outcome) = decide(&self.tally) {
                return Ok(Some(outcome));
            }
            if stragglers == Stragglers::AwaitBriefly && self.tally.is_majority(|_| true) {
                cutoff.get_or_insert(Instant::now() + STRAGGLER_WAIT);
            }
        }
        if self.tally.is_majority(|_| true) { Ok(None) } else { Err(self.tally.too_few()) }
    }

    pub async fn until_majority_answers(&mut self) -> Result<(), Fault> {
        self.until(Stragglers::Await, |tally| tally.is_majority(|_| true).then_some(())).await.map(drop)
    }

    /// Visits every ballot, those still to come too.
    pub async fn for_each(mut self, mut visit: impl FnMut(&Server, T)) {
        loop {
            self.tally.ballots.drain(..).for_each(|ballot| visit(&self.servers[ballot.server], ballot.answer.value));
            if !self.count_next(None).await {
                return;
            }
        }
    }

    async fn count_next(&mut self, cutoff: Option<Instant>) -> bool {
        let next = match cutoff {
            Some(cutoff) => timeout_at(cutoff, self.pending.next()).await.unwrap_or(None),
            None => self.pending.next().await,
        };
        match next {
            Some(Ok(ballot)) => self.tally.ballots.push(ballot),
            Some(Err(fault)) => self.tally.faults.push(fault),
            None => return false,
        }
        true
    }

    /// Two names can lead to one server, which would then vote twice.
    fn check_distinct(&self) -> Result<(), Fault> {
        let run_ids = self.tally.run_ids(&self.servers);
        check_distinct(&self.servers, |first, second| run_ids[first].is_some() && run_ids[first] == run_ids[second])
    }
}

impl<T> Tally<T> {
    pub fn is_majority(&self, agrees: impl Fn(&Ballot<T>) -> bool) -> bool {
        self.ballots.iter().filter(|ballot| agrees(ballot)).count() > self.servers / 2
    }

    /// Whether so many agree that the rest are no majority.
    pub fn is_veto(&self, agrees: impl Fn(&Ballot<T>) -> bool) -> bool {
        self.servers - self.ballots.iter().filter(|ballot| agrees(ballot)).count() <= self.servers / 2
    }

    /// The run of each server that answered, or else that is connected.
    pub fn run_ids(&self, servers: &[Arc<Server>]) -> Vec<Option<String>> {
        let run_id = |(index, server): (usize, &Arc<Server>)| {
            let ballot = self.ballots.iter().find(|ballot| ballot.server == index);
            ballot.map(|ballot| ballot.answer.greeting.clone()).or_else(|| server.line.greeting())?.run_id
        };
        servers.iter().enumerate().map(run_id).collect()
    }

    pub fn too_few(&self) -> Fault {
        let need = format!("{} of the {} Redlock servers must agree", self.servers / 2 + 1, self.servers);
        failure::too_few(&need, &self.faults)
    }
}

pub fn check_distinct(servers: &[Arc<Server>], are_same: impl Fn(usize, usize) -> bool) -> Result<(), Fault> {
    let mut pairs = (0..servers.len()).flat_map(|second| (0..second).map(move |first| (first, second)));
    pairs.find(|&(first, second)| are_same(first, second)).map_or(Ok(()), |(first, second)| {
        let (one, other) = (&servers[first].address, &servers[second].address);
        Err(Fault::invalid(format!(
            "redlock.urls lists one server twice, as {one} and {other}; list independent servers"
        )))
    })
}
