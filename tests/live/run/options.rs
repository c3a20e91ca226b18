//! Flags, messages and exit codes.

use std::{fs, process::Command};

use distlock::api::DistributedLock;
use nix::sys::signal::Signal;
use serde_json::json;
use xtask::proxy::{Mode, Proxy};

use super::site;
use crate::harness::{CLUSTER, Contender, DISTLOCK, HOLD, Site, eventually};

#[track_caller]
fn assert_refused(mut run: Contender, code: i32, words: &str) {
    run.assert_exits(code);
    assert!(run.stderr().contains(words), "{}", run.stderr());
    assert_eq!(run.stdout(), "");
}

#[apply(live)]
fn the_command_has_the_output_and_the_exit_code() {
    let site = site(30);
    let mut run = site.run(&["a", "--no-wait"], "echo $DISTLOCK_NAME; exit 7");
    run.assert_exits(7);
    assert_eq!((run.stdout(), run.stderr()), ("a\n".into(), String::new()));
    site.run(&["a"], "kill -SEGV $$").assert_dies_of(Signal::SIGSEGV);
    site.run(&["a"], "exit 139").assert_exits(139);

    let direct = |words: &[&str]| site.spawn(site.distlock("run", &["a", "--no-wait", "--"]).args(words));
    assert_refused(direct(&["no-such-program"]), 127, "no-such-program");
    assert_refused(direct(&["/etc/passwd"]), 126, "Permission denied");
    let mut verbatim = direct(&["printf", "%s|", "$HOME; x", "", "-n", "é\n"]);
    verbatim.assert_exits(0);
    assert_eq!(verbatim.stdout(), "$HOME; x||-n|é\n|");
}

#[apply(live)]
fn a_busy_lock_names_its_holder() {
    let site = site(30);
    let mut holder = site.run(&["a", "--holder", "nightly \"backup\""], HOLD);
    holder.token();
    assert_eq!(site.status("a").holder.as_deref(), Some("nightly \"backup\""));
    assert_refused(site.run(&["a", "--no-wait"], "echo ran"), 75, "nightly");
    assert_refused(site.run(&["a", "-w", "0.3", "-E", "9"], "echo ran"), 9, "nightly");
    assert_refused(site.run(&["a", "--timeout=300ms", "-E", "0"], "echo ran"), 0, "is busy");

    let (mut quitter, mut waiter) = (site.contend("a"), site.run(&["a", "-w", "2m"], "echo ran"));
    eventually("both say who holds", || [&quitter, &waiter].iter().all(|it| it.stderr().contains("nightly")));
    assert!(waiter.stderr().contains("(since 20"), "{}", waiter.stderr());
    assert_refused(site.run(&["a", "--no-wait"], "echo ran"), 75, "distlock status a");
    quitter.signal(Signal::SIGTERM);
    quitter.assert_dies_of(Signal::SIGTERM);
    site.until("a", |status| status.waiting == Some(1));
    holder.finish();
    waiter.assert_exits(0);
    assert_eq!((waiter.stdout().as_str(), waiter.stderr().lines().count()), ("ran\n", 1));
}

#[apply(live)]
fn a_missing_lock_is_an_error_unless_it_may_be_created() {
    let site = Site::new();
    assert_refused(site.run(&["typo"], "echo ran"), 66, "--create");
    assert!(site.get::<DistributedLock>("typo").is_none());
    let mut racers = [(); 4].map(|()| site.run(&["new", "--create"], "mkdir busy && rmdir busy"));
    racers.iter_mut().for_each(|racer| racer.assert_exits(0));
    site.run(&["newer", "--create", "--no-wait"], "true").assert_exits(0);
}

#[apply(live)]
fn a_holder_has_a_connection_ready_for_its_release() {
    // No heartbeat falls due, which would open one too.
    let site = site(600);
    let proxy = Proxy::start(CLUSTER.port()).unwrap();
    let kubeconfig = CLUSTER.kubeconfig_via(proxy.port()).unwrap();
    let run = site.run(&["a", "--kubeconfig", kubeconfig.to_str().unwrap()], "echo started; sleep 600");
    eventually("the command has started", || run.stdout() == "started\n");
    assert!(proxy.open_connections() >= 2, "the watch has the only connection");
}

