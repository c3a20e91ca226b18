//! What a pod's spec and status prove.

use std::str::FromStr;

use k8s_openapi::api::core::v1::{self as core, ContainerStatus, PodSpec, PodStatus};
use kube::ResourceExt;

use super::names::{ObjectName, Served};
use crate::{
    api::{
        LockName, Mode, duration,
        pod::{ACTIVE, CANDIDATE, GATE, NamedBy, PodLock, annotation, locks, rollout, termination_marker, trouble},
    },
    arbiter::Reference,
    pods::{Candidate, OnTimeout, Pod, Progress},
    transport,
};

const DEFAULT_GRACE_SECONDS: i64 = 30;

#[derive(Default, PartialEq)]
enum Until {
    #[default]
    PodEnds,
    Ready,
    ContainerEnds(String),
}

/// The pod as the lock of this name sees it, when that lock hands out the label for the active pod.
pub fn candidate(object: &core::Pod, lock: &str) -> Candidate {
    let has_label = |label| object.labels().get(label).is_some_and(|name| name == lock);
    let namespace = object.namespace().unwrap_or_default();
    Candidate {
        pod: Reference { namespace, name: object.name_any(), uid: object.uid().unwrap_or_default() },
        version: transport::version(object),
        is_candidate: has_label(CANDIDATE),
        is_active: has_label(ACTIVE),
        decided_at: own_annotation(object, annotation::DECIDED_AT),
    }
}

/// The pod as each lock that it names sees it.
pub fn for_each_lock(object: &core::Pod, served: &Served) -> Vec<(ObjectName, Pod)> {
    let mut pod = pod(object);
    let namespace = pod.namespace.clone();
    let check = |lock: &PodLock| served.check(&lock.name.resolve(&namespace));
    let named = locks(&object.metadata)
        .map_err(|error| format!("this pod's label or annotations do not name its locks correctly: {error}"));
    match named.and_then(|locks| locks.iter().try_for_each(check).map(|()| locks)) {
        Ok(locks) => pod.locks = locks,
        Err(fault) => {
            let worker = ObjectName::for_the_invalid(&namespace);
            let name = LockName { namespace: None, name: worker.name.clone(), id: None };
            let locks = vec![PodLock { name, named_by: NamedBy::Label }];
            return vec![(worker, Pod { locks, place: Some(0), fault: Some(fault), ..pod })];
        }
    }
    let for_lock = |(place, lock): (usize, &PodLock)| {
        let mode = match lock.named_by {
            NamedBy::Label => pod.mode,
            NamedBy::Also => Mode::Exclusive,
            NamedBy::AlsoShared => Mode::Shared,
        };
        (ObjectName::of(&lock.name.resolve(&namespace)), Pod { place: Some(place), mode, ..pod.clone() })
    };
    pod.locks.iter().enumerate().map(for_lock).collect()
}

/// The pod as this lock sees it, even if the pod names it no longer.
pub fn for_lock(object: &core::Pod, lock: &ObjectName, served: &Served) -> Pod {
    let named = for_each_lock(object, served).into_iter().find(|(name, _)| name == lock);
    named.map_or_else(|| pod(object), |(_, pod)| pod)
}

