//! Reads the locks in question and the evidence about them. A user may lack the right to read any of the evidence.

use std::collections::{BTreeSet, HashMap};

use futures::{FutureExt, StreamExt, stream};
use k8s_openapi::{
    NamespaceResourceScope,
    api::{
        coordination::v1::Lease,
        core::v1::{Node, Pod},
    },
    jiff::Timestamp,
};
use kube::{Api, Client, Resource, ResourceExt, api::ListParams};

use super::{
    evidence::Evidence,
    subject::{Subject, Visibility},
};
use crate::{
    api::{
        DistributedLock, FencingToken, FullLockName, LockClaim, LockTemplate, annotation,
        election::{CLUSTER_ELECTION, NAMESPACE_ELECTION},
        pod,
    },
    cli::queue,
    client::{Error, lookup},
    transport::{self, ApiError, Watchable},
};

/// Pods are read one by one, which takes only `get`, so no more than these are.
const MOST_PODS: usize = 100;
const READS_AT_ONCE: usize = 25;

pub enum Scope {
    Cluster,
    Namespace(String),
    Named { lock: FullLockName, own_namespace: String },
}

pub struct Survey {
    pub shape: Shape,
    pub subjects: Vec<Subject>,
    pub evidence: Evidence,
}

/// What the scope has turned out to be.
#[derive(Clone, Copy, PartialEq)]
pub enum Shape {
    List,
    /// A list of its IDs that are in use.
    Template,
    /// One subject.
    Lock,
    /// One subject, whose name is wrong.
    Missing,
}

/// The locks in question, before any evidence.
enum Found {
    Locks(Shape, Vec<DistributedLock>),
    NoLock(Shape, Visibility),
}

struct Reader<'a> {
    client: &'a Client,
    scope: &'a Scope,
    evidence: Evidence,
}

impl Scope {
    /// The namespace of the locks in question, or `None` for all.
    pub fn namespace(&self) -> Option<&str> {
        match self {
            Self::Cluster => None,
            Self::Namespace(namespace) => Some(namespace),
            Self::Named { lock, .. } => Some(&lock.namespace),
        }
    }

    pub fn own_namespace(&self) -> Option<&str> {
        match self {
            Self::Named { own_namespace, .. } => Some(own_namespace),
            Self::Cluster | Self::Namespace(_) => self.namespace(),
        }
    }

    pub fn lock(&self) -> Option<&FullLockName> {
        match self {
            Self::Named { lock, .. } => Some(lock),
            Self::Cluster | Self::Namespace(_) => None,
        }
    }
}

pub async fn gather(client: &Client, scope: &Scope) -> Result<Survey, Error> {
    // The time is taken before any reading, so that a slow one makes nothing look overdue.
    let mut reader = Reader { client, scope, evidence: Evidence { now: Timestamp::now(), ..Default::default() } };
    let read_subjects = async {
        Ok::<_, Error>(match find(client, scope).await? {
            Found::Locks(shape, locks) => (shape, reader.subjects_of(shape, locks).await),
            Found::NoLock(shape, visibility) => {
                (shape, reader.subject_without_lock(visibility).await.into_iter().collect())
            }
        })
    };
    let ((shape, subjects), elections) = tokio::try_join!(read_subjects, read_elections(client, scope).map(Ok))?;
    reader.evidence.elections = reader.accept("leases", elections).unwrap_or_default();
    reader.read_pods(&subjects).await;
    reader.read_nodes(&subjects).await;
    Ok(Survey { shape, subjects, evidence: reader.evidence })
}

pub fn api<K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>>(
    client: &Client,
    namespace: Option<&str>,
) -> Api<K> {
    namespace.map_or_else(|| Api::all(client.clone()), |namespace| Api::namespaced(client.clone(), namespace))
}

async fn find(client: &Client, scope: &Scope) -> Result<Found, Error> {
    let locks = api(client, scope.namespace());
    let Scope::Named { lock: name, own_namespace } = scope else {
        return Ok(Found::Locks(Shape::List, list(locks, ListParams::default()).await.map_err(Error::of_listing)?));
    };
    match lookup::get(&locks, &name.object_name()).await {
        Ok(lock) => return Ok(Found::Locks(Shape::Lock, vec![lock])),
        Err(Error::Forbidden(_)) if name.namespace != *own_namespace => {
            return Ok(Found::NoLock(Shape::Lock, Visibility::Hidden { seen_from: own_namespace.clone() }));
        }
        Err(Error::NoSuchLock { .. }) => {}
        Err(error) => return Err(error),
    }

    let template = transport::call(api::<LockTemplate>(client, scope.namespace()).get_opt(&name.name)).await;
    if name.id.is_some() {
        let shape = if matches!(template, Ok(None)) { Shape::Missing } else { Shape::Lock };
        return Ok(Found::NoLock(shape, Visibility::Absent));
    }
    let mut in_use = list(locks, ListParams::default()).await.unwrap_or_default();
    in_use.retain(|lock| lock.spec.made_from.as_ref().is_some_and(|made_from| made_from.template == name.name));
    if in_use.is_empty() && !matches!(template, Ok(Some(_))) {
        return Ok(Found::NoLock(Shape::Missing, Visibility::Absent));
    }
    Ok(Found::Locks(Shape::Template, in_use))
}

