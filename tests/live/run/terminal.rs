//! At a real terminal, under a shell with job control.

use std::{
    fs::{self, File},
    io::{Read, Write},
    os::unix::process::CommandExt,
    process::Command,
    sync::{Arc, Mutex},
    thread,
};

use super::site;
use crate::harness::{DISTLOCK, eventually};

#[apply(live)]
fn a_waiter_shows_its_place_and_then_the_command_has_the_terminal_and_its_keys() {
    let site = site(30);
    let script = "n=0; trap 'n=$((n + 1)); echo interrupts=$n' INT; echo ready
        while :; do read line && echo got=$line-$n; [ \"$line\" = quit ] && exit 4; done";
    fs::write(site.folder.path().join("script"), script).unwrap();

    let pty = nix::pty::openpty(None, None).unwrap();
    let mut shell = Command::new("bash");
    site.cluster.aim(&mut shell);
    shell.args(["--norc", "-i"]).current_dir(&site.folder).env("HISTFILE", "/dev/null").env("TERM", "xterm");
    shell.stdin(pty.slave.try_clone().unwrap()).stdout(pty.slave.try_clone().unwrap()).stderr(pty.slave);
    crate::harness::heed_signals(&mut shell);
    // SAFETY: both are plain system calls.
    unsafe {
        shell.pre_exec(|| {
            Ok(nix::errno::Errno::result(libc::setsid().min(libc::ioctl(0, libc::TIOCSCTTY, 0))).map(drop)?)
        })
    };
    let mut shell = shell.spawn().unwrap();

    let (mut keyboard, screen) = (File::from(pty.master), Arc::new(Mutex::new(String::new())));
    let (mut output, written) = (keyboard.try_clone().unwrap(), screen.clone());
    thread::spawn(move || {
        let mut bytes = [0; 1024];
        while let Ok(count @ 1..) = output.read(&mut bytes) {
            *written.lock().unwrap() += &String::from_utf8_lossy(&bytes[..count]);
        }
    });
    let mut press = |keys: &str, expected: &str| {
        screen.lock().unwrap().clear();
        keyboard.write_all(keys.as_bytes()).unwrap();
        eventually(&format!("the screen shows {expected}"), || screen.lock().unwrap().contains(expected));
    };

    ["holder", "waiter"].into_iter().for_each(|name| site.claim(name, serde_json::json!({"lock": "a"})));
    press(&format!("{DISTLOCK} run -n {} a -- sh script\n", site.namespace), "place 2 of 2");
    site.must("delete dclaim/waiter");
    press("", "place 1 of 1");
    screen.lock().unwrap().clear();
    site.must("delete dclaim/holder");
    eventually("the command starts on an erased line", || screen.lock().unwrap().contains("\x1b[2Kready"));
    press("one\n", "got=one-0");
    press("\x03", "interrupts=1");
    press("\x1a", "Stopped");
    press("fg\n", "sh script");
    press("two\n", "got=two-1");
    press("quit\n", "got=quit-1");
    site.until_reason("a", "Acquired", "Free");
    press("echo code=$?; exit\n", "code=4");
    assert!(shell.wait().unwrap().success());
}
