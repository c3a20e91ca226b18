//! Signals from `kill`, with the bare command or flock as the control.

use std::{
    fs,
    io::Write,
    os::unix::process::{CommandExt, ExitStatusExt},
    process::Command,
};

use libc::{
    SIGBUS, SIGCHLD, SIGCONT, SIGFPE, SIGILL, SIGKILL, SIGSEGV, SIGSTOP, SIGTSTP, SIGTTIN, SIGTTOU, SIGURG, SIGWINCH,
};
use nix::{
    sys::signal::Signal,
    unistd::{Pid, getsid},
};
use serde_json::json;
use xtask::proxy::{Mode, Proxy};

use super::site;
use crate::harness::{CLUSTER, Contender, DISTLOCK, HOLD, Site, eventually, is_alive};

/// `run` dies of these at once, as flock does, so it cannot release.
const UNCAUGHT: [i32; 5] = [SIGKILL, SIGILL, SIGFPE, SIGSEGV, SIGBUS];
const JOB_CONTROL: [i32; 6] = [SIGSTOP, SIGTSTP, SIGTTIN, SIGTTOU, SIGCONT, SIGCHLD];
const HARMLESS: [i32; 2] = [SIGWINCH, SIGURG];

#[derive(Clone, Copy, Debug)]
enum Target {
    Process,
    Group,
    /// The command alone, whose first line is its ID.
    Command,
}

/// Of the real-time signals, the first and the last.
fn signals_but(left_out: &[&[i32]]) -> Vec<i32> {
    let all = (1..=libc::SIGSYS).chain([libc::SIGRTMIN(), libc::SIGRTMAX()]);
    all.filter(|signal| !left_out.concat().contains(signal)).collect()
}

fn send(signal: i32, target: Target, process: &Contender) {
    let pid = match target {
        Target::Process => process.pid().as_raw(),
        Target::Group => -process.pid().as_raw(),
        Target::Command => process.numbers()[0] as i32,
    };
    // SAFETY: the call takes no pointer.
    assert_eq!(unsafe { libc::kill(pid, signal) }, 0);
}

/// Starts `words` with no core files, in a process that has the ID of the one returned.
fn start(site: &Site, words: &[&str]) -> Contender {
    let mut command = Command::new("sh");
    site.cluster.aim(&mut command);
    site.spawn(command.current_dir(&site.folder).args(["-c", "ulimit -c 0; exec \"$@\"", "sh"]).args(words))
}

fn start_locked(site: &Site, words: &[&str]) -> Contender {
    start(site, &[&[DISTLOCK, "run", "-n", &site.namespace, "--shared", "a", "--"], words].concat())
}

/// The command's first line is its own ID and its parent's.
fn until_watchdog_has_left_the_group(run: &Contender) {
    let watchdog = Pid::from_raw(run.numbers()[1] as i32);
    eventually("the watchdog has its own session", || getsid(Some(watchdog)) == Ok(watchdog));
}

fn until_stopped(process: &Contender) {
    let stat = || fs::read_to_string(format!("/proc/{}/stat", process.pid())).unwrap();
    eventually("it has stopped", || stat().contains(") T "));
}

#[apply(live)]
fn a_holder_dies_of_each_signal_as_the_bare_command_does_and_releases_first() {
    let site = site(600);
    let words = ["sh", "-c", "echo $$ $PPID; exec cat"];
    let mut unreleased = 0;
    for target in [Target::Process, Target::Group, Target::Command] {
        let signals = signals_but(&[&JOB_CONTROL, &HARMLESS]);
        let pairs: Vec<_> = signals.iter().map(|_| (start(&site, &words), start_locked(&site, &words))).collect();
        for (signal, (mut bare, mut run)) in signals.into_iter().zip(pairs) {
            bare.numbers();
            until_watchdog_has_left_the_group(&run);
            send(signal, target, &bare);
            send(signal, target, &run);
            assert_eq!(bare.status().signal(), Some(signal), "the control, to the {target:?}");
            assert_eq!(run.status().signal(), Some(signal), "to the {target:?}: {}", run.stderr());
            eventually("the command is gone", || !is_alive(run.numbers()[0]));
            if UNCAUGHT.contains(&signal) && !matches!(target, Target::Command) {
                unreleased += 1;
            }
        }
        site.until("a", |status| status.holders.len() == unreleased);
    }
}

