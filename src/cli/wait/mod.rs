//! `distlock wait`: an init container that ends once its pod holds all its locks. The operator files the claims.

mod awaited;

use std::{
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use clap::Args;
use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, Client, ResourceExt};

use self::awaited::{AwaitedLock, Hindrance};
use super::{
    Cluster, Failure, OPERATOR_PATIENCE, exit,
    hints::lock_word,
    identity,
    interrupt::{block_on_with_signals, interruption},
    say,
    values::duration,
};
use crate::{
    api::{
        FencingToken, LockName,
        pod::{self, LABEL, NamedBy, PodLock, annotation},
    },
    client::{Moment, Obstacle, PROMPT},
    transport::{self, ApiError, RETRY_INTERVAL, Refusals},
};

const EPILOGUE: &str = "\
The pod needs the label distlock.dev/lock: NAME. This command exits once the pod holds that lock, and any others that
its annotations name. The pod keeps them until it ends. Its service account needs the role distlock-contender in the
pod's namespace.

Use --token-file to get the fencing token. If the pod reads the annotation distlock.dev/fencing-token instead, this
command waits 2 s more after the grant, so that the kubelet has seen the token.

Example, as an init container's command, with an emptyDir at /lock:
  distlock wait migrate --timeout 10m --token-file /lock/token";

/// The operator writes the token on the pod moments after the grant. Watching for it would take the right to list pods.
const FIRST_POD_READ: Duration = Duration::from_millis(10);
const SLOWEST_POD_READ: Duration = Duration::from_secs(1);
/// How soon a pod in the queue notices that it has lost its label.
const QUEUED_POD_READ: Duration = Duration::from_secs(15);
/// A kubelet takes its copy of the pod, and then waits up to this long for the containers' states. Were ours to end in
/// that time, it would start the next from a copy without the token.
const KUBELET_LAG: Duration = Duration::from_secs(2);

#[derive(Args)]
#[command(after_help = EPILOGUE)]
pub struct Wait {
    /// The lock in the pod's label distlock.dev/lock: just its NAME, or in full as [NAMESPACE/]NAME[:ID]
    #[arg(value_name = "LOCK")]
    lock: LockName,

    /// Write that lock's fencing token to this file, on a volume that the other containers share
    #[arg(long, value_name = "PATH")]
    token_file: Option<PathBuf>,

    /// Give up after this long: seconds, or a duration such as 500ms or 10m [default: wait for ever]
    #[arg(short = 'w', long, value_name = "DURATION", value_parser = duration)]
    timeout: Option<Duration>,
}

struct Waiter<'a> {
    arguments: &'a Wait,
    started: Moment,
    /// The first of the pod's locks that it does not hold yet.
    awaited: LockName,
    /// What it waits on, and the exit code for giving up on that.
    hindrance: Failure,
    told: String,
    refusals: Refusals,
}

impl Wait {
    pub(super) fn main(self, cluster: &Cluster) -> Result<u8, Failure> {
        let mut waiter = Waiter {
            arguments: &self,
            started: Moment::now(),
            awaited: self.lock.clone(),
            hindrance: Failure::new(exit::UNAVAILABLE, Obstacle::silent_api_server()),
            told: String::new(),
            refusals: Refusals::default(),
        };
        let limit = waiter.started + self.timeout.unwrap_or(Duration::MAX).max(PROMPT);
        // A container's first process ignores any signal that it does not catch.
        block_on_with_signals(async |signals| {
            let linger = tokio::select! {
                waited = waiter.wait(cluster) => waited?,
                failure = interruption(signals) => return Err(failure),
                () = limit.wait() => return Err(waiter.give_up()),
            };
            tokio::select! {
                () = tokio::time::sleep(linger) => Ok(0),
                failure = interruption(signals) => Err(failure),
            }
        })
    }

    /// The pod's locks, if the one in its label is the one that was named.
    fn locks_of(&self, pod: &Pod) -> Result<Vec<PodLock>, Failure> {
        let (name, namespace) = (pod.name_any(), pod.namespace().unwrap_or_default());
        let would_wait_for_ever = |has: &str, way_out: &str| {
            Failure::new(exit::USAGE, format!("the pod {name} {has}, so it would wait for ever; {way_out}"))
        };
        let locks = pod::locks(&pod.metadata)
            .map_err(|error| would_wait_for_ever("does not name its locks correctly", &error.to_string()))?;
        let add_label = format!("put the label `{LABEL}: {}` in its template", self.lock.name);
        let Some(PodLock { name: labelled, .. }) = locks.iter().find(|lock| lock.named_by == NamedBy::Label) else {
            return Err(would_wait_for_ever("has no lock label", &add_label));
        };
        let is_just_the_label = self.lock.to_string() == labelled.name;
        if is_just_the_label || self.lock.resolve(&namespace) == labelled.resolve(&namespace) {
            return Ok(locks);
        }
        let way_out = if self.lock.name == labelled.name { "pass that name to `distlock wait`" } else { &add_label };
        Err(would_wait_for_ever(&format!("is labelled for the lock {:?}", labelled.to_string()), way_out))
    }

