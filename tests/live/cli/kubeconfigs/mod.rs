//! distlock finds the cluster and logs in as kubectl does. Each case is given to both.
//!
//! The users here have no rights, so the API server's refusal names the user and the namespace that it saw.

mod bed;
mod case;
mod files;
mod logins;
mod plugins;
mod pods;
mod servers;
mod stand_ins;

use std::thread;

use self::{bed::Bed, case::Case};
use crate::harness::{CLUSTER, Site, eventually};

#[apply(live)]
fn distlock_and_kubectl_agree() {
    let bed = Bed::new();
    let tables =
        [files::cases, logins::cases, plugins::cases, servers::cases, servers::tls_cases, servers::proxy_cases];
    check(tables.iter().flat_map(|table| table(&bed)).collect());
}

#[apply(live)]
fn distlock_and_kubectl_agree_in_a_pod_as_root() {
    check(pods::cases(&Bed::new()));
}

#[apply(live)]
fn without_a_server_nothing_is_tried_and_the_missing_file_is_named() {
    let site = Site::without_operator(&CLUSTER);
    let mut status = site.spawn(site.distlock("status", &[]).env("KUBECONFIG", "mislaid"));
    status.assert_exits(69);
    assert!(status.stderr().contains("there is no file mislaid"), "{}", status.stderr());
}

#[apply(live)]
fn a_failure_of_tls_is_named_by_run_and_by_the_operator() {
    let site = Site::without_operator(&CLUSTER);
    let administrators = std::fs::read_to_string(CLUSTER.kubeconfig()).unwrap();
    let kubeconfig = site.folder.path().join("wrong-authority");
    std::fs::write(&kubeconfig, administrators.replace("api-ca.crt", "etcd-ca.crt")).unwrap();
    let words = "TLS with the API server failed: its certificate is signed by an unknown authority";

    let run = site.expect(&format!("run a --kubeconfig={} -- true", kubeconfig.display()), 69, words);
    site.start_operator(|command| _ = command.env("KUBECONFIG", &kubeconfig));
    eventually("the operator names the failure", || site.operator().log().contains(words));
    for said in [run.stderr(), site.operator().log()] {
        assert!(!said.contains("not answering"), "{said}");
    }
}

/// Reports every case that fails, not only the first.
fn check(cases: Vec<Case>) {
    let faults: Vec<_> = thread::scope(|scope| {
        let shares = cases.chunks(cases.len().div_ceil(3));
        let workers: Vec<_> =
            shares.map(|share| scope.spawn(|| share.iter().filter_map(Case::fault).collect::<Vec<_>>())).collect();
        workers.into_iter().flat_map(|worker| worker.join().unwrap()).collect()
    });
    println!("{} cases", cases.len());
    assert!(faults.is_empty(), "{} cases fail:\n\n{}", faults.len(), faults.join("\n\n"));
}
