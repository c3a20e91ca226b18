use std::process::Command;
use std::{fs, thread};

use xtask::process::Server;
use xtask::scratch;

fn shell(script: &str) -> Command {
    let mut command = Command::new("sh");
    command.args(["-c", script]);
    command
}

/// The state letter of a process that is neither gone nor a zombie.
fn state(pid: &str) -> Option<char> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    stat.rsplit_once(") ")?.1.chars().next().filter(|state| !"ZX".contains(*state))
}

#[test]
fn freeze_and_drop_reach_a_child_that_left_the_group() {
    let folder = scratch("process").unwrap();
    let command = shell("setsid sh -c 'echo $$; exec sleep 600' & wait");
    let server = Server::spawn("parent", command, &folder.path().join("log")).unwrap();
    server.wait_until("the child's id", || server.log().ends_with('\n')).unwrap();
    let child = server.log().trim().to_owned();

    server.freeze().unwrap();
    server.wait_until("a stopped child", || state(&child) == Some('T')).unwrap();
    server.thaw().unwrap();
    server.wait_until("a running child", || state(&child) == Some('S')).unwrap();
    drop(server);
    assert_eq!(state(&child), None);
}

#[test]
fn a_server_outlives_the_thread_that_started_it_and_restarts() {
    let folder = scratch("process").unwrap();
    let log = folder.path().join("log");
    let command = shell("echo up; exec sleep 600");
    let server = thread::spawn(move || Server::spawn("sleeper", command, &log).unwrap()).join().unwrap();
    server.wait_until("the first start", || server.log() == "up\n").unwrap();
    assert_eq!(server.exit_status(), None);
    server.restart().unwrap();
    server.wait_until("the second start", || server.log() == "up\nup\n").unwrap();
}

#[test]
fn a_wait_ends_with_the_log_when_the_server_exits() {
    let folder = scratch("process").unwrap();
    let server = Server::spawn("quitter", shell("echo bad flag >&2; exit 3"), &folder.path().join("log")).unwrap();
    let error = server.wait_until("nothing", || false).unwrap_err().to_string();
    assert!(error.contains("exit status: 3") && error.contains("bad flag"), "{error}");
}
