//! What `run`, `hold` and `acquire` share: the flags that say how to queue, and the waiting.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use clap::Args;
use kube::Client;

use super::{
    Cluster, Failure,
    enclosing::{self, Enclosed},
    exit,
    hints::Hints,
    interrupt::{interruption, unless_interrupted},
    progress::Progress,
    say,
    values::{duration, holder_name},
};
use crate::{
    api::{FencingToken, LockName, Mode},
    client::{Contender, Error, Guard, Obstacle, PROMPT, Patience, Request, supervisor::signals::Signals},
};

/// By each lock's name as it was written.
pub type Tokens = BTreeMap<String, FencingToken>;

/// How long a credential plugin may take when the command does not wait for the lock, as with `--no-wait`.
const NO_WAIT_LOGIN: Duration = Duration::from_secs(30);

#[derive(Args)]
pub struct Bid {
    /// The lock, as [NAMESPACE/]NAME[:ID]. With an ID, NAME is a LockTemplate
    #[arg(value_name = "LOCK")]
    #[allow(rustdoc::broken_intra_doc_links, reason = "this is help text")]
    pub lock: LockName,

    /// Share the lock with other --shared holders, but never with an exclusive one
    #[arg(short, long)]
    shared: bool,

    /// Give up at once if the lock is busy
    #[arg(long, conflicts_with = "timeout")]
    no_wait: bool,

    /// Give up after this long: seconds, or a duration such as 500ms or 10m [default: wait for ever]
    #[arg(short = 'w', long, value_name = "DURATION", value_parser = duration)]
    timeout: Option<Duration>,

    /// The exit code for giving up on a busy lock
    #[arg(short = 'E', long, value_name = "CODE", default_value_t = exit::BUSY)]
    conflict_exit_code: u8,

    /// A higher priority goes first, and equal ones in order of arrival. It never stops a current holder
    #[arg(long, value_name = "NUMBER", default_value_t = 0, allow_negative_numbers = true)]
    priority: i32,

    /// The name to show as the holder [default: the host's or pod's name]
    #[arg(long, value_name = "NAME", value_parser = holder_name)]
    holder: Option<String>,

    /// Create the lock, with default settings, if it does not exist
    #[arg(long)]
    create: bool,
}

#[derive(Args)]
pub struct MoreLocks {
    /// Hold this lock too; may be repeated, for up to 16 locks in all
    #[arg(long, value_name = "LOCK")]
    also: Vec<LockName>,

    /// Hold this lock too, in shared mode; may be repeated
    #[arg(long, value_name = "LOCK")]
    also_shared: Vec<LockName>,
}

pub struct Bidder<'a> {
    bid: &'a Bid,
    pub contender: Contender,
    client: Client,
    hints: Hints,
}

impl MoreLocks {
    pub fn add_to(&self, mut request: Request) -> Request {
        for lock in &self.also {
            request = request.also(&lock.to_string());
        }
        for lock in &self.also_shared {
            request = request.also_shared(&lock.to_string());
        }
        request
    }
}

impl Bid {
    pub fn request(&self) -> Request {
        let mode = if self.shared { Mode::Shared } else { Mode::Exclusive };
        let mut request = Request::new(&self.lock.to_string()).mode(mode).priority(self.priority);
        if let Some(holder) = &self.holder {
            request = request.holder(holder);
        }
        if self.create {
            request = request.create();
        }
        request.enclosing_claims = enclosing::claim_uids();
        request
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
        Ok(Bidder { bid: self, contender, client, hints: cluster.hints(&namespace) })
    }
}

impl Bidder<'_> {
    /// Finds the locks, and returns those that an enclosing `run` has taken.
    pub async fn find_enclosed(&mut self) -> Result<Vec<Enclosed>, Failure> {
        let progress = Progress::new(self.contender.awaited.subscribe());
        let found = self.contender.find_locks(&mut |obstacle| progress.show(obstacle)).await;
        found.map_err(|error| self.refusal(error))?;
        let mut enclosed = Vec::new();
        for wanted in self.contender.wanted_locks() {
            enclosed.extend(enclosing::find(&self.client, wanted).await?);
        }
        Ok(enclosed)
    }

    /// For a command that cannot join an enclosing hold.
    pub async fn acquire_unless_enclosed(&mut self) -> Result<Guard, Failure> {
        if let Some(enclosed) = self.find_enclosed().await?.first() {
            let lock = enclosed.wanted.name.to_string();
            let message = format!(
                "an enclosing `distlock run` holds {lock:?} already, so this would wait for itself; take the lock in \
                 only one of them"
            );
            return Err(Failure::new(exit::USAGE, message));
        }
        self.acquire().await
    }

    pub async fn acquire(&mut self) -> Result<Guard, Failure> {
        let progress = Progress::new(self.contender.awaited.subscribe());
        let granted = tokio::select! {
            granted = self.contender.acquire(|obstacle| progress.note(obstacle)) => granted,
            never = progress.show_lasting_silence(&self.client) => match never {},
            never = progress.show_place(&self.client) => match never {},
        };
        granted.map_err(|error| self.refusal(error))
    }

    fn refusal(&self, error: Error) -> Failure {
        let awaited = self.contender.awaited_lock().unwrap_or_else(|| self.bid.lock.clone());
        let lock = awaited.to_string();
        match error {
            Error::NoSuchLock { .. } if self.bid.create => {
                Failure::new(exit::NO_SUCH_LOCK, format!("{error}; does the namespace exist?"))
            }
            Error::NoSuchLock { .. } => Failure::new(
                exit::NO_SUCH_LOCK,
                format!("{error}; check the name, add :ID if it is a LockTemplate's, or pass --create"),
            ),
            Error::GaveUp(Obstacle::Busy(holder)) => {
                let way_out = format!("try again later, or see `{}`", self.hints.status(&awaited));
                Failure::new(self.bid.conflict_exit_code, format!("{lock:?} is busy: {holder}; {way_out}"))
            }
            Error::Superseded(why) => Failure::new(self.bid.conflict_exit_code, format!("gave up on {lock:?}: {why}")),
            Error::GaveUp(_) | Error::NotInstalled | Error::NotServed(_) => {
                Failure::new(exit::UNAVAILABLE, format!("cannot take {lock:?}: {error}"))
            }
            other => other.into(),
        }
    }
}

/// For a message about a loss or a failed release, whose cause names the lock if there are several.
pub fn describe_locks(guard: &Guard) -> String {
    match guard.holds().count() {
        1 => format!("the lock {:?}", guard.first_named().wanted.name.to_string()),
        count => format!("one of {count} locks"),
    }
}

/// Takes `locks` as [`describe_locks`] gives them.
pub fn tell_unreleased(locks: &str, error: &Error) {
    say(format!("could not release {locks}, so it will be freed within one lease duration: {error}"));
}