async fn read_elections(client: &Client, scope: &Scope) -> Result<Vec<Lease>, ApiError> {
    let named = |name: &str| ListParams::default().fields(&format!("metadata.name={name}"));
    // One election's lapse means nothing while the other's leader may be at work.
    let (everywhere, here) = tokio::try_join!(
        search_cache(api(client, None), named(CLUSTER_ELECTION)),
        search_cache(api(client, scope.namespace()), named(NAMESPACE_ELECTION)),
    )?;
    Ok([everywhere, here].concat())
}

impl Reader<'_> {
    async fn subjects_of(&mut self, shape: Shape, locks: Vec<DistributedLock>) -> Vec<Subject> {
        let may_have_guests = locks.iter().any(|lock| lock.spec.allowed_namespaces.is_some());
        let mut subjects: Vec<_> = locks.into_iter().map(Subject::of_lock).collect();
        self.read_claims(self.scope.namespace(), may_have_guests).await;
        if shape == Shape::List {
            let existing: BTreeSet<_> = subjects.iter().map(|subject| subject.name.clone()).collect();
            self.read_stranded_pods(&existing, self.scope.namespace()).await;
            subjects.extend(self.others_in_use(&existing));
        }
        subjects.sort_by(|a, b| a.name.cmp(&b.name));
        subjects
    }

    async fn subject_without_lock(&mut self, visibility: Visibility) -> Option<Subject> {
        let name = self.scope.lock()?;
        let namespace = visibility.user_namespace(name);
        self.read_claims(Some(namespace), false).await;
        self.read_stranded_pods(&BTreeSet::new(), Some(namespace)).await;
        Some(Subject::of_claims(name.clone(), visibility, &self.evidence))
    }

    /// The locks that were not listed, but that the claims and pods in the scope name.
    fn others_in_use(&self, existing: &BTreeSet<FullLockName>) -> Vec<Subject> {
        let scope = self.scope.namespace();
        let is_in_scope = |claim: &LockClaim| scope.is_none() || claim.metadata.namespace.as_deref() == scope;
        let claimed = self.evidence.claims.iter().filter(|(_, claims)| claims.iter().any(is_in_scope));
        let named: BTreeSet<_> = claimed.map(|(name, _)| name).chain(self.evidence.stranded_pods.keys()).collect();
        let subject = |name: &FullLockName| {
            let elsewhere = scope.filter(|own| *own != name.namespace);
            let visibility = elsewhere.map_or(Visibility::Absent, |own| Visibility::Hidden { seen_from: own.into() });
            Subject::of_claims(name.clone(), visibility, &self.evidence)
        };
        let is_in_use = |subject: &Subject| !subject.ledger.holders.is_empty() || subject.ledger.waiting > Some(0);
        named.into_iter().filter(|name| !existing.contains(name)).map(subject).filter(is_in_use).collect()
    }

    /// Few users may list claims in every namespace. Without that right, guests that wait are only counted.
    async fn read_claims(&mut self, namespace: Option<&str>, may_have_guests: bool) {
        let selection = self.scope.lock().map(|lock| format!("spec.lock={}", lock.name)).unwrap_or_default();
        let selection = ListParams::default().fields(&selection);
        let listed = list::<LockClaim>(api(self.client, namespace), selection.clone()).await;
        let mut claims = self.accept("lockclaims", listed).unwrap_or_default();
        if may_have_guests && namespace.is_some() {
            let everywhere = search_cache::<LockClaim>(api(self.client, None), selection).await.unwrap_or_default();
            claims.extend(everywhere.into_iter().filter(|claim| claim.spec.lock_namespace.as_deref() == namespace));
        }

        // A waiter that holds other locks may be part of a deadlock, which only the claims on those locks can show.
        let is_holding_waiter =
            |it: &&LockClaim| queue::is_waiting(it) && it.annotations().contains_key(annotation::HOLDING);
        let holding_waiters = claims.iter().filter(is_holding_waiter).filter(|_| self.scope.lock().is_some());
        let namespaces: BTreeSet<_> = holding_waiters.filter_map(|claim| claim.namespace()).collect();
        for namespace in namespaces {
            claims.extend(list(api(self.client, Some(&namespace)), ListParams::default()).await.unwrap_or_default());
        }

        let mut seen = BTreeSet::new();
        for claim in claims {
            if seen.insert(claim.uid()) {
                self.evidence.claims.entry(queue::lock_of(&claim)).or_default().push(claim);
            }
        }
    }

    /// `existing` has the locks of `namespace` that are in question and exist.
    async fn read_stranded_pods(&mut self, existing: &BTreeSet<FullLockName>, namespace: Option<&str>) {
        let selection = ListParams::default().labels(pod::LABEL).fields("status.phase=Pending");
        let listed = list::<Pod>(api(self.client, namespace), selection).await;
        for pod in self.accept("pods", listed).unwrap_or_default() {
            let Some(lock) = next_lock(&pod).filter(|lock| !existing.contains(lock)) else { continue };
            let is_known_missing = lock.id.is_none() && namespace.is_none_or(|namespace| namespace == lock.namespace);
            if is_known_missing || self.has_had_no_claim_filed(&pod, &lock) {
                self.evidence.stranded_pods.entry(lock).or_default().push(pod);
            }
        }
    }

    /// Whether the operator has had time to file the pod's claim, and has not. It waits for every other gate to go.
    fn has_had_no_claim_filed(&self, pod: &Pod, lock: &FullLockName) -> bool {
        let mut gates = pod.spec.iter().flat_map(|spec| spec.scheduling_gates.iter().flatten());
        let is_its = |claim: &LockClaim| claim.spec.pod.as_ref().map(|it| &it.uid) == pod.metadata.uid.as_ref();
        self.evidence.is_old(pod)
            && gates.all(|gate| gate.name == pod::GATE)
            && !self.evidence.unread.contains("lockclaims")
            && !self.evidence.claims_on(lock).iter().any(is_its)
    }

    /// Reads the pods that hold, and then those that wait behind them, which may be a blocked rollout.
    async fn read_pods(&mut self, subjects: &[Subject]) {
        let (mut holding, mut waiting) = (Vec::new(), Vec::new());
        for subject in subjects.iter().filter(|subject| subject.ledger.holders.iter().any(|it| it.pod.is_some())) {
            let holders = subject.ledger.holders.iter();
            holding.extend(holders.filter_map(|it| Some((subject.namespace_of(it).to_owned(), it.pod.clone()?))));
            let claims = self.evidence.waiters_on(&subject.name);
            waiting.extend(claims.filter_map(|claim| Some((claim.namespace()?, claim.spec.pod.clone()?.name))));
        }
        let client = self.client;
        let pods = stream::iter(holding.into_iter().chain(waiting).take(MOST_PODS)).map(async |(namespace, name)| {
            transport::call(Api::<Pod>::namespaced(client.clone(), &namespace).get_opt(&name)).await
        });
        for reply in pods.buffer_unordered(READS_AT_ONCE).collect::<Vec<_>>().await {
            let pod = self.accept("pods", reply).flatten();
            self.evidence.pods.extend(pod.and_then(|pod| Some((pod.uid()?, pod))));
        }
    }

    async fn read_nodes(&mut self, subjects: &[Subject]) {
        let holders = subjects.iter().flat_map(|subject| &subject.ledger.holders);
        let names: BTreeSet<_> = holders.filter_map(|holder| self.evidence.node_name(holder)).take(MOST_PODS).collect();
        let api = Api::<Node>::all(self.client.clone());
        let nodes = stream::iter(names).map(async |name| transport::call(api.get_opt(&name)).await);
        for reply in nodes.buffer_unordered(READS_AT_ONCE).collect::<Vec<_>>().await {
            let node = self.accept("nodes", reply).flatten();
            self.evidence.nodes.extend(node.map(|node| (node.name_any(), node)));
        }
    }

    fn accept<T>(&mut self, kind: &'static str, reply: Result<T, ApiError>) -> Option<T> {
        if reply.is_err() {
            self.evidence.unread.insert(kind);
        }
        reply.ok()
    }
}