#[apply(live)]
fn each_part_that_does_not_answer_is_named() {
    let site = Site::without_operator(&CLUSTER);
    let closed = Proxy::start(CLUSTER.port()).unwrap();
    closed.set(Mode::Refuse);
    let kubeconfig = CLUSTER.kubeconfig_via(closed.port()).unwrap();
    let kubeconfig = kubeconfig.to_str().unwrap();
    site.lock("a", json!({}));
    site.lock("down", json!({"backend": {"redis": {"url": format!("redis://127.0.0.1:{}", closed.port())}}}));

    assert_refused(site.run(&["a", "-w", "2"], "echo ran"), 69, "operator is not answering");
    assert_refused(
        site.run(&["a", "-w", "2", "--kubeconfig", kubeconfig], "echo ran"),
        69,
        "API server is not answering",
    );
    assert_refused(site.run(&["a", "--kubeconfig", "missing"], "echo ran"), 69, "missing");
    assert_refused(site.run(&["a", "--context", "other"], "echo ran"), 69, "other");
    site.start_operator(|_| {});
    site.until_reason("down", "Ready", "StoreUnreachable");
    assert_refused(site.run(&["down", "-w", "2"], "echo ran"), 69, "store is not ready");

    let mut patient = site.run(&["a", "--kubeconfig", kubeconfig], "true");
    eventually("it says why it waits", || patient.stderr().contains("service mesh"));
    closed.set(Mode::Forward);
    patient.assert_exits(0);
}

#[apply(live)]
fn a_late_answer_is_blamed_on_the_operator_only_if_the_lock_shows_no_sign_of_work() {
    let site = Site::without_operator(&CLUSTER);
    ["worked-on", "idle"].into_iter().for_each(|lock| site.lock(lock, json!({})));
    let in_a_crowd = site.run(&["worked-on"], "true");
    eventually("it has queued", || !site.must("get dclaim --output=name").is_empty());
    let unserved = site.run(&["idle"], "true");

    // An operator that works through a crowd keeps writing to the lock, long before it answers the last claim.
    let mut count = 0;
    eventually("the operator is blamed", || {
        count += 1;
        site.lock("worked-on", json!({"leaseDurationSeconds": 30 + count % 2}));
        unserved.stderr().contains("operator is not answering")
    });
    assert!(!in_a_crowd.stderr().contains("operator"), "{}", in_a_crowd.stderr());
}

#[apply(live)]
fn a_silent_store_is_not_taken_for_a_silent_operator() {
    let (site, store) = (Site::new(), Proxy::start(CLUSTER.port()).unwrap());
    store.set(Mode::Swallow);
    site.lock("a", json!({"backend": {"redis": {"url": format!("redis://127.0.0.1:{}", store.port())}}}));
    site.until_reason("a", "Ready", "StoreUnreachable");
    // As it is while it waits for the store.
    site.operator().freeze().unwrap();
    assert_refused(site.run(&["a", "-w", "2"], "echo ran"), 69, "store is not ready");
}

#[apply(live)]
fn a_credential_plugin_that_hangs_holds_up_neither_the_timeout_nor_a_signal() {
    let site = Site::without_operator(&CLUSTER);
    let script = "echo $$ >plugin; while kill -0 $PPID; do sleep 0.1; done";
    let plugin = json!({"apiVersion": "client.authentication.k8s.io/v1beta1", "command": "sh", "args": ["-c", script]});
    let flag = format!("--kubeconfig={}", site.kubeconfig_as(json!({"exec": plugin})).display());
    let mut patient = site.run(&["a", &flag], "echo ran");
    eventually("the plugin runs", || site.folder.path().join("plugin").exists());
    patient.signal(Signal::SIGTERM);
    patient.assert_dies_of(Signal::SIGTERM);
    assert_refused(site.run(&["a", "-w", "1", &flag], "echo ran"), 69, "credential plugin");
}

#[apply(live)]
fn a_quota_and_a_namespace_that_is_going_are_not_blamed_on_rbac() {
    let site = Site::without_operator(&CLUSTER);
    site.lock("a", json!({}));
    let none = json!({"count/lockclaims.distlock.dev": "0"});
    site.must("create quota claims --hard=count/lockclaims.distlock.dev=0");
    site.must(&format!(
        "patch quota claims --subresource=status --patch={}",
        json!({"status": {"hard": none, "used": none}})
    ));
    let claim = json!({"apiVersion": "distlock.dev/v1alpha1", "kind": "LockClaim", "metadata": {"name": "c"}, "spec": {"lock": "a"}});
    let until_admission_says = |words: &str| {
        eventually(words, || {
            let output = site.kubectl(&["create", "--dry-run=server", "--filename=-"], &claim.to_string());
            String::from_utf8_lossy(&output.stderr).contains(words)
        })
    };
    until_admission_says("exceeded quota");
    assert_refused(site.run(&["a"], "echo ran"), 69, "ResourceQuota");
    site.must(&format!("delete namespace {} --wait=false", site.namespace));
    until_admission_says("being terminated");
    assert_refused(site.run(&["a", "--create"], "echo ran"), 66, "namespace is being deleted");
}

