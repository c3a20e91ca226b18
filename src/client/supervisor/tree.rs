//! This process's descendants and ancestors, read from /proc. A change of group or session hides nobody from it.

use std::{
    collections::HashMap,
    fs,
    time::{Duration, Instant},
};

use nix::{
    errno::Errno,
    sys::signal::{Signal, kill},
    unistd::Pid,
};

/// After this long, a process that survives KILL is taken to be another user's or stuck in the kernel.
const KILL_PATIENCE: Duration = Duration::from_secs(5);

struct Process {
    /// Its number in /proc, which may be mounted from a PID namespace outside ours.
    id: i32,
    parent: i32,
    /// Its number in each namespace, outermost first.
    numbers: Vec<i32>,
    is_dead: bool,
}

/// The living descendants that /proc shows, parents first. It may hide some, so none is no proof.
pub fn descendants() -> Vec<Pid> {
    let Some(own) = read("self") else { return Vec::new() };
    let mut children: HashMap<i32, Vec<Process>> = HashMap::new();
    let names =
        fs::read_dir("/proc").into_iter().flatten().filter_map(|entry| entry.ok()?.file_name().into_string().ok());
    for process in names.filter(|name| name.parse::<i32>().is_ok()).filter_map(|name| read(&name)) {
        children.entry(process.parent).or_default().push(process);
    }

    let (mut parents, mut found) = (vec![own.id], Vec::new());
    while let Some(parent) = parents.pop() {
        for child in children.remove(&parent).unwrap_or_default() {
            parents.push(child.id);
            found.extend(child.as_seen_by(&own).filter(|_| !child.is_dead).map(Pid::from_raw));
        }
    }
    found
}

pub fn signal(processes: impl IntoIterator<Item = Pid>, signal: Signal) {
    processes.into_iter().for_each(|pid| _ = kill(pid, signal));
}

/// Returns whether every descendant is gone. Orphans become a subreaper's children, so it knows that when it has none.
pub fn kill_all() -> bool {
    let start = Instant::now();
    loop {
        signal(descendants(), Signal::SIGKILL);
        if !reap(|_, _| {}) {
            return true;
        }
        if start.elapsed() > KILL_PATIENCE {
            return false;
        }
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// Collects every child that has ended, and tells its exit code as a shell would. Returns whether any are left.
pub fn reap(mut tell: impl FnMut(Pid, u8)) -> bool {
    loop {
        let mut status = 0;
        // SAFETY: `status` outlives the call. nix's wrapper would lose a child that died of a real-time signal.
        match unsafe { libc::waitpid(-1, &mut status, libc::WNOHANG) } {
            0 => return true,
            -1 => return Errno::last() != Errno::ECHILD,
            pid if libc::WIFSIGNALED(status) => tell(Pid::from_raw(pid), 128 + libc::WTERMSIG(status) as u8),
            pid => tell(Pid::from_raw(pid), libc::WEXITSTATUS(status) as u8),
        }
    }
}

pub fn has_ancestor(pid: i32) -> bool {
    let Some(own) = read("self") else { return false };
    // With `hidepid` a guard cannot be read, but its child still names it.
    let is_named = |process: &Process| own.numbers.len() == 1 && process.parent == pid;
    std::iter::successors(read("self"), |process| read(&process.parent.to_string()))
        .any(|process| is_named(&process) || process.id != own.id && process.as_seen_by(&own) == Some(pid))
}

impl Process {
    fn as_seen_by(&self, viewer: &Self) -> Option<i32> {
        self.numbers.get(viewer.numbers.len() - 1).copied()
    }
}

fn read(name: &str) -> Option<Process> {
    // A process may give itself a name that is not text.
    let status = fs::read(format!("/proc/{name}/status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    let field = |name: &str| status.lines().find_map(|line| line.strip_prefix(name)).map(str::trim);
    let id = field("Pid:")?.parse().ok()?;
    let inner = field("NSpid:").unwrap_or_default().split_whitespace().skip(1).filter_map(|number| number.parse().ok());
    Some(Process {
        id,
        parent: field("PPid:")?.parse().ok()?,
        numbers: [id].into_iter().chain(inner).collect(),
        // A process shows as a zombie while threads other than its first still run.
        is_dead: field("State:")?.starts_with('Z') && field("Threads:").is_none_or(|threads| threads == "1"),
    })
}
