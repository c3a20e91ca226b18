//! Finding the claim that is to be released, and writing on it.

use kube::{
    Api, Client, ResourceExt,
    api::{ListParams, PatchParams},
};

use crate::{
    api::{
        DistributedLock, Holder, KeepAlive, Ledger, LockClaim, PastHold, annotation, is_standing_claim,
        standing_claim_name,
    },
    cli::{Failure, exit, hints::Hints},
    client::Error,
    transport::{self, ApiError},
};

/// A claim as the API server and the ledger know it. At least one of them does.
pub struct Case<'a> {
    pub name: &'a str,
    pub uid: String,
    pub lock: String,
    pub claim: Option<LockClaim>,
    pub holder: Option<Holder>,
    pub locks: Api<DistributedLock>,
    pub claims: Api<LockClaim>,
    pub hints: Hints,
}

impl<'a> Case<'a> {
    pub async fn find(name: &'a str, is_forced: bool, client: &Client, hints: Hints) -> Result<Self, Failure> {
        let locks: Api<DistributedLock> = Api::namespaced(client.clone(), &hints.namespace);
        let claims: Api<LockClaim> = Api::namespaced(client.clone(), &hints.namespace);
        let claim = transport::call(claims.get_opt(name)).await?;
        let selector = claim.as_ref().map(|claim| format!("metadata.name={}", claim.spec.lock)).unwrap_or_default();
        let listed = transport::call(locks.list(&ListParams::default().fields(&selector))).await;
        let listed = listed.map_err(Error::of_listing)?.items;
        if is_standing_claim(name) {
            return Err(no_such_claim(name, is_forced, &listed, &hints));
        }
        let held = listed.iter().find_map(|lock| {
            let mut holders = lock.status.as_ref()?.holders.iter();
            let is_same = |holder: &Holder| claim.as_ref().is_none_or(|claim| claim.metadata.uid == holder.claim_uid);
            Some((lock.name_any(), holders.find(|it| it.claim.as_deref() == Some(name) && is_same(it))?.clone()))
        });
        let (lock, uid) = match (&claim, &held) {
            (Some(claim), _) => (claim.spec.lock.clone(), claim.uid()),
            (None, Some((lock, holder))) => (lock.clone(), holder.claim_uid.clone()),
            (None, None) => return Err(no_such_claim(name, is_forced, &listed, &hints)),
        };
        let holder = held.map(|(_, holder)| holder);
        Ok(Self { name, uid: uid.unwrap_or_default(), lock, claim, holder, locks, claims, hints })
    }

    /// A `run` or a kubelet knows whether its work has stopped, and nobody else does.
    pub fn check_is_unattended(&self) -> Result<(), Failure> {
        let keep_alive = match (&self.claim, &self.holder) {
            (Some(claim), _) => {
                let is_granted = claim.status.as_ref().is_some_and(|status| status.fencing_token.is_some());
                let is_confirmed = !claim.annotations().contains_key(annotation::UNCONFIRMED);
                if is_granted && is_confirmed && claim.spec.ttl_seconds.is_some() {
                    KeepAlive::Manual
                } else {
                    claim.spec.keep_alive
                }
            }
            (None, holder) => holder.as_ref().map_or(KeepAlive::Manual, |holder| holder.keep_alive),
        };
        let owner = match keep_alive {
            KeepAlive::Manual => return Ok(()),
            KeepAlive::Heartbeat => "a process, such as `distlock run`,",
            KeepAlive::Pod => "a pod",
        };
        let force = self.hints.distlock(&format!("release {} --force", self.name));
        let message = format!("{} belongs to {owner} that may still be at work; have it stopped with", self.name);
        Err(Failure::new(exit::USAGE, format!("{message}\n  {force}")))
    }

    /// Whether an earlier `release` has written on the claim. One with `--assume-stopped` took the lock away instead.
    pub fn is_marked_released(&self) -> bool {
        self.claim.as_ref().map(ResourceExt::annotations).is_some_and(|annotations| {
            annotations.get(annotation::RELEASED) == Some(&self.uid)
                && !annotations.contains_key(annotation::ASSUMED_STOPPED_BY)
        })
    }

    /// `None` if the claim is gone. The UID keeps the write from another claim of this name.
    pub async fn annotate(&self, annotations: &[(&str, &str)]) -> Result<Option<LockClaim>, ApiError> {
        let patch = transport::annotations(Some(&self.uid), annotations);
        match transport::call(self.claims.patch(self.name, &PatchParams::default(), &patch)).await {
            Err(ApiError::NotFound(_) | ApiError::Conflict(_)) => Ok(None),
            patched => patched.map(Some),
        }
    }

    pub fn holder_in<'l>(&self, ledger: &'l Ledger) -> Option<&'l Holder> {
        ledger.holders.iter().find(|holder| holder.claim_uid.as_ref() == Some(&self.uid))
    }

    pub fn record_in<'l>(&self, ledger: &'l Ledger) -> Option<&'l PastHold> {
        let claims_token = || self.claim.as_ref()?.status.as_ref()?.fencing_token;
        let token = self.holder.as_ref().map(|holder| holder.fencing_token).or_else(claims_token)?;
        ledger.history.iter().rfind(|past| past.fencing_token == token)
    }
}

fn no_such_claim(name: &str, is_forced: bool, locks: &[DistributedLock], hints: &Hints) -> Failure {
    for lock in locks {
        let (lock, standing) = (lock.name_any(), lock.spec.holder_policy.holder.as_ref());
        if let Some(holder) =
            standing.filter(|holder| holder.as_str() == name || lock == name || standing_claim_name(&lock) == name)
        {
            let patch = hints.drop_standing_holder(&lock);
            let message = format!(
                "{holder:?} is the standing holder of {lock:?}, which only an edit of the lock ends; do that with"
            );
            return Failure::new(exit::USAGE, format!("{message}\n  {patch}"));
        }
        if lock == name {
            let status = hints.distlock(&format!("status {lock}"));
            return Failure::new(exit::USAGE, format!("{lock:?} is a lock; name a claim, as `{status}` shows them"));
        }
    }
    let missing = format!("there is no claim {name} in the namespace {:?}", hints.namespace);
    if is_forced {
        Failure::new(exit::NO_SUCH_LOCK, format!("{missing}; `{}` shows who holds", hints.distlock("status")))
    } else {
        Failure::new(
            exit::LOST,
            format!("{missing}: its time was up, or it has been released already; if neither, check --namespace"),
        )
    }
}
