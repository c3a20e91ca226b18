//! The `redlock` backend: the key is ours while a majority of independent servers hold it for us.

mod restarts;
mod vote;

use std::{collections::HashMap, sync::Arc, time::Duration};

use async_trait::async_trait;
use futures::{StreamExt, stream::FuturesUnordered};
use parking_lot::{Mutex, MutexGuard};
use tokio::{task::JoinSet, time::Instant};

use self::{
    restarts::Restarts,
    vote::{Ballot, Stragglers, Tally, Vote},
};
use super::{
    changes::{Changes, Watch},
    endpoint::Endpoint,
    layout,
    script::{Counter, Scheme, Script, Scripts, Sighting},
    server::{Delivery, Server},
    sharing_key,
};
use crate::{
    api::{FencingToken, Guarantee, Tenure, condition::Fault, stores::RedlockBackend},
    backend::{
        Acquisition, Expiry, Hold, Inspection, Minting, Occupant, POLL_INTERVAL, Renewal, Settings, Shared, Store,
        next_token,
    },
};

/// A key is first taken for this long, and extended only once a majority has it. So what a failed attempt leaves
/// on a server that it can no longer reach is soon gone, and an undo that arrives late cannot free a held key.
const PROVISIONAL_TTL: Duration = Duration::from_secs(2);

/// Between tries while restarted servers are distrusted. No push tells when that ends.
const UNPROVEN_INTERVAL: Duration = Duration::from_millis(250);

struct Deployment {
    servers: Arc<[Arc<Server>]>,
    changes: Changes,
    /// What any lock has seen, for a new one to start from. An ID's lock is too short-lived to see a restart itself.
    restarts: Mutex<Restarts>,
}

struct RedlockStore {
    deployment: Arc<Deployment>,
    scheme: Scheme,
    /// By key. Kept here to outlast a tenure.
    restarts: Mutex<HashMap<String, Arc<Mutex<Restarts>>>>,
}

struct RedlockHold {
    deployment: Arc<Deployment>,
    scripts: Scripts,
    changes: Watch,
    restarts: Arc<Mutex<Restarts>>,
    /// Puts the key back on servers that the last renewal found without it.
    repair: JoinSet<()>,
}

enum Standing {
    Ours,
    Free,
    Taken {
        retry_in: Duration,
    },
    /// Free only on the word of servers that have just restarted.
    Unproven,
}

pub fn open(spec: &RedlockBackend, settings: &Settings, shared: &Shared) -> Result<Arc<dyn Store>, Fault> {
    let endpoints = Endpoint::parse_all("redlock.urls", &spec.urls, &settings.secrets.password, &settings.secrets.tls)?;
    if endpoints.len() < 3 {
        return Err(Fault::invalid("redlock.urls needs three or more servers; for one, use the redis backend"));
    }
    let changes = Changes::default();
    let servers: Arc<[_]> = endpoints.into_iter().map(|endpoint| Arc::new(Server::new(endpoint, &changes))).collect();
    vote::check_distinct(&servers, |first, second| servers[first].address == servers[second].address)?;
    let deployment =
        shared.get(settings, &sharing_key(spec), || Deployment { servers, changes, restarts: Mutex::default() });
    let scheme = Scheme { format: None, id_lock: settings.id_lock.clone(), counter_beside: layout::suffixed };
    Ok(Arc::new(RedlockStore { deployment, scheme, restarts: Mutex::default() }))
}

impl Store for RedlockStore {
    fn hold(&self, key: &str, tenure: &Tenure) -> Box<dyn Hold> {
        let seen_by_others = || Arc::new(Mutex::new(self.deployment.restarts.lock().clone()));
        Box::new(RedlockHold {
            deployment: self.deployment.clone(),
            scripts: Scripts::new(&self.scheme, key, tenure),
            changes: self.deployment.changes.watch(key),
            restarts: self.restarts.lock().entry(key.into()).or_insert_with(seen_by_others).clone(),
            repair: JoinSet::new(),
        })
    }
}