#[apply(live)]
fn a_waiter_dies_of_each_signal_as_flock_does_and_leaves_the_queue_first() {
    let site = site(600);
    let _holder = site.hold("a");
    let flock_holder = start(&site, &["flock", "file", "sh", "-c", HOLD]);
    flock_holder.numbers();
    let mut still_queued = 0;
    for target in [Target::Process, Target::Group] {
        let signals = signals_but(&[&JOB_CONTROL, &HARMLESS]);
        let pair = |_| (start(&site, &["flock", "file", "true"]), start_locked(&site, &["true"]));
        let pairs: Vec<_> = signals.iter().map(pair).collect();
        site.until("a", |status| status.waiting == Some((still_queued + pairs.len()) as i32));
        for (signal, (mut flock, mut run)) in signals.into_iter().zip(pairs) {
            for signal in HARMLESS.into_iter().chain([signal]) {
                send(signal, target, &flock);
                send(signal, target, &run);
            }
            assert_eq!(flock.status().signal(), Some(signal), "the control, to the {target:?}");
            assert_eq!(run.status().signal(), Some(signal), "to the {target:?}: {}", run.stderr());
        }
        still_queued += UNCAUGHT.len();
        site.until("a", |status| status.waiting == Some(still_queued as i32));
    }
}

#[apply(live)]
fn a_command_that_handles_signals_gets_each_once_and_keeps_its_exit_code() {
    let site = site(30);
    let marker = libc::SIGRTMAX();
    let signals = signals_but(&[&JOB_CONTROL, &UNCAUGHT, &[marker]]);
    let traps: String = signals.iter().chain([&marker]).map(|it| format!("trap 'echo {it}' {it}; ")).collect();
    let script = format!("{traps} echo $$ $PPID; until [ \"$line\" = quit ]; do read -t 0.01 line; done; exit 5");
    let (bare, run) = (start(&site, &["bash", "-c", &script]), start_locked(&site, &["bash", "-c", &script]));
    bare.numbers();
    until_watchdog_has_left_the_group(&run);

    for (mut process, is_locked) in [(bare, false), (run, true)] {
        let mut expected = Vec::new();
        let mut deliver = |signal: i32, target| {
            send(signal, target, &process);
            expected.push(signal.to_string());
            eventually(&format!("{signal} arrives"), || process.stdout().lines().count() > expected.len());
            assert_eq!(process.stdout().lines().skip(1).collect::<Vec<_>>(), expected, "to the {target:?}");
        };
        for &signal in &signals {
            // While `run` is stopped it cannot send a second copy so soon that the two would merge.
            if is_locked {
                process.signal(Signal::SIGSTOP);
                until_stopped(&process);
            }
            deliver(signal, Target::Group);
            process.signal(Signal::SIGCONT);
            // A second copy would come before this one.
            deliver(marker, Target::Process);
            deliver(signal, Target::Process);
        }
        process.stdin().write_all(b"quit\n").unwrap();
        process.assert_exits(5);
    }
}

#[apply(live)]
fn a_signal_to_every_process_but_the_command_still_reaches_it() {
    let site = site(30);
    let mut run = start_locked(&site, &["sh", "-c", "echo $$ $PPID; exec cat"]);
    until_watchdog_has_left_the_group(&run);
    // As `kill $(pidof distlock)` does for root.
    let helpers = xtask::process::descendants(run.pid());
    for pid in helpers.into_iter().filter(|pid| i64::from(pid.as_raw()) != run.numbers()[0]) {
        nix::sys::signal::kill(pid, Signal::SIGTERM).unwrap();
    }
    run.signal(Signal::SIGTERM);
    run.assert_dies_of(Signal::SIGTERM);
}