/// All but the locks that it names.
fn pod(object: &core::Pod) -> Pod {
    let (spec, status) = (object.spec.clone().unwrap_or_default(), object.status.clone().unwrap_or_default());
    let (uid, is_deleting) = (object.uid().unwrap_or_default(), object.metadata.deletion_timestamp.is_some());
    let is_gated = spec.scheduling_gates.iter().flatten().any(|gate| gate.name == GATE);
    let grace = spec.termination_grace_period_seconds.unwrap_or(DEFAULT_GRACE_SECONDS);
    let grace = grace.max(object.metadata.deletion_grace_period_seconds.unwrap_or(0));

    let mut fault = None;
    let mode = setting(object, annotation::MODE, "Exclusive or Shared", &mut fault, |text| match text {
        "exclusive" => Some(Mode::Exclusive),
        "shared" => Some(Mode::Shared),
        _ => None,
    });
    let priority = setting(object, annotation::PRIORITY, "a whole number", &mut fault, |text| text.parse().ok());
    let is_container = |name: &&str| spec.containers.iter().any(|container| container.name == *name);
    let until = setting(
        object,
        annotation::UNTIL,
        "Ready, or Container/NAME with the name of a container",
        &mut fault,
        |text| match text {
            "ready" => Some(Until::Ready),
            _ => text.strip_prefix("container/").filter(is_container).map(|name| Until::ContainerEnds(name.into())),
        },
    );
    let runs_for_ever = !matches!(spec.restart_policy.as_deref(), Some("Never" | "OnFailure"));
    let on_timeout = setting(object, annotation::ON_TIMEOUT, "Fail or Skip", &mut fault, |text| match text {
        "fail" => Some(OnTimeout::Fail),
        "skip" => Some(OnTimeout::Skip),
        _ => None,
    });
    let timeout = match object.annotations().get(annotation::TIMEOUT).map(|text| duration::parse(text)).transpose() {
        Ok(timeout) => timeout,
        Err(why) => {
            fault = Some(format!("the annotation {} is not a duration: {why}", annotation::TIMEOUT));
            None
        }
    };
    let controller = object.owner_references().iter().find(|owner| owner.controller == Some(true));
    let job = controller.filter(|owner| owner.kind == "Job" && owner.api_version == "batch/v1");
    let namespace = object.namespace().unwrap_or_default();
    let is_own_grant = object.annotations().get(annotation::GRANTED_TO) == Some(&uid);
    let tokens = object.annotations().get(annotation::FENCING_TOKENS).filter(|_| is_own_grant);
    Pod {
        job: job.map(|job| Reference { namespace: namespace.clone(), name: job.name.clone(), uid: job.uid.clone() }),
        namespace,
        name: object.name_any(),
        version: transport::version(object),
        created: object.creation_timestamp().map(|time| time.0),
        locks: Vec::new(),
        place: None,
        tokens: tokens.and_then(|tokens| serde_json::from_str(tokens).ok()).unwrap_or_default(),
        has_other_gate: spec.scheduling_gates.iter().flatten().any(|gate| gate.name != GATE),
        is_deleting,
        is_gated,
        grace_seconds: grace.try_into().unwrap_or(i32::MAX),
        progress: progress(&spec, &status, is_gated, is_deleting),
        mode,
        priority,
        is_ready_to_release: match &until {
            Until::PodEnds => false,
            Until::Ready => is_condition_true(&status, "Ready"),
            Until::ContainerEnds(name) => has_ended_for_good(name, &spec, &status),
        },
        holds_until_ready: until == Until::Ready,
        timeout,
        on_timeout,
        waiting_since: own_annotation(object, annotation::WAITING_SINCE),
        runs_for_ever,
        failures: containers(&status).map(failures).max().unwrap_or(0),
        has_controller: controller.is_some(),
        is_marked_released: object.annotations().get(annotation::RELEASED) == Some(&uid),
        fault,
        trouble: trouble(&status),
        is_idle: status.phase.as_deref() == Some("Pending")
            && !status.init_container_statuses.iter().flatten().any(is_running),
        rollout: rollout(&object.metadata),
        node: spec.node_name,
        uid,
    }
}

/// Whether the kubelet shows the end of the very container in which this claim's command ran.
pub fn has_outlived(object: &core::Pod, claim: &str) -> bool {
    let (Some(spec), Some(status)) = (&object.spec, &object.status) else { return false };
    // Only in a PID namespace of its own does a container's end prove that of all its processes.
    let is_sealed = spec.host_pid != Some(true) && spec.share_process_namespace != Some(true);
    let states = containers(status).flat_map(|container| container.state.iter().chain(&container.last_state));
    let mut messages = states.filter_map(|state| state.terminated.as_ref()?.message.as_ref());
    is_sealed && messages.any(|message| message.contains(&termination_marker(claim)))
}

/// The value of an annotation that the operator wrote behind the pod's UID, so that it counts for nothing on a copy.
fn own_annotation<T: FromStr>(object: &core::Pod, name: &str) -> Option<T> {
    let (uid, value) = object.annotations().get(name)?.split_once(' ')?;
    value.parse().ok().filter(|_| Some(uid) == object.metadata.uid.as_deref())
}