#[async_trait]
impl Hold for RedlockHold {
    async fn inspect(&mut self) -> Result<Inspection, Fault> {
        self.changes.mark_unchanged();
        let (standing, _, settings) = tokio::try_join!(biased; self.look(self.scripts.inspect()), self.counter(self.scripts.read_counter()), self.settings_warning())?;
        let (occupant, warning) = match standing {
            Standing::Ours => (Occupant::Us, settings),
            Standing::Free => (Occupant::Nobody, settings),
            Standing::Taken { .. } => (Occupant::Other, settings),
            Standing::Unproven => {
                let warning = "Redlock servers have restarted and may have forgotten a holder, so the key counts as \
                               taken for one lease duration; restart them at least one lease duration apart";
                (Occupant::Other, Some(warning.into()))
            }
        };
        Ok(Inspection { occupant, expiry: Expiry::Unknown, guarantee: Guarantee::BestEffort, table: None, warning })
    }

    async fn acquire(&mut self) -> Result<Acquisition, Fault> {
        let began = Instant::now();
        self.changes.mark_unchanged();
        // Looking first keeps waiters from writing to the servers that the owner lacks, and so from waking each other.
        let outcome = match self.look(self.scripts.look()).await? {
            Standing::Taken { retry_in } => return Ok(Acquisition::Busy { retry_in }),
            Standing::Unproven => return Ok(Acquisition::Busy { retry_in: UNPROVEN_INTERVAL }),
            Standing::Ours => self.extend(began).await?,
            Standing::Free => self.take(began).await?,
        };
        Ok(match outcome {
            Renewal::Held { valid_for } => Acquisition::Held { valid_for },
            // At random, so that contenders who split a vote do not meet again.
            Renewal::Lost => Acquisition::Busy { retry_in: POLL_INTERVAL.mul_f32(fastrand::f32()) },
        })
    }

    async fn renew(&mut self) -> Result<Renewal, Fault> {
        self.extend(Instant::now()).await
    }

    /// Any two majorities share a server, so a token written to one is read by the next.
    async fn mint(&mut self, floor: FencingToken) -> Result<Minting, Fault> {
        let began = Instant::now();
        let token = next_token(Some(self.counter(self.scripts.read_counter()).await?), floor)?;
        self.counter(self.scripts.raise_counter(token)).await?;
        Ok(self.extend(began).await?.minted(token))
    }

    async fn release(&mut self) -> Result<(), Fault> {
        self.repair.shutdown().await;
        self.vote(self.scripts.release()).until_majority_answers().await?;
        self.deployment.changes.note(self.scripts.key());
        Ok(())
    }

    async fn changed(&mut self) {
        self.changes.changed().await;
    }
}

