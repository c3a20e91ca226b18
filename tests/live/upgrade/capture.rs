//! Has a released binary set up the scenes, stops its operator as an upgrade would, and saves what it leaves.

use std::{cmp::Reverse, fs, path::Path, process::Command};

use k8s_openapi::jiff::Timestamp;
use nix::sys::signal::Signal;
use serde_json::{Value, json};
use xtask::process::{Server, output};

use super::{
    LEASE_SECONDS, NAMESPACE,
    fixture::{self, Expected, Fixture},
    objects::{Kind, Objects, items, token},
    scenes::{self, Contender, Past, Scene, Way},
    stores::Stores,
};
use crate::harness::{self, HOLD, Site, eventually};

/// Far ahead of any clock, and past what a floating-point number can hold.
const HIGH_TOKEN: i64 = (1 << 53) + 1;

struct Release<'a> {
    binary: &'a Path,
    site: &'a Site<'a>,
    objects: Objects,
    stores: &'a Stores,
    /// They run until the capture is saved.
    clients: Vec<harness::Contender>,
}

pub fn capture(binary: &Path, folder: &Path) {
    fs::create_dir_all(folder).unwrap();
    fs::write(folder.join(fixture::CRDS), output(Command::new(binary).arg("crds")).unwrap()).unwrap();
    let (cluster, stores) = super::start_servers(folder);
    stores.create_key_only_table(scenes::APPLICATION_TABLE);
    let site = super::site(&cluster);
    let mut release =
        Release { binary, site: &site, objects: Objects::of(&site), stores: &stores, clients: Vec::new() };
    let log = site.folder.path().join("operator.log");
    let operator = Server::spawn("operator", release.command(&["operator"]), &log).unwrap();

    let locks = scenes::locks().into_iter().map(|(lock, backend, scene)| release.set_up(lock, backend, scene));
    let locks: Vec<_> = locks.collect();

    operator.signal(Signal::SIGTERM).unwrap();
    operator.wait().unwrap();
    let captured_at = Timestamp::now();
    let records = stores.dump();
    let objects = release.objects.dump().iter().map(|object| stores.hide_addresses(object)).collect();
    Fixture { captured_at, objects, records, locks }.write(folder);
}

