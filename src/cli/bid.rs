//! What `run` and `acquire` share: the flags that say how to queue, and the waiting.

use std::time::{Duration, Instant};

use clap::Args;
use kube::Api;

use super::{
    Cluster, Failure, exit,
    hints::Hints,
    interrupt::{interruption, unless_interrupted},
    progress::Progress,
    values::{duration, holder_name, resource_name},
};
use crate::{
    api::{DistributedLock, LockClaim, Mode},
    client::{Contender, Error, Guard, Obstacle, PROMPT, Patience, Request, supervisor::signals::Signals},
};

/// How long a credential plugin gets from one that will not wait for the lock.
const NO_WAIT_LOGIN: Duration = Duration::from_secs(30);

#[derive(Args)]
pub struct Bid {
    /// The DistributedLock's name
    #[arg(value_name = "NAME", value_parser = resource_name)]
    pub lock: String,

    /// Hold together with other shared holders, and never beside an exclusive one
    #[arg(short, long)]
    pub shared: bool,

    /// Give up at once if the lock is busy
    #[arg(long, conflicts_with = "timeout")]
    no_wait: bool,

    /// Give up after this long: seconds, or a duration such as 500ms or 10m [default: wait for ever]
    #[arg(short = 'w', long, value_name = "DURATION", value_parser = duration)]
    timeout: Option<Duration>,

    /// The exit code for giving up on a busy lock
    #[arg(short = 'E', long, value_name = "CODE", default_value_t = exit::BUSY)]
    conflict_exit_code: u8,

    /// Higher goes first; among equals, first come. It never stops a holder
    #[arg(long, value_name = "NUMBER", default_value_t = 0, allow_negative_numbers = true)]
    priority: i32,

    /// The name to show as the holder [default: the host's or pod's name]
    #[arg(long, value_name = "NAME", value_parser = holder_name)]
    holder: Option<String>,

    /// Create a default lock if there is none of this name
    #[arg(long)]
    create: bool,
}

pub struct Bidder<'a> {
    bid: &'a Bid,
    contender: Contender,
    locks: Api<DistributedLock>,
    claims: Api<LockClaim>,
    hints: Hints,
}

impl Bid {
    pub fn request(&self) -> Request {
        let mode = if self.shared { Mode::Shared } else { Mode::Exclusive };
        let request = Request { create: self.create, ..Request::new(&self.lock) }.mode(mode).priority(self.priority);
        self.holder.iter().fold(request, |request, holder| request.holder(holder))
    }

    /// Connects, then lets `contend` queue. A failure or a fatal signal leaves nothing in the queue.
    pub async fn place<T>(
        &self,
        cluster: &Cluster,
        request: Request,
        signals: &mut Signals,
        contend: impl AsyncFnOnce(&mut Bidder<'_>) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let mut bidder = None;
        let granted = async { contend(bidder.insert(self.connect(cluster, request).await?)).await };
        let outcome = tokio::select! {
            biased;
            failure = interruption(signals) => Err(failure),
            granted = granted => granted,
        };
        if let Some(bidder) = &mut bidder {
            unless_interrupted(bidder.contender.withdraw(), signals).await;
        }
        outcome
    }

    async fn connect(&self, cluster: &Cluster, request: Request) -> Result<Bidder<'_>, Failure> {
        let (started, limit) = (Instant::now(), self.timeout.or(self.no_wait.then_some(Duration::ZERO)));
        let login = limit.map_or(Duration::MAX, |it| if it.is_zero() { NO_WAIT_LOGIN } else { it.max(PROMPT) });
        let client = cluster.connect_within(login).await?;
        let left = |limit: Duration| limit.saturating_sub(started.elapsed()).max(limit.min(Duration::from_millis(1)));
        let patience = limit.map(left).map_or(Patience::Unlimited, Patience::UpTo);
        let namespace = cluster.namespace(&client);
        let contender = Contender::new(client.clone(), &namespace, request, patience);
        Ok(Bidder {
            bid: self,
            contender,
            locks: Api::namespaced(client.clone(), &namespace),
            claims: Api::namespaced(client, &namespace),
            hints: cluster.hints(&namespace),
        })
    }

    fn refusal(&self, error: Error, hints: &Hints) -> Failure {
        let lock = &self.lock;
        match error {
            Error::NoSuchLock { .. } if self.create => {
                Failure::new(exit::NO_SUCH_LOCK, format!("{error}; does the namespace exist?"))
            }
            Error::NoSuchLock { .. } => {
                Failure::new(exit::NO_SUCH_LOCK, format!("{error}; check the name, or pass --create"))
            }
            Error::GaveUp(Obstacle::Busy(holder)) => {
                let way_out = format!("`{}` shows how to end that hold", hints.distlock(&format!("status {lock}")));
                Failure::new(self.conflict_exit_code, format!("{lock:?} is busy: {holder}; {way_out}"))
            }
            Error::GaveUp(_) | Error::NotInstalled => {
                Failure::new(exit::UNAVAILABLE, format!("cannot take {lock:?}: {error}"))
            }
            other => other.into(),
        }
    }
}

impl Bidder<'_> {
    pub async fn find_lock(&mut self) -> Result<&DistributedLock, Failure> {
        let progress = Progress::new(&self.bid.lock);
        self.contender
            .find_lock(|obstacle| progress.show(obstacle))
            .await
            .map_err(|error| self.bid.refusal(error, &self.hints))
    }

    pub async fn acquire(&mut self) -> Result<Guard, Failure> {
        let progress = Progress::new(&self.bid.lock);
        let own_claim = self.contender.claim_name.subscribe();
        let granted = tokio::select! {
            granted = self.contender.acquire(|obstacle| progress.note(obstacle)) => granted,
            never = progress.show_lasting_silence(&self.locks) => match never {},
            never = progress.show_place(self.claims.clone(), own_claim) => match never {},
        };
        granted.map_err(|error| self.bid.refusal(error, &self.hints))
    }
}