#[apply(live)]
fn a_signal_after_the_commands_end_is_not_lost() {
    let site = site(30);
    site.lock("b", json!({}));
    let mut tidying = site.run(&["a"], "trap '' TERM; sleep 600 & echo $$");
    eventually("the command has ended", || tidying.stderr().contains("left running"));
    tidying.signal(Signal::SIGINT);

    let network = Proxy::start(CLUSTER.port()).unwrap();
    let kubeconfig = CLUSTER.kubeconfig_via(network.port()).unwrap();
    let mut releasing = site.run(&["b", "--kubeconfig", kubeconfig.to_str().unwrap()], "echo $$ $PPID; exec cat");
    let watchdog = releasing.numbers()[1];
    network.set(Mode::Swallow);
    drop(releasing.stdin());
    eventually("the watchdog has made its last report", || !is_alive(watchdog));
    releasing.signal(Signal::SIGINT);

    releasing.assert_dies_of(Signal::SIGINT);
    tidying.assert_dies_of(Signal::SIGINT);
    site.until("a", |status| status.holders.is_empty() && status.history[0].outcome == "Released");
}

#[apply(live)]
fn the_command_inherits_what_the_caller_ignores_and_blocks() {
    let site = site(30);
    let words = ["grep", "^Sig[IB]", "/proc/self/status"];
    for ignored in [&[][..], &[libc::SIGHUP, libc::SIGINT, libc::SIGPIPE, SIGCHLD, SIGSEGV]] {
        let mut bare = Command::new(words[0]);
        bare.args(&words[1..]);
        let mut locked = site.distlock("run", &["a", "--"]);
        locked.args(words);
        let mut nested = site.distlock("run", &["a", "--", DISTLOCK, "run", "-n", &site.namespace, "a", "--"]);
        nested.args(words);

        let [bare, locked, nested] = [bare, locked, nested].map(|mut command| {
            let prepare = move || {
                for signal in ignored {
                    // SAFETY: no handler is installed.
                    unsafe { libc::signal(*signal, libc::SIG_IGN) };
                }
                Ok(nix::sys::signal::SigSet::from(Signal::SIGUSR2).thread_block()?)
            };
            // SAFETY: the closure makes only system calls, which are safe between fork and exec.
            let output = unsafe { command.pre_exec(prepare) }.output().unwrap();
            assert!(output.status.success(), "{output:?}");
            String::from_utf8(output.stdout).unwrap()
        });
        assert_eq!([&locked, &nested], [&bare, &bare]);
    }
}

#[apply(live)]
fn a_closed_standard_error_is_not_taken_for_a_signal() {
    let site = site(30);
    let (_, closed) = std::io::pipe().unwrap();
    let mut run = site.distlock("run", &["a", "--", "sh", "-c", "sleep 600 &"]);
    assert_eq!(run.stderr(closed).status().unwrap().code(), Some(0));
}

#[apply(live)]
fn the_command_has_all_of_its_input_and_the_callers_other_descriptors() {
    let site = site(30);
    let outputs = [String::new(), format!("{DISTLOCK} run -n {} a --", site.namespace)].map(|wrapper| {
        let command = "sh -c 'read line; echo first $line; cat <&7; ls /proc/self/fd'";
        let script = format!("echo seven >file; printf '1\\n2\\n3\\n' | {{ {wrapper} {command} 7<file; cat; }}");
        let mut shell = start(&site, &["sh", "-c", &script]);
        shell.assert_exits(0);
        shell.stdout()
    });
    assert!(outputs[0].starts_with("first 1\nseven\n") && outputs[0].ends_with("\n2\n3\n"), "{}", outputs[0]);
    assert_eq!(outputs[1], outputs[0]);
}