fn setting<T: Default>(
    object: &core::Pod,
    name: &str,
    expected: &str,
    fault: &mut Option<String>,
    parse: impl Fn(&str) -> Option<T>,
) -> T {
    let Some(text) = object.annotations().get(name) else { return T::default() };
    parse(&text.trim().to_lowercase()).unwrap_or_else(|| {
        *fault = Some(format!("the annotation {name} must be {expected}; the pod gets no lock until it is"));
        T::default()
    })
}

fn progress(spec: &PodSpec, status: &PodStatus, is_gated: bool, is_deleting: bool) -> Progress {
    let is_over = matches!(status.phase.as_deref(), Some("Succeeded" | "Failed"));
    let is_initialized =
        spec.init_containers.iter().flatten().next().is_none() || is_condition_true(status, "Initialized");
    // A pod that is being deleted can no longer be given a node, nor can one that has ended behind its gate.
    let never_runs = is_deleting && spec.node_name.is_none() || is_over && is_gated;
    if never_runs || has_stopped(spec, status, is_over) {
        Progress::Stopped
    } else if is_over {
        Progress::WrittenOff
    } else if is_initialized && !is_gated {
        Progress::AtWork
    } else {
        Progress::HeldBack
    }
}

/// Whether the kubelet shows that no container runs or will restart. Containers say so a second before the phase does.
fn has_stopped(spec: &PodSpec, status: &PodStatus, is_over: bool) -> bool {
    let [inits, mains] = [&status.init_container_statuses, &status.container_statuses].map(|it| it.iter().flatten());
    if inits.clone().chain(mains.clone()).any(is_running) {
        return false;
    }
    let codes: Vec<_> = mains.clone().filter_map(exit_code).collect();
    let have_ended = codes.len() == spec.containers.len();

    // The garbage collector fails the pods of a lost node, and leaves their containers as they were last seen.
    let is_collected =
        condition(status, "DisruptionTarget").is_some_and(|it| it.reason.as_deref() == Some("DeletionByPodGC"));
    let never_began = || {
        let is_initialized = is_condition_true(status, "Initialized");
        !is_initialized && inits.clone().any(|it| exit_code(it).is_some())
    };
    if is_over && !is_collected && (have_ended || never_began()) {
        return true;
    }

    // A container's own policy may restart it whatever the pod's says. A sidecar's does so only while the others run.
    let has_own_policy = has_container_restart_policy(spec);
    let has_sidecar = spec.init_containers.iter().flatten().any(|container| container.restart_policy.is_some());
    let sidecars_have_ended = !has_sidecar || inits.clone().all(|it| exit_code(it).is_some());
    let will_restart = codes.iter().any(|code| restarts_after(*code, spec));
    let is_restarting = is_condition_true(status, "AllContainersRestarting");
    have_ended && sidecars_have_ended && !will_restart && !has_own_policy && !is_restarting
}

/// Whether the kubelet shows that this container has ended, and nothing in the spec could start it again.
fn has_ended_for_good(name: &str, spec: &PodSpec, status: &PodStatus) -> bool {
    // A container with a policy of its own may have a rule that restarts all of them.
    let has_own_policy = has_container_restart_policy(spec);
    let code = status.container_statuses.iter().flatten().find(|it| it.name == name).and_then(exit_code);
    code.is_some_and(|code| !restarts_after(code, spec)) && !has_own_policy
}

fn has_container_restart_policy(spec: &PodSpec) -> bool {
    spec.containers.iter().any(|container| container.restart_policy.is_some())
}

fn restarts_after(exit_code: i32, spec: &PodSpec) -> bool {
    match spec.restart_policy.as_deref() {
        Some("Never") => false,
        Some("OnFailure") => exit_code != 0,
        _ => true,
    }
}

/// The kubelet counts a failure only when it starts the container again.
fn failures(container: &ContainerStatus) -> i32 {
    let has_failed_before = container.last_state.as_ref().is_some_and(|state| state.terminated.is_some());
    let is_down = has_failed_before && !is_running(container) && exit_code(container) != Some(0);
    container.restart_count.saturating_add(is_down.into())
}

fn containers(status: &PodStatus) -> impl Iterator<Item = &ContainerStatus> {
    status.init_container_statuses.iter().chain(&status.container_statuses).flatten()
}