    /// Returns how long the container must go on after that.
    fn pass_on(&self, token: FencingToken, pod: &Pod) -> Result<Duration, Failure> {
        if let Some(path) = &self.token_file {
            write_token(path, token).map_err(|error| {
                let way_out = "mount a writable volume there, such as an emptyDir";
                Failure::new(exit::FAILURE, format!("cannot write the token to {}: {error}; {way_out}", path.display()))
            })?;
        }
        say(format!("this pod holds {:?}, with the fencing token {token}", self.lock.to_string()));
        Ok(if reads_token(pod) { KUBELET_LAG } else { Duration::ZERO })
    }
}

impl Waiter<'_> {
    /// Returns how long the container must go on after that.
    async fn wait(&mut self, cluster: &Cluster) -> Result<Duration, Failure> {
        let client = cluster.connect().await.map_err(|failure| not_in_pod(&failure.message))?;
        let (namespace, name, uid) = self.identify(&client).await?;
        if cluster.namespace.as_ref().is_some_and(|named| *named != namespace) {
            let way_out = format!(
                "remove --namespace; for a lock in another namespace, use the annotation {}",
                annotation::NAMESPACE
            );
            return Err(Failure::new(exit::USAGE, format!("this pod is in the namespace {namespace}; {way_out}")));
        }
        let pods: Api<Pod> = Api::namespaced(client.clone(), &namespace);
        let mut pod = self.persist(async || transport::call(pods.get(&name)).await).await?;
        if has_released_lock(&pod, &uid)? {
            return Ok(self.run_on_without_lock());
        }
        let locks = self.arguments.locks_of(&pod)?.into_iter();
        let mut locks: Vec<_> = locks.map(|lock| AwaitedLock::new(lock, &namespace, &uid)).collect();
        let watches = locks.iter().enumerate().map(|(index, lock)| lock.watch(&client).map(move |it| (index, it)));
        let mut readings = stream::select_all(watches);

        let mut pause = FIRST_POD_READ;
        let mut read_at = Moment::now();
        let mut is_cut_off = false;
        loop {
            if let Some(token) = granted_token(&locks, &pod) {
                return self.arguments.pass_on(token, &pod);
            }
            let awaited = locks.iter().find(|lock| lock.token().is_none());
            if let Some(lock) = awaited.or(locks.last()).filter(|_| !is_cut_off) {
                self.explain(lock);
            }

            let holds_all = awaited.is_none();
            let next_read = read_at + if holds_all { pause } else { QUEUED_POD_READ };
            let times_to_tell = [PROMPT, OPERATOR_PATIENCE].map(|delay| self.started + delay);
            let next_to_tell = times_to_tell.into_iter().find(|time| !time.has_passed());
            tokio::select! {
                Some((index, reading)) = readings.next() => {
                    is_cut_off = reading.is_err();
                    match reading {
                        Ok(reading) => locks[index].note(reading),
                        Err(error) if locks[index].has_been_read() => self.note(Failure::from(error), PROMPT),
                        Err(ApiError::NotFound(_)) => return Err(crate::client::Error::NotInstalled.into()),
                        Err(error) => self.note_or_fail(error)?,
                    }
                },
                () = next_read.wait() => {
                    pod = transport::call(pods.get(&name)).await.unwrap_or(pod);
                    if has_released_lock(&pod, &uid)? {
                        return Ok(self.run_on_without_lock());
                    }
                    self.arguments.locks_of(&pod)?;
                    read_at = Moment::now();
                    pause = if holds_all { (2 * pause).min(SLOWEST_POD_READ) } else { FIRST_POD_READ };
                },
                () = next_to_tell.unwrap_or(next_read).wait(), if next_to_tell.is_some() => {}
            }
        }
    }

    fn run_on_without_lock(&self) -> Duration {
        say(format!(
            "this pod has already held and released {:?}, and keeps running without it",
            self.arguments.lock.to_string()
        ));
        Duration::ZERO
    }

    fn give_up(&self) -> Failure {
        let Failure { code, message } = &self.hindrance;
        let mut message = format!("gave up waiting for {:?}: {message}", self.awaited.to_string());
        if *code == exit::BUSY {
            message += &format!("; see `distlock status {}`", lock_word(&self.awaited));
        }
        Failure::new(*code, message)
    }

    /// The pod's namespace, name and UID, as its token states them. A host name may be anything.
    async fn identify(&mut self, client: &Client) -> Result<(String, String, String), Failure> {
        let user = self.persist(async || identity::review(client).await).await?;
        let extra = |key: &str| user.extra.as_ref()?.get(&format!("authentication.kubernetes.io/{key}"))?.first();
        let name = user.username.as_deref().unwrap_or_default();
        let namespace = name.strip_prefix("system:serviceaccount:").and_then(|it| it.split(':').next());
        match (namespace, extra("pod-name"), extra("pod-uid")) {
            (Some(namespace), Some(pod), Some(uid)) => Ok((namespace.into(), pod.clone(), uid.clone())),
            _ => Err(not_in_pod(&format!("the credentials of {name:?} are not a pod's"))),
        }
    }

    fn explain(&mut self, lock: &AwaitedLock) {
        let Some(hindrance) = lock.hindrance() else { return };
        let was_busy = self.hindrance.code == exit::BUSY && self.awaited == lock.lock.name;
        self.awaited = lock.lock.name.clone();
        match hindrance {
            Hindrance::Known(failure, quiet_for) => self.note(failure, quiet_for),
            // Between two holders the lock looks free, and that is no fault of the operator's.
            Hindrance::Unknown if was_busy => {}
            Hindrance::Unknown => {
                let message = format!("{}; `kubectl describe pod` may say more", Obstacle::Operator);
                self.note(Failure::new(exit::UNAVAILABLE, message), OPERATOR_PATIENCE);
            }
        }
    }

    async fn persist<T>(&mut self, call: impl AsyncFn() -> Result<T, ApiError>) -> Result<T, Failure> {
        loop {
            match call().await {
                Ok(reply) => {
                    self.refusals = Refusals::default();
                    return Ok(reply);
                }
                Err(error) => self.note_or_fail(error)?,
            }
            tokio::time::sleep(RETRY_INTERVAL).await;
        }
    }

    fn note_or_fail(&mut self, error: ApiError) -> Result<(), Failure> {
        let has_lasted = self.refusals.note(matches!(error, ApiError::Forbidden(_)), Instant::now());
        let hindrance = match error {
            ApiError::Unavailable(cause) => Failure::new(exit::UNAVAILABLE, Obstacle::ApiServer(cause)),
            ApiError::Forbidden(_) if !has_lasted => error.into(),
            _ => return Err(error.into()),
        };
        self.note(hindrance, PROMPT);
        Ok(())
    }

    /// What may be only a slow start, as among many pods, is not told until the wait has lasted for `quiet_for`.
    fn note(&mut self, hindrance: Failure, quiet_for: Duration) {
        let line = format!("waiting for {:?}: {}", self.awaited.to_string(), hindrance.message);
        if (self.started + quiet_for).has_passed() && self.told != line {
            say(&line);
            self.told = line;
        }
        self.hindrance = hindrance;
    }
}

