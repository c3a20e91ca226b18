//! The node that all tests share, and the chart's release on it.

use std::{
    fs,
    panic::{self, UnwindSafe},
    sync::{LazyLock, PoisonError, RwLock},
    thread,
};

use k8s_openapi::api::{coordination::v1::Lease, core::v1::Pod};
use kube::{Api, Client, ResourceExt, api::ListParams};
use nix::unistd::Pid;
use xtask::{node::Node, process::output};

use crate::{
    harness::{block_on, connect, eventually, poll},
    images,
};

pub const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/charts/distlock");

/// The release's namespace, which admits only pods that meet `restricted`.
pub const HOME: &str = "distlock-system";

pub static NODE: LazyLock<Node> = LazyLock::new(|| {
    let folder = xtask::scratch("binary").unwrap();
    let (node, binary) = thread::scope(|scope| {
        let binary = scope.spawn(|| images::link_statically(folder.path()));
        (Node::start().unwrap(), binary.join().unwrap())
    });
    images::load_distlock(&node, &binary);
    node
});

static CLIENT: LazyLock<Client> = LazyLock::new(|| connect(NODE.cluster.kubeconfig()));

static RELEASE: LazyLock<RwLock<()>> = LazyLock::new(|| {
    kubectl(&format!("create namespace {HOME}"));
    kubectl(&format!("label namespace {HOME} pod-security.kubernetes.io/enforce=restricted"));
    install(CHART, &[]);
    RwLock::default()
});

pub fn together(test: impl FnOnce()) {
    let _turn = RELEASE.read().unwrap_or_else(PoisonError::into_inner);
    test();
}

/// For a test that needs all of the CPU, or disturbs the operator or the kubelet. Both are put back even if it fails.
pub fn alone(test: impl FnOnce() + UnwindSafe) {
    let _turn = RELEASE.write().unwrap_or_else(PoisonError::into_inner);
    let outcome = panic::catch_unwind(test);
    NODE.kubelet().thaw().unwrap();
    install(CHART, &[]);
    outcome.unwrap_or_else(|failure| panic::resume_unwind(failure));
}

/// Installs or upgrades the release, and waits until only its new pods are left.
pub fn install(chart: &str, values: &[&str]) {
    let mut args = vec!["upgrade", "--install", "distlock", chart, "--reset-values", "--set=log.level=debug"];
    let image = format!("--set=image.repository={}", images::REPOSITORY);
    // An unoptimised operator on a crowded node needs more than the default share.
    args.extend([&*image, "--set=resources.requests.cpu=300m"].iter().chain(values));
    helm(&args);
    kubectl("rollout status deployment/distlock --timeout=90s");
    eventually("the old pods are gone", || operators().iter().all(|pod| pod.metadata.deletion_timestamp.is_none()));
}

/// Returns once no operator's process is left.
pub fn stop_operators() {
    install(CHART, &["--set=replicas=0"]);
    eventually("the operators are gone", || operators().is_empty());
}

#[track_caller]
pub fn helm(args: &[&str]) -> String {
    succeed(NODE.cluster.helm().unwrap().args(["--namespace", HOME]).args(args))
}

#[track_caller]
pub fn kubectl(line: &str) -> String {
    succeed(NODE.cluster.kubectl().args(["--namespace", HOME]).args(line.split(' ')))
}

#[track_caller]
fn succeed(command: &mut std::process::Command) -> String {
    match output(command) {
        Ok(printed) => printed,
        Err(error) => panic!("{error:#}\n{}", operator_logs("")),
    }
}

pub fn operators() -> Vec<Pod> {
    let selector = ListParams::default().labels("app.kubernetes.io/component=operator");
    block_on(Api::namespaced(CLIENT.clone(), HOME).list(&selector)).unwrap().items
}

pub fn leader() -> Pod {
    let leases = Api::<Lease>::namespaced(CLIENT.clone(), HOME);
    let leader = poll(|| {
        let identity = block_on(leases.get_opt("operator.distlock.dev")).unwrap()?.spec?.holder_identity?;
        operators().into_iter().find(|pod| identity.starts_with(&pod.name_any()))
    });
    leader.expect("no operator leads")
}

/// The process of an operator's pod.
pub fn process(pod: &Pod) -> Pid {
    let read = |process: &Pid, file| fs::read_to_string(format!("/proc/{process}/{file}")).unwrap_or_default();
    let is_it = |process: &Pid| {
        read(process, "cmdline").starts_with("/distlock\0operator")
            && read(process, "root/etc/hostname").trim() == pod.name_any()
    };
    NODE.sandbox.processes().into_iter().find(is_it).expect("the operator does not run")
}

/// The last lines of each operator that mention `word`.
pub fn operator_logs(word: &str) -> String {
    let tail = |pod: &Pod| {
        let lines = NODE.log(HOME, &pod.name_any()).into_iter().map(|(_, line)| line);
        let lines: Vec<_> = lines.filter(|line| line.contains(word)).collect();
        format!("--- {}\n{}\n", pod.name_any(), lines[lines.len().saturating_sub(30)..].join("\n"))
    };
    operators().iter().map(tail).collect()
}
