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
    cli::{Failure, exit, hints::Hints, queue, values::ClaimName},
    client::Error,
    transport::{self, ApiError},
};

/// A claim as the API server and the ledger know it. At least one of them does.
pub struct Case {
    /// The claim's name as `release` takes it. When the lock's owner releases a guest, that is NAMESPACE/CLAIM.
    pub name: String,
    pub uid: String,
    /// The lock's name for people.
    pub lock: String,
    /// The name of the DistributedLock.
    pub lock_object: String,
    pub claim: Option<LockClaim>,
    pub holder: Option<Holder>,
    pub access: Access,
    pub locks: Api<DistributedLock>,
    pub claims: Api<LockClaim>,
    pub hints: Hints,
}

/// Which of the two objects the user works with. A claim and its lock may be in different namespaces.
#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    ClaimAndLock,
    /// A guest may not read the lock.
    ClaimOnly,
    /// The lock's owner needs no right in a guest's namespace.
    LockOnly,
}

impl Case {
    pub async fn find(named: &ClaimName, is_forced: bool, client: &Client, hints: Hints) -> Result<Self, Failure> {
        let name = named.name.as_str();
        let elsewhere = named.namespace.as_deref().filter(|namespace| *namespace != hints.namespace);
        if let Some(namespace) = elsewhere {
            let locks = list_locks(client, &hints.namespace).await?;
            let found = holders_named(&locks, name).find(|(_, holder)| holder.namespace.as_deref() == Some(namespace));
            if let Some((lock, holder)) = found {
                return Ok(Self::of_holder(lock, holder, client, hints));
            }
        }

        let hints = elsewhere.map_or(hints.clone(), |namespace| hints.in_namespace(namespace));
        let claims: Api<LockClaim> = Api::namespaced(client.clone(), &hints.namespace);
        if is_standing_claim(name) {
            return Err(no_such_claim(name, is_forced, &list_locks(client, &hints.namespace).await?, &hints));
        }
        if let Some(claim) = transport::call(claims.get_opt(name)).await? {
            return Self::of_claim(claim, client, hints).await;
        }

        let locks = list_locks(client, &hints.namespace).await?;
        let holders: Vec<_> = holders_named(&locks, name).collect();
        let own = holders.iter().find(|(_, holder)| guest_namespace(holder, &hints).is_none());
        match (own, &holders[..]) {
            (Some((lock, holder)), _) | (None, [(lock, holder)]) => Ok(Self::of_holder(lock, holder, client, hints)),
            (None, []) => Err(no_such_claim(name, is_forced, &locks, &hints)),
            (None, _) => {
                let message =
                    format!("holders in several namespaces have a claim named {name}; name one as NAMESPACE/{name}");
                Err(Failure::new(exit::USAGE, message))
            }
        }
    }

    async fn of_claim(claim: LockClaim, client: &Client, hints: Hints) -> Result<Self, Failure> {
        let full_name = queue::lock_of(&claim);
        let locks: Api<DistributedLock> = Api::namespaced(client.clone(), &full_name.namespace);
        let (lock, access) = match transport::call(locks.get_opt(&full_name.object_name())).await {
            Err(ApiError::Forbidden(_)) if queue::is_guest(&claim) => (None, Access::ClaimOnly),
            lock => (lock?, Access::ClaimAndLock),
        };
        let mut holders = lock.into_iter().flat_map(|lock| lock.status.unwrap_or_default().holders);
        Ok(Self {
            name: claim.name_any(),
            uid: claim.uid().unwrap_or_default(),
            lock: claim.spec.lock_name().to_string(),
            lock_object: full_name.object_name(),
            holder: holders.find(|holder| holder.claim_uid == claim.metadata.uid),
            claim: Some(claim),
            access,
            locks,
            claims: Api::namespaced(client.clone(), &hints.namespace),
            hints,
        })
    }

    /// For a holder whose claim is gone, or is in another namespace.
    fn of_holder(lock: &DistributedLock, holder: &Holder, client: &Client, hints: Hints) -> Self {
        let claim = holder.claim.clone().unwrap_or_default();
        let (name, access) = match guest_namespace(holder, &hints) {
            Some(namespace) => (format!("{namespace}/{claim}"), Access::LockOnly),
            None => (claim, Access::ClaimAndLock),
        };
        Self {
            name,
            uid: holder.claim_uid.clone().unwrap_or_default(),
            lock: queue::name_of(lock).relative_to(&hints.namespace).to_string(),
            lock_object: lock.name_any(),
            claim: None,
            holder: Some(holder.clone()),
            access,
            locks: Api::namespaced(client.clone(), &hints.namespace),
            claims: Api::namespaced(client.clone(), &hints.namespace),
            hints,
        }
    }