/// Whether the pod has held and released its lock already. Fails if another pod has taken its name.
fn has_released_lock(pod: &Pod, uid: &String) -> Result<bool, Failure> {
    if pod.uid().as_ref() != Some(uid) {
        let name = pod.name_any();
        let message = format!("the pod {name} has been replaced by a new pod of that name; see the new pod's log");
        return Err(Failure::new(exit::USAGE, message));
    }
    Ok(pod.annotations().get(annotation::RELEASED) == Some(uid))
}

/// The token of the lock in the label, once every lock is held and the operator has written that on the pod.
fn granted_token(locks: &[AwaitedLock], pod: &Pod) -> Option<FencingToken> {
    let token = locks.iter().find(|lock| lock.lock.named_by == NamedBy::Label)?.token()?;
    let is_on_pod = pod.annotations().get(annotation::FENCING_TOKEN) == Some(&token.to_string());
    (is_on_pod && locks.iter().all(|lock| lock.token().is_some())).then_some(token)
}

/// The other containers may run as other users.
fn write_token(path: &Path, token: FencingToken) -> std::io::Result<()> {
    fs::write(path, token.to_string())?;
    // A path such as /dev/stdout is no file of ours to change.
    if path.is_file() { fs::set_permissions(path, Permissions::from_mode(0o644)) } else { Ok(()) }
}

/// Through the downward API, whether in a variable, a volume or a projection.
fn reads_token(pod: &Pod) -> bool {
    serde_json::json!(pod.spec).to_string().contains(annotation::FENCING_TOKEN)
}

fn not_in_pod(cause: &str) -> Failure {
    let way_out = "`distlock wait` is for an init container whose pod mounts its service account's token; \
                   anywhere else, use `distlock run`";
    Failure::new(exit::USAGE, format!("{cause}. {way_out}"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_pod_whose_spec_names_the_token_reads_it() {
        let field = json!({"fieldPath": "metadata.annotations['distlock.dev/fencing-token']"});
        let specs = [
            json!({"containers": [{"name": "a", "env": [{"name": "TOKEN", "valueFrom": {"fieldRef": field}}]}]}),
            json!({"volumes": [{"name": "a", "downwardAPI": {"items": [{"path": "token", "fieldRef": field}]}}]}),
            json!({"containers": [{"name": "a"}]}),
        ];
        let pod = |spec| json!({"metadata": {"annotations": {annotation::FENCING_TOKEN: "7"}}, "spec": spec});
        assert_eq!(specs.map(|spec| reads_token(&serde_json::from_value(pod(spec)).unwrap())), [true, true, false]);
    }
}
