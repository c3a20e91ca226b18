//! `distlock renew`, and the pipeline in the examples.

use std::{fs, os::unix::fs::PermissionsExt, path::Path, process::Command};

use serde_json::{Value, json};

use crate::harness::{DISTLOCK, Site};

#[apply(live)]
fn a_renewal_replaces_the_time_that_was_left() {
    let site = Site::new();
    site.lock("a", json!({"leaseDurationSeconds": 6}));
    let claim = site.expect("acquire a --ttl 6", 0, "holding").stdout();
    site.expect(&format!("renew {claim} --ttl 10m"), 0, "for 10m more");
    let first = site.status("a").holders.remove(0);
    site.until("a", |status| {
        assert!(status.holders[0].is_active() && status.fencing_token == Some(first.fencing_token), "{status:?}");
        status.holders[0].expires_at.0.duration_since(first.acquired_at.0).as_secs() > 6 + 6
    });

    site.expect(&format!("renew {claim} --ttl 3"), 0, "for 3s more");
    assert_eq!(site.until("a", |status| status.holders.is_empty()).history[0].outcome, "TtlExpired");
    site.expect(&format!("renew {claim} --ttl 10m"), 76, "no longer holds the lock");
    assert!(site.status("a").holders.is_empty());
}

#[apply(live)]
fn only_a_standing_hold_with_a_time_limit_is_renewed_and_only_by_the_operator() {
    let site = Site::new();
    site.lock("a", json!({"leaseDurationSeconds": 600}));
    site.lock("b", json!({}));
    let forced = site.expect("acquire a --ttl 10m", 0, "holding").stdout();
    site.expect(&format!("release {forced} --force -w 2"), 75, "not yet known");
    site.expect(&format!("renew {forced} --ttl 10m"), 76, "forced");
    site.claim("by-hand", json!({"lock": "a"}));
    site.expect("renew by-hand --ttl 10m", 2, "no time limit");
    site.claim("waiting", json!({"lock": "a", "ttlSeconds": 60}));
    site.expect("renew waiting --ttl 10m", 75, "not been granted");

    let claim = site.expect("acquire b --ttl 10m", 0, "holding").stdout();
    site.operator().kill().unwrap();
    site.expect(&format!("renew {claim} --ttl 10m -w 2"), 69, "operator is not answering");
    site.expect(&format!("release {claim} -w 0.1"), 0, "released");
    site.expect(&format!("renew {claim} --ttl 10m"), 76, "has been released");
}

/// Runs the workflow's steps as GitHub's runner does, each in a shell of its own. Returns the names of those that failed.
fn run_workflow(site: &Site, deploy: &str, test: &str) -> Vec<String> {
    let workflow = fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/examples/github-workflow.yml")).unwrap();
    let workflow: Value = serde_saphyr::from_str(&workflow).unwrap();
    for (name, script) in [("deploy.sh", deploy), ("test.sh", test), ("variables", "")] {
        fs::write(site.folder.path().join(name), script).unwrap();
        fs::set_permissions(site.folder.path().join(name), fs::Permissions::from_mode(0o755)).unwrap();
    }
    let (kubeconfig, variables) =
        (site.cluster.kubeconfig_for(&site.namespace, "app").unwrap(), site.folder.path().join("variables"));
    let mut failed = Vec::new();
    for step in workflow["jobs"]["test"]["steps"].as_array().unwrap() {
        let Some(script) = step["run"].as_str().filter(|_| failed.is_empty() || step["if"] == "always()") else {
            continue;
        };
        let mut shell = Command::new("/bin/bash");
        site.cluster.aim(&mut shell);
        shell.env("KUBECONFIG", &kubeconfig).env("PATH", Path::new(DISTLOCK).parent().unwrap());
        shell.env("GITHUB_ENV", &variables).env("GITHUB_RUN_ID", "7");
        shell.envs(fs::read_to_string(&variables).unwrap().lines().filter_map(|line| line.split_once('=')));
        if site.spawn(shell.current_dir(&site.folder).args(["-e", "-c", script])).exit_code() != 0 {
            failed.push(step["name"].as_str().unwrap().to_owned());
        }
    }
    failed
}

#[apply(live)]
fn the_pipeline_holds_across_its_steps_and_releases_whatever_happens() {
    let site = Site::new();
    site.contender_account();
    assert_eq!(run_workflow(&site, "", ""), ["Take the lock"]);

    site.lock("staging", json!({}));
    let is_held = "distlock run staging --no-wait -E 0 -- /bin/false";
    assert_eq!(run_workflow(&site, is_held, is_held), [""; 0]);
    assert_eq!(run_workflow(&site, is_held, "exit 1"), ["Test"]);
    let lose_it = "distlock release $CLAIM --force --assume-stopped";
    assert_eq!(run_workflow(&site, lose_it, "exit 1"), ["Renew the lock", "Release the lock"]);

    let history = site.until("staging", |status| status.holders.is_empty()).history;
    let outcomes: Vec<_> = history.iter().map(|past| (&*past.name, &*past.outcome)).collect();
    assert_eq!(outcomes, [("run 7", "Released"), ("run 7", "Released"), ("run 7", "AssumedStopped")]);
}
