//! Feeds each lock's reconcile loop from two watches, so that one slow lock delays no other.

use std::{
    collections::{HashMap, HashSet},
    pin::pin,
    sync::Arc,
    time::Duration,
};

use futures::StreamExt;
use kube::{Api, Client, Resource, ResourceExt, api::ApiResource, api::DynamicObject, runtime::watcher};
use tokio::{
    sync::{mpsc, watch},
    task::JoinSet,
};
use tracing::Instrument;

use super::{Context, decode, reconcile::Reconciler};
use crate::{
    api::{DistributedLock, LockClaim},
    arbiter::{Event, Source},
    transport::{self, ApiError},
};

/// How long loops get to finish a grant that is under way.
const WIND_DOWN: Duration = Duration::from_secs(2);

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct LockName {
    pub namespace: String,
    pub name: String,
}

pub type Inbox = mpsc::UnboundedReceiver<Event>;

struct Dispatcher {
    context: Arc<Context>,
    senders: HashMap<LockName, mpsc::UnboundedSender<Event>>,
    /// Loops start only once both kinds have been listed.
    unstarted: Vec<(LockName, Inbox)>,
    loops: JoinSet<(LockName, Inbox)>,
    stop: watch::Sender<()>,
    listed_locks: HashSet<LockName>,
    listed_claims: HashMap<LockName, Vec<String>>,
    has_locks: bool,
    has_claims: bool,
}

pub async fn serve(context: &Arc<Context>, namespace: Option<&str>, stand_down: impl Future<Output = ()>) {
    let mut locks = pin!(follow::<DistributedLock>(&context.client, namespace));
    let mut claims = pin!(follow::<LockClaim>(&context.client, namespace));
    let mut stand_down = pin!(stand_down);
    let mut dispatcher = Dispatcher::new(context.clone());
    loop {
        tokio::select! {
            Some(event) = locks.next() => dispatcher.route_lock(event),
            Some(event) = claims.next() => dispatcher.route_claim(event),
            Some(ended) = dispatcher.loops.join_next() => match ended {
                Ok((name, inbox)) if inbox.is_empty() => _ = dispatcher.senders.remove(&name),
                Ok(needed_again) => dispatcher.unstarted.push(needed_again),
                Err(error) => break tracing::error!("starting afresh, as a reconcile loop failed: {error}"),
            },
            () = &mut stand_down => break,
        }
        dispatcher.start_loops();
    }
    dispatcher.stop.send_replace(());
    _ = tokio::time::timeout(WIND_DOWN, async { while dispatcher.loops.join_next().await.is_some() {} }).await;
}

pub fn untyped<K: Resource<DynamicType = ()>>(client: &Client, namespace: Option<&str>) -> Api<DynamicObject> {
    let kind = ApiResource::erase::<K>(&());
    match namespace {
        Some(namespace) => Api::namespaced_with(client.clone(), namespace, &kind),
        None => Api::all_with(client.clone(), &kind),
    }
}

/// Logs each new kind of failure once, and carries on.
fn follow<K: Resource<DynamicType = ()>>(
    client: &Client,
    namespace: Option<&str>,
) -> impl futures::Stream<Item = watcher::Event<DynamicObject>> + use<K> {
    let mut last_error = None;
    transport::watch(untyped::<K>(client, namespace), "").filter_map(move |event| {
        match &event {
            Ok(watcher::Event::Init) => {}
            Ok(_) => last_error = None,
            Err(error) if last_error.replace(error.clone()).as_ref() == Some(error) => {}
            Err(ApiError::NotFound(_)) => {
                tracing::error!("the cluster has no {}: run `distlock crds | kubectl apply -f -`", K::plural(&()));
            }
            Err(error) => tracing::warn!("cannot watch {}: {error}", K::plural(&())),
        }
        std::future::ready(event.ok())
    })
}

impl Dispatcher {
    fn new(context: Arc<Context>) -> Self {
        Self {
            context,
            senders: HashMap::new(),
            unstarted: Vec::new(),
            loops: JoinSet::new(),
            stop: watch::Sender::new(()),
            listed_locks: HashSet::new(),
            listed_claims: HashMap::new(),
            has_locks: false,
            has_claims: false,
        }
    }

    fn route_lock(&mut self, event: watcher::Event<DynamicObject>) {
        let name = |lock: &DynamicObject| LockName::new(lock, &lock.name_any());
        match event {
            watcher::Event::Init => self.listed_locks.clear(),
            watcher::Event::InitApply(lock) => {
                self.listed_locks.insert(name(&lock));
                self.send(name(&lock), Event::Lock(decode::lock(&lock).into(), Source::Read));
            }
            watcher::Event::InitDone => {
                let listed = std::mem::take(&mut self.listed_locks);
                for (_, sender) in self.senders.iter().filter(|(name, _)| !listed.contains(name)) {
                    _ = sender.send(Event::LockGone { version: i64::MAX });
                }
                self.has_locks = true;
                tracing::info!(locks = listed.len(), "watching");
            }
            watcher::Event::Apply(lock) => {
                self.send(name(&lock), Event::Lock(decode::lock(&lock).into(), Source::Watch))
            }
            watcher::Event::Delete(lock) => {
                self.send(name(&lock), Event::LockGone { version: transport::version(&lock) })
            }
        }
    }

    fn route_claim(&mut self, event: watcher::Event<DynamicObject>) {
        let name = |claim: &DynamicObject| LockName::new(claim, decode::lock_name(claim));
        match event {
            watcher::Event::Init => self.listed_claims.clear(),
            watcher::Event::InitApply(claim) => {
                self.listed_claims.entry(name(&claim)).or_default().extend(claim.uid());
                self.send(name(&claim), Event::Claim(decode::inherited_claim(&claim).into(), Source::Read));
            }
            watcher::Event::InitDone => {
                let mut listed = std::mem::take(&mut self.listed_claims);
                for (name, sender) in &self.senders {
                    _ = sender
                        .send(Event::ClaimsListed { uids: listed.remove(name).unwrap_or_default(), is_survey: false });
                }
                self.has_claims = true;
            }
            watcher::Event::Apply(claim) => {
                self.send(name(&claim), Event::Claim(decode::claim(&claim).into(), Source::Watch));
            }
            watcher::Event::Delete(claim) => {
                // Its last state may carry a release.
                self.send(name(&claim), Event::Claim(decode::claim(&claim).into(), Source::Watch));
                self.send(name(&claim), Event::ClaimGone { uid: claim.uid().unwrap_or_default() });
            }
        }
    }

    fn send(&mut self, name: LockName, event: Event) {
        let sender = self.senders.entry(name).or_insert_with_key(|name| {
            let (sender, inbox) = mpsc::unbounded_channel();
            self.unstarted.push((name.clone(), inbox));
            sender
        });
        _ = sender.send(event);
    }

    fn start_loops(&mut self) {
        if !(self.has_locks && self.has_claims) {
            return;
        }
        for (name, mut inbox) in self.unstarted.drain(..) {
            let span = tracing::info_span!("lock", namespace = name.namespace, name = name.name);
            let (reconciler, stop) = (Reconciler::new(self.context.clone(), &name), self.stop.subscribe());
            let work = async move {
                reconciler.run(&mut inbox, stop).await;
                (name, inbox)
            };
            self.loops.spawn(work.instrument(span));
        }
    }
}

impl LockName {
    fn new(object: &DynamicObject, name: &str) -> Self {
        Self { namespace: object.namespace().unwrap_or_default(), name: name.into() }
    }
}
