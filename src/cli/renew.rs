//! `distlock renew`: a new time limit for a hold from `acquire`.

use std::{pin::pin, time::Duration};

use clap::Args;
use futures::StreamExt;
use kube::{
    Api, ResourceExt,
    api::{Patch, PatchParams},
};
use serde_json::json;

use super::{Cluster, Failure, exit, output::span, say, values};
use crate::{
    api::{LockClaim, TtlRenewal, annotation, timing::seconds},
    client::{Moment, Obstacle},
    transport::{self, ApiError, RETRY_INTERVAL},
};

const EPILOGUE: &str = "\
It exits 0 once the operator has confirmed the new time, and 76 if the hold has ended. It exits 69 if there is no answer
in time; either the old or the new limit then applies, so count on the one that ends first.

Example:
  distlock renew \"$claim\" --ttl 30m";

#[derive(Args)]
#[command(after_help = EPILOGUE)]
pub struct Renew {
    /// The LockClaim's name, as `acquire` printed it
    #[arg(value_parser = values::claim_name)]
    claim: String,

    /// How long to hold the lock from now unless released: seconds, or a duration such as 10m
    #[arg(long, value_name = "DURATION", value_parser = values::ttl_seconds)]
    ttl: i32,

    /// How long to wait for the operator to confirm it
    #[arg(short = 'w', long, value_name = "DURATION", value_parser = values::duration, default_value = "30s")]
    timeout: Duration,
}

impl Renew {
    pub(super) async fn main(self, cluster: &Cluster) -> Result<u8, Failure> {
        let client = cluster.connect().await?;
        let claims: Api<LockClaim> = Api::namespaced(client.clone(), &cluster.namespace(&client));
        let asked_at = Moment::now();
        let mut obstacle = Obstacle::silent_api_server();
        let renewed = tokio::time::timeout(self.timeout, self.renew(&claims, &mut obstacle)).await;
        let Ok(renewed) = renewed else {
            return Err(Failure::new(exit::UNAVAILABLE, format!("the renewal is not confirmed: {obstacle}")));
        };
        let lock = renewed?.spec.lock_name().to_string();
        if (asked_at + seconds(self.ttl)).has_passed() {
            return Err(self.ended("the new time was up before it was confirmed"));
        }
        say(format!("holding {lock:?} for {} more, unless its maxHoldSeconds ends sooner", span(seconds(self.ttl))));
        Ok(0)
    }

    /// Updates `obstacle` as it goes, so that after a timeout the caller can say what it was waiting for.
    async fn renew(&self, claims: &Api<LockClaim>, obstacle: &mut Obstacle) -> Result<LockClaim, Failure> {
        let (claim, renewal) = loop {
            match self.ask(claims).await? {
                Ok(asked) => break asked,
                Err(ApiError::Conflict(_) | ApiError::NotFound(_)) => {}
                Err(ApiError::Unavailable(cause)) => *obstacle = Obstacle::ApiServer(cause),
                Err(error) => return Err(error.into()),
            }
            tokio::time::sleep(RETRY_INTERVAL).await;
        };
        *obstacle = Obstacle::Operator;

        let mut versions = pin!(transport::watch_one(claims.clone(), &self.claim, claim.resource_version()));
        while let Some(version) = versions.next().await {
            let Ok(version) = version else { continue };
            let version = self.check_holds(version.filter(|version| version.uid() == claim.uid()))?;
            let confirmed = version.status.as_ref().and_then(|status| status.renewal);
            match confirmed.filter(|confirmed| confirmed.number >= renewal.number) {
                Some(later) if later.ttl_seconds < renewal.ttl_seconds => {
                    let ttl = span(seconds(later.ttl_seconds));
                    return Err(Failure::new(exit::BUSY, format!("another `renew` has just set the time to {ttl}")));
                }
                Some(_) => return Ok(version),
                None => {}
            }
        }
        Err(Failure::new(exit::UNAVAILABLE, "the watch on the claim has ended; try again"))
    }

    /// Writes the request on the very version that was read, so that no two requests have one number. The inner error is
    /// that of a call, which may be tried again.
    async fn ask(&self, claims: &Api<LockClaim>) -> Result<Result<(LockClaim, TtlRenewal), ApiError>, Failure> {
        let claim = match transport::call(claims.get_opt(&self.claim)).await {
            Ok(claim) => self.check_holds(claim)?,
            Err(error) => return Ok(Err(error)),
        };
        let asked = claim.annotations().get(annotation::RENEWAL).and_then(|text| TtlRenewal::parse(text));
        let confirmed = claim.status.as_ref().and_then(|status| status.renewal);
        let last_number = asked.iter().chain(&confirmed).map(|renewal| renewal.number).max().unwrap_or(0);
        let Some(number) = last_number.checked_add(1) else {
            return Err(Failure::new(
                exit::USAGE,
                format!("{} has reached the limit on renewals; release it, and acquire the lock again", self.claim),
            ));
        };
        let renewal = TtlRenewal { number, ttl_seconds: self.ttl };
        let annotations = json!({annotation::RENEWAL: renewal.to_string()});
        let patch = json!({"metadata": {"resourceVersion": claim.resource_version(), "annotations": annotations}});
        let patched = transport::call(claims.patch(&self.claim, &PatchParams::default(), &Patch::Merge(patch))).await;
        Ok(patched.map(|claim| (claim, renewal)))
    }

    fn check_holds(&self, claim: Option<LockClaim>) -> Result<LockClaim, Failure> {
        let Some(claim) = claim else {
            return Err(self.ended("its time was up, or it has been released; if neither, check --namespace"));
        };
        if claim.spec.ttl_seconds.is_none() {
            let message = format!("{} has no time limit; only a claim from `acquire` can be renewed", self.claim);
            return Err(Failure::new(exit::USAGE, message));
        }
        if claim.annotations().contains_key(annotation::RELEASED) {
            return Err(self.ended("it has been released"));
        }
        let status = claim.status.clone().unwrap_or_default();
        match status.answer() {
            Some(answer) if answer.holds() => Ok(claim),
            Some(answer) if status.fencing_token.is_some() || status.is_ended() => Err(self.ended(&answer.message)),
            _ => Err(Failure::new(
                exit::BUSY,
                format!("{} has not been granted yet; renew it once it holds the lock", self.claim),
            )),
        }
    }

    fn ended(&self, why: &str) -> Failure {
        Failure::new(exit::LOST, format!("{} no longer holds the lock: {why}; stop its work", self.claim))
    }
}