impl Release<'_> {
    fn set_up(&mut self, lock: String, backend: Value, scene: &Scene) -> Expected {
        let spec = json!({
            "backend": self.stores.fill_in_addresses(&backend),
            "leaseDurationSeconds": LEASE_SECONDS,
            "holderPolicy": {"maxHolders": scene.max_holders},
        });
        let past_token = self.live_through(scene.past, &lock, &spec);

        for (place, holder) in scene.holders.iter().enumerate() {
            self.contend(&lock, holder);
            self.until(&lock, |status| items(&status["holders"]).len() == place + 1);
            if matches!(holder.way, Way::GatedPod) {
                self.start_pod(&full_name(&lock, holder));
            }
        }
        for (place, waiter) in scene.waiters.iter().enumerate() {
            self.contend(&lock, waiter);
            self.until(&lock, |status| status["waiting"] == place + 1);
        }

        let mut waiters: Vec<_> = scene.waiters.iter().collect();
        waiters.sort_by_key(|waiter| Reverse(waiter.priority));
        let mut once = Vec::new();
        if let Past::Succeeded(id) = scene.past {
            once.push(id.to_owned());
        }
        for holder in scene.holders {
            if let Way::RunOnce(id) = holder.way {
                once.push(id.to_owned());
            }
        }
        let status = self.objects.status(&lock);
        Expected {
            holders: scene.holders.iter().map(|holder| full_name(&lock, holder)).collect(),
            waiters: waiters.into_iter().map(|waiter| full_name(&lock, waiter)).collect(),
            once,
            last_token: token(&status["lastFencingToken"]).unwrap_or(past_token),
            lock,
        }
    }

    /// Creates the lock and gives it its past. Returns the token that `run` was granted in it.
    fn live_through(&self, past: Past, lock: &str, spec: &Value) -> i64 {
        self.create_lock(lock, spec);
        // As an operator whose clock ran far ahead would have left it.
        self.objects.patch_status(Kind::Lock, lock, &json!({"lastFencingToken": HIGH_TOKEN.to_string()}));
        let mut run = self.command(&["run", lock, "--holder=earlier"]);
        if let Past::Succeeded(id) = past {
            run.args(["--once", id]);
        }
        let printed = output(run.args(["--", "printenv", "DISTLOCK_FENCING_TOKEN"])).unwrap();
        let granted = printed.trim().parse().unwrap();
        assert!(granted > HIGH_TOKEN);
        self.until_idle(lock);

        match past {
            Past::Succeeded(_) => {}
            Past::Recreated => {
                self.site.must(&format!("delete dlock {lock}"));
                self.create_lock(lock, spec);
            }
            Past::LeaseDeleted => self.objects.delete(Kind::Lease, &format!("distlock-{lock}")),
            Past::HoldsExpired => {
                let policy = |policy| self.objects.patch(Kind::Lock, lock, &json!({"spec": {"holderPolicy": policy}}));
                policy(json!({"holder": "standing", "maxHoldSeconds": 1}));
                self.objects.create(Kind::Claim, &json!({"metadata": {"name": lock}, "spec": {"lock": lock}}));
                self.until(lock, |status| items(&status["history"]).len() == 3);
                policy(json!({"maxHoldSeconds": null}));
                self.until_idle(lock);
            }
        }
        granted
    }

    fn create_lock(&self, lock: &str, spec: &Value) {
        self.objects.create(Kind::Lock, &json!({"metadata": {"name": lock}, "spec": spec}));
        self.until(lock, |status| status["store"].is_object());
    }

    fn contend(&mut self, lock: &str, contender: &Contender) {
        let Contender { mode, priority, .. } = contender;
        let name = full_name(lock, contender);
        let mut start = |subcommand: &str, args: &[&str]| {
            let mut command = self.command(&[subcommand, lock, "--holder", &name, &format!("--priority={priority}")]);
            command.args((*mode == "Shared").then_some("--shared")).args(args);
            self.clients.push(self.site.spawn(&mut command));
        };
        match contender.way {
            Way::Run => start("run", &["--", "sh", "-c", HOLD]),
            Way::RunOnce(id) => start("run", &["--once", id, "--", "sh", "-c", HOLD]),
            Way::Acquire => start("acquire", &["--ttl=2h"]),
            Way::HandWritten => {
                let spec = json!({"lock": lock, "mode": mode, "priority": priority});
                self.objects.create(Kind::Claim, &json!({"metadata": {"name": name}, "spec": spec}));
            }
            Way::Standing => self.objects.patch(Kind::Lock, lock, &json!({"spec": {"holderPolicy": {"holder": name}}})),
            Way::GatedPod => {
                let pod = json!({
                    "metadata": {
                        "name": name,
                        "labels": {"distlock.dev/lock": lock},
                        "annotations": {"distlock.dev/mode": mode, "distlock.dev/priority": priority.to_string()},
                    },
                    "spec": {
                        "schedulingGates": [{"name": "distlock.dev/lock"}],
                        "restartPolicy": "Never",
                        "containers": [{"name": "work", "image": "busybox"}],
                    },
                });
                self.objects.create(Kind::Pod, &pod);
            }
        }
    }

    /// Does what the scheduler and the kubelet would, as this cluster has neither.
    fn start_pod(&self, name: &str) {
        eventually("the gate is gone", || self.objects.get(Kind::Pod, name)["spec"]["schedulingGates"].is_null());
        let binding =
            json!({"apiVersion": "v1", "kind": "Binding", "metadata": {"name": name}, "target": {"name": "node"}});
        let bound = self.site.kubectl(&["create", "--filename=-", "--validate=false"], &binding.to_string());
        assert!(bound.status.success(), "{bound:?}");
        self.objects.report_pod(name, "Running", json!({"running": {}}));
    }

    fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(self.binary);
        self.site.cluster.aim(&mut command);
        command.args(["--namespace", NAMESPACE]).args(args);
        command
    }

    #[track_caller]
    fn until(&self, lock: &str, condition: impl Fn(&Value) -> bool) {
        eventually(&format!("{lock} has taken the next step"), || condition(&self.objects.status(lock)));
    }

    /// The finalizer comes off once the key has been released.
    fn until_idle(&self, lock: &str) {
        eventually(&format!("{lock} is idle"), || {
            self.objects.get(Kind::Lock, lock)["metadata"]["finalizers"].is_null()
        });
    }
}

fn full_name(lock: &str, contender: &Contender) -> String {
    format!("{lock}-{}", contender.name)
}
