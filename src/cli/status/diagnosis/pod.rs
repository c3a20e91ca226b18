//! What can be wrong with a pod that holds a lock.

use k8s_openapi::api::core::v1::{ContainerStatus, Pod};
use kube::ResourceExt;

use super::{Case, Finding, Reason};
use crate::{
    api::{
        Holder,
        pod::{START_PATIENCE, annotation, rollout, trouble},
    },
    cli::hints::Hints,
};

/// A container that has failed again within this time still counts as crashing, though it may run at the moment.
const RECENT_CRASH_MILLISECONDS: i64 = 60_000;
const DEFAULT_CONTAINER: &str = "kubectl.kubernetes.io/default-container";
/// Meshes and secret stores put their containers first without saying which is the main one, but name them so.
const SIDECAR_WORDS: [&str; 4] = ["proxy", "sidecar", "agent", "envoy"];

impl Case<'_> {
    pub(super) fn of_pod(&self, holder: &Holder) -> Option<Finding> {
        let pod = self.evidence.pod_of(holder).filter(|_| holder.is_active())?;
        let hints = self.hints.in_namespace(self.subject.namespace_of(holder));
        let finding = self
            .never_started(holder, pod, &hints)
            .or_else(|| self.crash_loop(pod, &hints))
            .or_else(|| self.sidecar(pod))
            .or_else(|| self.blocked_rollout(pod, &hints))?;
        Some(finding.then("pass the lock on", hints.kubectl(&format!("delete pod {}", pod.name_any()))))
    }

    fn never_started(&self, holder: &Holder, pod: &Pod, hints: &Hints) -> Option<Finding> {
        let name = pod.name_any();
        let status = pod.status.as_ref().filter(|status| status.phase.as_deref() == Some("Pending"))?;
        // An init container may be the very work that the lock is for.
        let is_at_work = all_containers(pod).any(is_running);
        let is_late = !is_at_work && self.evidence.now.duration_since(holder.acquired_at.0) > START_PATIENCE;
        let cause = trouble(status).or(is_late.then(|| "it is still Pending".into()))?;
        let message = format!("the pod {name} holds the lock but has not started: {cause}");
        Some(
            Finding::new(Reason::NeverStarted, message).then("see why", hints.kubectl(&format!("describe pod {name}"))),
        )
    }

    fn crash_loop(&self, pod: &Pod, hints: &Hints) -> Option<Finding> {
        let ContainerStatus { name, restart_count, .. } = all_containers(pod).find(|it| self.is_crashing(it))?;
        let pod = pod.name_any();
        let message =
            format!("the pod {pod} holds the lock, and its container {name} keeps failing: {restart_count} restarts");
        let logs = hints.kubectl(&format!("logs {pod} --container {name} --previous"));
        Some(Finding::new(Reason::CrashLooping, message).then("see why", logs))
    }

    fn is_crashing(&self, container: &ContainerStatus) -> bool {
        let waiting = container.state.as_ref().and_then(|state| state.waiting.as_ref()?.reason.as_deref());
        let states = container.state.iter().chain(&container.last_state);
        let last_end = states.filter_map(|state| state.terminated.as_ref()).next();
        let failed_at = last_end.filter(|end| end.exit_code != 0).and_then(|end| end.finished_at.as_ref());
        let has_just_failed =
            failed_at.is_some_and(|at| self.evidence.milliseconds_since(at.0) < RECENT_CRASH_MILLISECONDS);
        waiting == Some("CrashLoopBackOff") || container.restart_count >= 2 && has_just_failed
    }

    fn sidecar(&self, pod: &Pod) -> Option<Finding> {
        let spec = pod.spec.as_ref()?;
        let containers = pod.status.as_ref()?.container_statuses.as_deref()?;
        let running: Vec<_> = containers.iter().filter(|it| is_running(it)).map(|it| it.name.as_str()).collect();
        let ended: Vec<_> =
            containers.iter().filter(|it| self.has_ended_for_good(it, pod)).map(|it| &it.name).collect();
        let main = pod.annotations().get(DEFAULT_CONTAINER).or(spec.containers.first().map(|first| &first.name))?;
        let are_all_sidecars = running.iter().all(|name| SIDECAR_WORDS.iter().any(|word| name.contains(word)));
        let work = ended.into_iter().find(|name| *name == main || are_all_sidecars)?;
        if running.is_empty() || pod.annotations().contains_key(annotation::UNTIL) {
            return None;
        }
        let message = format!(
            "the container {work} of the pod {} has ended, but the pod keeps the lock while {} is still running. If \
             that is a sidecar, give the pod's template the annotation {}: Container/{work}",
            pod.name_any(),
            running.join(" and "),
            annotation::UNTIL,
        );
        Some(Finding::new(Reason::SidecarRunning, message))
    }

    fn has_ended_for_good(&self, container: &ContainerStatus, pod: &Pod) -> bool {
        let Some(end) = container.state.as_ref().and_then(|state| state.terminated.as_ref()) else { return false };
        let is_final = match pod.spec.as_ref().and_then(|spec| spec.restart_policy.as_deref()) {
            Some("Never") => true,
            Some("OnFailure") => end.exit_code == 0,
            _ => false,
        };
        is_final && end.finished_at.as_ref().is_none_or(|at| self.evidence.is_well_past(at.0))
    }

    fn blocked_rollout(&self, pod: &Pod, hints: &Hints) -> Option<Finding> {
        let (deployment, revision) = rollout(&pod.metadata)?;
        if pod.metadata.deletion_timestamp.is_some() || pod.annotations().contains_key(annotation::UNTIL) {
            return None;
        }
        let claims = self.evidence.waiters_on(&self.subject.name);
        let waiters = claims.filter_map(|claim| self.evidence.pods.get(&claim.spec.pod.as_ref()?.uid));
        let mut waiters =
            waiters.filter(|waiter| waiter.namespace() == pod.namespace() && self.evidence.is_old(*waiter));
        let is_of_another_revision =
            |waiter: &&Pod| rollout(&waiter.metadata).is_some_and(|other| other.0 == deployment && other.1 != revision);
        let waiter = waiters.find(is_of_another_revision)?.name_any();
        let message = format!(
            "the rollout of the Deployment {deployment} is blocked: the pod {} holds the lock, and is stopped only when \
             {waiter}, which waits for the lock, is ready",
            pod.name_any(),
        );
        let patch = r#"{"spec":{"strategy":{"type":"Recreate","rollingUpdate":null}}}"#;
        let recreate = hints.kubectl(&format!("patch deployment {deployment} --type=merge -p '{patch}'"));
        Some(Finding::new(Reason::RolloutBlocked, message).then("stop the old pod first, now and in future", recreate))
    }
}

fn all_containers(pod: &Pod) -> impl Iterator<Item = &ContainerStatus> {
    pod.status
        .iter()
        .flat_map(|status| status.init_container_statuses.iter().chain(&status.container_statuses).flatten())
}

fn is_running(container: &ContainerStatus) -> bool {
    container.state.as_ref().is_some_and(|state| state.running.is_some())
}