fn exit_code(container: &ContainerStatus) -> Option<i32> {
    Some(container.state.as_ref()?.terminated.as_ref()?.exit_code)
}

fn is_running(container: &ContainerStatus) -> bool {
    container.state.as_ref().is_some_and(|state| state.running.is_some())
}

fn is_condition_true(status: &PodStatus, kind: &str) -> bool {
    condition(status, kind).is_some_and(|condition| condition.status == "True")
}

fn condition<'a>(status: &'a PodStatus, kind: &str) -> Option<&'a core::PodCondition> {
    status.conditions.iter().flatten().find(|condition| condition.type_ == kind)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::{Progress::*, *};

    fn state(word: &str) -> Value {
        let state = match word.parse::<i32>() {
            Ok(code) => json!({"terminated": {"exitCode": code}}),
            Err(_) => json!({word: {}}),
        };
        json!({"name": "c", "state": state})
    }

    #[test]
    fn a_command_has_stopped_only_if_the_message_of_a_sealed_container_names_its_claim() {
        let outlived = |spec: Value, field: &str, claim| {
            let state = json!({"terminated": {"exitCode": 137, "message": format!("{}\nits own words", termination_marker("a-1"))}});
            let object = json!({"spec": spec, "status": {"containerStatuses": [{"name": "c", field: state}]}});
            has_outlived(&serde_json::from_value(object).unwrap(), claim)
        };
        assert!(outlived(json!({}), "state", "a-1") && outlived(json!({}), "lastState", "a-1"));
        assert!(!outlived(json!({}), "lastState", "a-2") && !outlived(json!({}), "state", "a"));
        assert!(!outlived(json!({"hostPID": true}), "state", "a-1"));
        assert!(!outlived(json!({"shareProcessNamespace": true}), "state", "a-1"));
    }

    #[test]
    fn only_the_kubelets_word_on_every_container_proves_a_stop() {
        let (none, plain, sidecar) =
            (json!([]), json!([{"name": "i"}]), json!([{"name": "i", "restartPolicy": "Always"}]));
        for (policy, phase, inits, init, mains, is_collected, expected) in [
            ("Never", "Running", &none, None, ["0", "1"], false, Stopped),
            ("Never", "Running", &none, None, ["0", "running"], false, AtWork),
            ("OnFailure", "Running", &none, None, ["0", "0"], false, Stopped),
            ("OnFailure", "Running", &none, None, ["0", "1"], false, AtWork),
            ("Always", "Running", &none, None, ["0", "0"], false, AtWork),
            ("Always", "Failed", &none, None, ["0", "137"], false, Stopped),
            ("Always", "Failed", &none, None, ["0", "137"], true, WrittenOff),
            ("Never", "Failed", &none, None, ["0", "running"], false, WrittenOff),
            ("Never", "Failed", &none, None, ["waiting", "waiting"], false, WrittenOff),
            ("Never", "Running", &sidecar, Some("running"), ["0", "0"], false, AtWork),
            ("Never", "Running", &sidecar, Some("143"), ["0", "0"], false, Stopped),
            ("Never", "Pending", &plain, Some("running"), ["waiting", "waiting"], false, HeldBack),
            ("Never", "Failed", &plain, Some("1"), ["waiting", "waiting"], false, Stopped),
            ("Never", "Failed", &plain, Some("0"), ["waiting", "waiting"], true, WrittenOff),
        ] {
            let initialized = if inits == &plain { "False" } else { "True" };
            let mut conditions = vec![json!({"type": "Initialized", "status": initialized})];
            conditions.extend(is_collected.then(|| json!({"type": "DisruptionTarget", "reason": "DeletionByPodGC"})));
            let object = json!({
                "spec": {"nodeName": "n", "restartPolicy": policy, "initContainers": inits, "containers": [{"name": "a"}, {"name": "b"}]},
                "status": {"phase": phase, "conditions": conditions, "containerStatuses": mains.map(state), "initContainerStatuses": Vec::from_iter(init.map(state))},
            });
            assert_eq!(pod(&serde_json::from_value(object.clone()).unwrap()).progress, expected, "{object}");
        }
    }
}