impl RedlockHold {
    fn vote<T: Send + 'static>(&self, script: Script<T>) -> Vote<T> {
        Vote::call(&self.deployment.servers, &script)
    }

    async fn look(&self, script: Script<Sighting>) -> Result<Standing, Fault> {
        self.scripts.check()?;
        let began = Instant::now();
        let is_taken = |ballot: &Ballot<Sighting>| ballot.answer.value.occupant == Occupant::Other;
        let taken = |tally: &Tally<Sighting>| {
            let answers = tally.ballots.iter().filter(|ballot| is_taken(ballot)).map(|ballot| &ballot.answer);
            let retry_in = answers.map(|answer| answer.value.retry_in(answer.greeting.pushes)).min();
            retry_in.map(|retry_in| Standing::Taken { retry_in })
        };
        let mut vote = self.vote(script);
        let decided = vote.until(Stragglers::AwaitBriefly, |tally| {
            let restarts = self.observe(tally);
            let is_free =
                |ballot: &Ballot<_>| !is_taken(ballot) && !restarts.is_suspect(ballot.server, self.scripts.lease);
            match is_ours(tally)? {
                true => Some(Standing::Ours),
                false if tally.is_majority(is_free) => Some(Standing::Free),
                false => taken(tally).filter(|_| tally.is_veto(is_taken)),
            }
        });
        let standing = match decided.await? {
            Some(standing) => standing,
            None if is_ours(&vote.tally).is_none() => return Err(vote.tally.too_few()),
            None => taken(&vote.tally).unwrap_or(Standing::Unproven),
        };
        if matches!(standing, Standing::Ours | Standing::Free) {
            self.observe(&vote.tally).forgive_before(began);
        }
        Ok(standing)
    }

    /// Notes which run of each server answered, or is connected.
    fn observe(&self, tally: &Tally<Sighting>) -> MutexGuard<'_, Restarts> {
        let mut restarts = self.restarts.lock();
        for (index, run_id) in tally.run_ids(&self.deployment.servers).iter().enumerate() {
            let Some(run_id) = run_id else { continue };
            restarts.observe(index, run_id);
            self.deployment.restarts.lock().observe(index, run_id);
        }
        restarts
    }

    async fn take(&mut self, began: Instant) -> Result<Renewal, Fault> {
        let ttl = PROVISIONAL_TTL.min(self.scripts.lease / 2);
        let outcome = match self.vote(self.scripts.take(ttl)).until(Stragglers::AwaitBriefly, is_ours).await {
            Ok(Some(true)) => self.extend(began).await,
            refused => refused.map(|_| Renewal::Lost),
        };
        if !matches!(outcome, Ok(Renewal::Held { .. })) {
            // Not awaited: it is queued behind this attempt, and ahead of the next.
            drop(self.vote(self.scripts.withdraw(ttl)));
        }
        outcome
    }

    /// Renews on every server that has our key. The promise counts from `began`, less 1% and 2 ms for clock drift.
    async fn extend(&mut self, began: Instant) -> Result<Renewal, Fault> {
        let mut vote = self.vote(self.scripts.renew());
        if !vote.until(Stragglers::Await, is_ours).await?.ok_or_else(|| vote.tally.too_few())? {
            return Ok(Renewal::Lost);
        }
        let lease = self.scripts.lease;
        let valid_for = lease - lease / 100 - Duration::from_millis(2);
        if began.elapsed() >= valid_for {
            return Err(Fault::unreachable(
                "the Redlock servers took a whole lease duration to answer; raise leaseDurationSeconds",
            ));
        }
        self.observe(&vote.tally).forgive_before(began);

        // Without this, servers that restart one at a time would wear the majority away.
        let take = self.scripts.take(lease);
        self.repair = JoinSet::new();
        self.repair.spawn(vote.for_each(move |server, key| {
            if key.occupant == Occupant::Nobody {
                tokio::spawn(server.run(&take, Delivery::default()));
            }
        }));
        Ok(Renewal::Held { valid_for })
    }

    /// The highest counter in a majority.
    async fn counter(&self, script: Script<Counter>) -> Result<i64, Fault> {
        let mut vote = self.vote(script);
        let is_counter = |ballot: &Ballot<Counter>| ballot.answer.value.is_some();
        let highest = vote.until(Stragglers::Await, |tally| {
            tally
                .is_majority(is_counter)
                .then(|| tally.ballots.iter().filter_map(|ballot| ballot.answer.value).max())?
        });
        self.scripts.count(highest.await?)
    }

    /// Hears a majority out. The others are read in the background, and count from the next inspection.
    async fn settings_warning(&self) -> Result<Option<String>, Fault> {
        let servers = &self.deployment.servers;
        let read = |server: Arc<Server>| tokio::spawn(async move { server.durability().await });
        let reads: FuturesUnordered<_> = servers.iter().cloned().map(read).collect();
        reads.take(servers.len() / 2 + 1).count().await;
        let hides_restarts = |server: &Arc<Server>| {
            server.line.greeting().filter(|greeting| greeting.run_id.is_none()).map(|_| {
                format!(
                    "{} shows no run_id, so its restarts go unnoticed; restart servers at least one lease duration \
                     apart",
                    server.address
                )
            })
        };
        Ok(servers.iter().find_map(|server| server.last_warning().or_else(|| hides_restarts(server))))
    }
}

/// `None` while the servers that have not answered could tip it either way.
fn is_ours(tally: &Tally<Sighting>) -> Option<bool> {
    if tally.is_majority(|ballot| ballot.answer.value.is_ours()) {
        Some(true)
    } else {
        tally.is_veto(|ballot| !ballot.answer.value.is_ours()).then_some(false)
    }
}