/// The first of the pod's locks, in the order of taking, that it has not been granted.
fn next_lock(pod: &Pod) -> Option<FullLockName> {
    let annotations = pod.annotations();
    if pod.metadata.deletion_timestamp.is_some()
        || annotations.get(pod::annotation::RELEASED) == pod.metadata.uid.as_ref()
    {
        return None;
    }
    let are_its_own = annotations.get(pod::annotation::GRANTED_TO) == pod.metadata.uid.as_ref();
    let tokens = annotations.get(pod::annotation::FENCING_TOKENS).filter(|_| are_its_own);
    let tokens: HashMap<String, FencingToken> = tokens.and_then(|it| serde_json::from_str(it).ok()).unwrap_or_default();
    let next = pod::locks(&pod.metadata).ok()?.into_iter().find(|lock| !tokens.contains_key(&lock.name.to_string()))?;
    Some(next.name.resolve(&pod.namespace()?))
}

async fn list<K: Watchable>(api: Api<K>, selection: ListParams) -> Result<Vec<K>, ApiError> {
    transport::list(selection, async |params| api.list(params).await).await
}

/// Lists from the API server's cache, which may lag by a moment. With an older etcd, any other list across namespaces
/// decodes every object of its kind.
async fn search_cache<K: Watchable>(api: Api<K>, selection: ListParams) -> Result<Vec<K>, ApiError> {
    list(api, selection.match_any()).await
}
