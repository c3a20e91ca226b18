//! `distlock release`: a script's own statement that it has stopped, or a person's order.

mod case;
mod force;

use std::time::Duration;

use clap::Args;
use k8s_openapi::jiff::Timestamp;
use kube::Client;

use self::case::{Access, Case};
use super::{
    Cluster, Failure, OPERATOR_PATIENCE, exit, identity, say,
    values::{ClaimName, claim_in_any_namespace, duration},
};
use crate::{
    api::{ClaimStatus, Holder, Ledger, LockClaimSpec, annotation, condition::reason},
    client::{Obstacle, lookup},
};

const EPILOGUE: &str = "\
Without --force, it exits 76 if the lock had already been lost or its time was up: another holder may have run at
the same time as your work. It also exits 76 if the claim has been released before.

Examples:
  distlock release \"$claim\"
  distlock release backup-5f0c2a9e41d7b386 --force
  distlock release backup-5f0c2a9e41d7b386 --force --assume-stopped
  distlock release team-a/warehouse-90c1e7f3a2b4d865 --force -n platform";

#[derive(Args)]
#[command(after_help = EPILOGUE)]
pub struct Release {
    /// The LockClaim's name, as `acquire` printed it or `status` shows it. If the lock is yours but the claim is in
    /// another namespace, write NAMESPACE/CLAIM
    #[arg(value_parser = claim_in_any_namespace)]
    claim: ClaimName,

    /// Ask the holder to stop, and pass the lock on once it has stopped or its time to stop has run out
    #[arg(long)]
    force: bool,

    /// Pass the lock on at once. If the holder is still running, two holders will run at the same time
    #[arg(long, requires = "force")]
    assume_stopped: bool,

    /// Stop waiting after this long; the request stays in effect [default: as long as the release should take]
    #[arg(short = 'w', long, value_name = "DURATION", value_parser = duration)]
    timeout: Option<Duration>,
}

impl Release {
    pub(super) async fn main(self, cluster: &Cluster) -> Result<u8, Failure> {
        let client = cluster.connect().await?;
        let case = Case::find(&self.claim, self.force, &client, cluster.hints(&cluster.namespace(&client))).await?;
        if self.force {
            self.force(&case, &user_name(&client).await?).await
        } else {
            self.release(&case, &client).await
        }
    }

    async fn release(&self, case: &Case, client: &Client) -> Result<u8, Failure> {
        let Case { name, lock, lock_object, .. } = case;
        let lost = |why: &str| {
            let message = format!(
                "{name} had already lost {lock:?}: {why}; check its work, as another holder may have run at the same \
                 time"
            );
            Err(Failure::new(exit::LOST, message))
        };
        let released_already = || Err(Failure::new(exit::LOST, format!("{name} has been released already")));
        case.check_is_unattended()?;
        if case.is_marked_released() {
            return released_already();
        }
        // A hand-written claim may be a freeze, so there must be a record of who lifted it.
        let person = if case.is_written_by_hand() { Some(user_name(client).await?) } else { None };
        let mut statement = vec![(annotation::RELEASED, case.uid.as_str())];
        statement.extend(person.as_deref().map(|person| (annotation::RELEASED_BY, person)));
        let Some(claim) = case.annotate(&statement).await? else {
            // The operator deletes a claim once its hold is over, and only the history says how that hold ended.
            let ledger =
                lookup::get(&case.locks, lock_object).await.ok().and_then(|lock| lock.status).unwrap_or_default();
            return match case.record_in(&ledger).map(|past| past.outcome.as_str()) {
                Some(reason::RELEASED) => released_already(),
                outcome => lost(reason::explain(outcome.unwrap_or(reason::CLAIM_DELETED))),
            };
        };
        let status = claim.status.unwrap_or_default();
        match status.answer() {
            Some(answer) if !answer.holds() && (status.is_ended() || status.fencing_token.is_some()) => {
                return lost(&answer.message);
            }
            _ if status.fencing_token.is_none() => {
                say(format!("{name} held nothing, and has left the queue for {lock:?}"));
                return Ok(0);
            }
            _ if case.access == Access::ClaimOnly => {
                let patience = self.answer_timeout();
                match force::until_gone_or(case, patience, |_| false).await {
                    Some(_) => say(format!("released {lock:?}")),
                    None if is_past_first_limit(&claim.spec, &status) => return lost("its time is up"),
                    None => say_not_passed_on(lock),
                }
                return Ok(0);
            }
            _ => {}
        }

        let has_ended = |ledger: &Ledger| case.holder_in(ledger).is_none_or(|holder| holder.finished);
        match lookup::until(&case.locks, lock_object, self.answer_timeout(), has_ended).await {
            Some(ledger) => match case.record_in(&ledger).filter(|past| past.outcome != reason::RELEASED) {
                Some(past) => return lost(reason::explain(&past.outcome)),
                None if case.holder_in(&ledger).is_some() => {
                    say(format!("released {lock:?}, which stays taken for its minHoldSeconds"));
                }
                None => say(format!("released {lock:?}")),
            },
            // With no operator to judge it, our own clock must.
            None if case.holder.as_ref().is_some_and(is_overdue) => {
                return lost("its time is up, or it was not renewed within the lease duration");
            }
            None => say_not_passed_on(lock),
        }
        Ok(0)
    }

    /// How long to wait for the operator to act on the request.
    fn answer_timeout(&self) -> Duration {
        self.timeout.unwrap_or(OPERATOR_PATIENCE)
    }
}

fn say_not_passed_on(lock: &str) {
    say(format!("released {lock:?}, but it is not yet passed on: {}", Obstacle::Operator));
}

async fn user_name(client: &Client) -> Result<String, Failure> {
    Ok(identity::review(client).await?.username.unwrap_or_default())
}

fn is_overdue(holder: &Holder) -> bool {
    let timed_from = holder.renewed_at.as_ref().unwrap_or(&holder.acquired_at);
    let time_is_up = holder.ttl_seconds.map(|ttl| timed_from.0.as_second() + i64::from(ttl));
    time_is_up.into_iter().chain([holder.expires_at.0.as_second()]).any(|end| end < Timestamp::now().as_second())
}

/// All that a guest can tell from its claim, which does not say when a renewal was made.
fn is_past_first_limit(spec: &LockClaimSpec, status: &ClaimStatus) -> bool {
    let granted_at = status.answer().map(|answer| answer.last_transition_time.0.as_second());
    let ends = granted_at.zip(spec.ttl_seconds).map(|(granted_at, ttl)| granted_at + i64::from(ttl));
    status.renewal.is_none() && ends.is_some_and(|ends| ends < Timestamp::now().as_second())
}