    /// Fails if the claim belongs to a process, a pod or another namespace. The user cannot know that its work has
    /// stopped, so releasing it takes `--force`.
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
            _ if self.access == Access::LockOnly => "a holder in another namespace",
            KeepAlive::Manual => return Ok(()),
            KeepAlive::Heartbeat => "a process, such as `distlock run`,",
            KeepAlive::Pod => "a pod",
        };
        let force = self.hints.distlock(&format!("release {} --force", self.name));
        let message = format!("{} belongs to {owner} that may still be running; to stop it, run", self.name);
        Err(Failure::new(exit::USAGE, format!("{message}\n  {force}")))
    }

    pub fn is_written_by_hand(&self) -> bool {
        let spec = self.claim.as_ref().map(|claim| &claim.spec);
        spec.is_some_and(|spec| spec.keep_alive == KeepAlive::Manual && spec.ttl_seconds.is_none())
    }

    /// Whether an earlier `release` has written on the claim. One with `--assume-stopped` took the lock away instead.
    pub fn is_marked_released(&self) -> bool {
        self.claim.as_ref().map(ResourceExt::annotations).is_some_and(|annotations| {
            annotations.get(annotation::RELEASED) == Some(&self.uid)
                && !annotations.contains_key(annotation::ASSUMED_STOPPED_BY)
        })
    }

    /// `None` if the claim is gone, or is not ours to write on. The UID keeps the write from another claim of this name.
    pub async fn annotate(&self, annotations: &[(&str, &str)]) -> Result<Option<LockClaim>, ApiError> {
        if self.claim.is_none() {
            return Ok(None);
        }
        let patch = transport::annotations(Some(&self.uid), annotations);
        match transport::call(self.claims.patch(&self.name, &PatchParams::default(), &patch)).await {
            Err(ApiError::NotFound(_) | ApiError::Conflict(_)) => Ok(None),
            patched => patched.map(Some),
        }
    }

    pub async fn annotate_lock(&self, annotations: &[(&str, &str)]) -> Result<(), ApiError> {
        let patch = transport::annotations(None, annotations);
        transport::call(self.locks.patch(&self.lock_object, &PatchParams::default(), &patch)).await.map(drop)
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

async fn list_locks(client: &Client, namespace: &str) -> Result<Vec<DistributedLock>, Error> {
    let locks: Api<DistributedLock> = Api::namespaced(client.clone(), namespace);
    transport::list(ListParams::default(), async |params| locks.list(params).await).await.map_err(Error::of_listing)
}

fn holders_named<'a>(
    locks: &'a [DistributedLock],
    claim: &'a str,
) -> impl Iterator<Item = (&'a DistributedLock, &'a Holder)> {
    let holders = |lock: &'a DistributedLock| lock.status.iter().flat_map(|it| &it.holders).map(move |it| (lock, it));
    locks.iter().flat_map(holders).filter(move |(_, holder)| holder.claim.as_deref() == Some(claim))
}

fn guest_namespace<'a>(holder: &'a Holder, hints: &Hints) -> Option<&'a str> {
    holder.namespace.as_deref().filter(|namespace| *namespace != hints.namespace)
}

fn no_such_claim(name: &str, is_forced: bool, locks: &[DistributedLock], hints: &Hints) -> Failure {
    for lock in locks {
        let (lock, standing) = (lock.name_any(), lock.spec.holder_policy.holder.as_ref());
        if let Some(holder) =
            standing.filter(|holder| holder.as_str() == name || lock == name || standing_claim_name(&lock) == name)
        {
            let patch = hints.drop_standing_holder(&lock);
            let message = format!(
                "{holder:?} is the standing holder of {lock:?}, set in its spec.holderPolicy.holder; to release it, \
                 run"
            );
            return Failure::new(exit::USAGE, format!("{message}\n  {patch}"));
        }
        if lock == name {
            let status = hints.distlock(&format!("status {lock}"));
            return Failure::new(
                exit::USAGE,
                format!("{lock:?} is a lock; name a claim instead, from those that `{status}` shows"),
            );
        }
    }
    let missing = format!("there is no claim {name} in the namespace {:?}", hints.namespace);
    if is_forced {
        Failure::new(exit::NO_SUCH_LOCK, format!("{missing}; `{}` shows the holders", hints.distlock("status")))
    } else {
        Failure::new(
            exit::LOST,
            format!("{missing}: its time was up, or it has been released already; if neither, check --namespace"),
        )
    }
}