#[apply(live)]
fn a_nested_command_that_the_hold_does_not_cover_is_refused() {
    let site = site(30);
    let nested = |outer: &[&str], inner: &str| site.run(outer, &format!("{DISTLOCK} -n {} {inner}", site.namespace));
    assert_refused(nested(&["a", "-s"], "run a -- echo ran"), 2, "only in shared mode");
    assert_refused(nested(&["a"], "run a --once v1 -- echo ran"), 2, "--once");
    assert_refused(nested(&["a"], "acquire a --ttl 1"), 2, "enclosing");
    nested(&["a", "-s"], "run a -s -- sh -c 'exit 3'").assert_exits(3);
    nested(&["a", "--once", "v1"], "run a -s --once v1 -- touch ran").assert_exits(0);
    assert!(site.folder.path().join("ran").exists());
    assert_refused(nested(&["a"], "run a --once v1 -- echo ran"), 0, "succeeded already");
}

#[apply(live)]
fn a_nested_run_joins_the_hold_and_a_copied_environment_does_not() {
    let site = site(30);
    site.lock("b", json!({}));
    let run = |lock: &str| format!("{DISTLOCK} run -n {} --no-wait {lock} --", site.namespace);
    let inner = format!("{} {} sh -c 'echo $DISTLOCK_NAME $DISTLOCK_FENCING_TOKEN; exit 3'", run("b"), run("a"));
    let mut outer = site.run(
        &["a"],
        &format!("{inner} >inner; echo $? $DISTLOCK_FENCING_TOKEN; echo $DISTLOCK_CLAIMS >claims; echo $DISTLOCK_HOLDS >holds; exec cat"),
    );
    assert_eq!(outer.numbers()[0], 3);
    let read = |name| fs::read_to_string(site.folder.path().join(name)).unwrap_or_default();
    assert_eq!(read("inner"), format!("a {}\n", outer.token()));

    eventually("the variable is written", || read("holds").ends_with('\n'));
    let mut stranger = site.distlock("run", &["a", "--no-wait", "--", "echo", "ran"]);
    stranger.env("DISTLOCK_HOLDS", read("holds")).env("DISTLOCK_CLAIMS", read("claims"));
    assert_refused(site.spawn(&mut stranger), 75, "is busy");
    outer.finish();
}

fn usage_error(line: &str) -> String {
    let output = Command::new(DISTLOCK).env("KUBECONFIG", "/dev/null").args(line.split(' ')).output().unwrap();
    assert_eq!(output.status.code(), Some(2), "{line}");
    String::from_utf8(output.stderr).unwrap()
}

#[test]
fn every_duration_refuses_an_ambiguous_unit_and_suggests_a_spelling() {
    for flag in
        ["run a -w {} -- true", "acquire a --ttl {}", "acquire a --ttl 1 -w {}", "release c -w {}", "wait a -w {}"]
    {
        for (given, suggestion) in [
            ("10M", "write 10m for minutes"),
            ("1h30M", "write 1h30m for minutes"),
            ("2H", "write 2h"),
            ("500MS", "write 500ms"),
            ("1month", "30d"),
            ("1y", "365d"),
        ] {
            let message = usage_error(&flag.replace("{}", given));
            assert!(message.contains(suggestion), "{message}");
        }
    }
}

#[test]
fn a_missing_separator_is_named() {
    for line in ["run a echo hi", "run a --create echo", "-n b run a echo -n hi", "run a echo -- hi"] {
        let message = usage_error(line);
        assert!(message.contains("'--' is missing before it: distlock run LOCK -- echo"), "{message}");
    }
    for line in ["run a --typo -- true", "forget a b echo"] {
        assert!(!usage_error(line).contains("is missing"), "{line}");
    }
}

#[test]
fn bad_usage_exits_2() {
    for line in [
        "run a",
        "run a,b -- true",
        "run Upper -- true",
        "run a -n ../b -- true",
        "run a -w soon -- true",
        "run a -w=-1 -- true",
        "run a -w 1 --no-wait -- true",
        "run a -E 256 -- true",
        "run a --holder= -- true",
        "run a --once= -- true",
        "run a --once=\x1b[2J -- true",
        "acquire a",
        "acquire a --ttl 0",
        "acquire a --ttl 2y",
        "release ",
        "release c --assume-stopped",
        "status a -A",
        "run a/b/c -- true",
        "run a: -- true",
        "run a --also B -- true",
        "acquire a --ttl 1 --also b",
        "hold a --once v1",
        "renew c",
    ] {
        usage_error(line);
    }
}
