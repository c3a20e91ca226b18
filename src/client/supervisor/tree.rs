//! This process's descendants and ancestors, read from /proc. A change of group or session hides nobody from it.

use std::{
    collections::HashMap,
    fs,
    time::{Duration, Instant},
};

use nix::{
    errno::Errno,
    sys::{
        signal::{Signal, kill},
        wait::{Id, WaitPidFlag, WaitStatus, waitid},
    },
    unistd::Pid,
};

use super::dispositions;

/// After this long, a process that survives KILL is taken to be another user's or stuck in the kernel.
const KILL_PATIENCE: Duration = Duration::from_secs(5);

pub struct Descendant {
    pub pid: Pid,
    pub parent: Pid,
    pub name: String,
    /// It is running, or waiting for a processor or a disk.
    pub is_busy: bool,
    pub ignores_hangup: bool,
}

/// Orphans become a subreaper's children, so one that has no children has no descendants either.
#[derive(PartialEq)]
pub enum Children {
    None,
    AllAlive,
    SomeUnreaped,
}

/// What /proc/PID/status says.
struct ProcEntry {
    /// Its number in /proc, which may be mounted from a PID namespace outside ours.
    id: i32,
    parent_id: i32,
    /// Its number in each namespace, outermost first.
    numbers: Vec<i32>,
    name: String,
    state: char,
    has_other_threads: bool,
    ignored_signals: u64,
}

/// The living descendants that /proc shows, parents first. It may hide some, so an empty list is no proof.
pub fn descendants() -> Vec<Descendant> {
    let Some(own) = ProcEntry::read("self") else { return Vec::new() };
    let mut children_of: HashMap<i32, Vec<ProcEntry>> = HashMap::new();
    for entry in ProcEntry::read_all() {
        children_of.entry(entry.parent_id).or_default().push(entry);
    }

    let mut found = Vec::new();
    let mut parents = vec![(own.id, Pid::this())];
    while let Some((parent_id, parent)) = parents.pop() {
        for child in children_of.remove(&parent_id).unwrap_or_default() {
            let Some(pid) = child.number_for(&own).map(Pid::from_raw) else { continue };
            parents.push((child.id, pid));
            if child.is_alive() {
                let is_busy = matches!(child.state, 'R' | 'D');
                let ignores_hangup = child.ignored_signals & dispositions::bit(libc::SIGHUP) != 0;
                found.push(Descendant { pid, parent, name: child.name, is_busy, ignores_hangup });
            }
        }
    }
    found
}

pub fn has_ancestor(pid: i32) -> bool {
    let Some(own) = ProcEntry::read("self") else { return false };
    let is_ancestor = |entry: &ProcEntry| entry.id != own.id && entry.number_for(&own) == Some(pid);
    // With `hidepid` a watchdog cannot be read, but its child still names it.
    let is_its_child = |entry: &ProcEntry| own.numbers.len() == 1 && entry.parent_id == pid;
    let parent = |entry: &ProcEntry| ProcEntry::read(&entry.parent_id.to_string());
    std::iter::successors(ProcEntry::read("self"), parent).any(|entry| is_ancestor(&entry) || is_its_child(&entry))
}

pub fn children() -> Children {
    match waitid(Id::All, WaitPidFlag::WEXITED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT) {
        Err(Errno::ECHILD) => Children::None,
        Ok(WaitStatus::StillAlive) => Children::AllAlive,
        _ => Children::SomeUnreaped,
    }
}

pub fn unreaped_children() -> Vec<Pid> {
    let Some(own) = ProcEntry::read("self") else { return Vec::new() };
    let ended = ProcEntry::read_all().filter(|entry| entry.parent_id == own.id && !entry.is_alive());
    ended.filter_map(|entry| entry.number_for(&own)).map(Pid::from_raw).collect()
}

/// Collects the children that have ended, and returns their wait statuses.
pub fn reap() -> HashMap<Pid, i32> {
    let mut ended = HashMap::new();
    loop {
        let mut status = 0;
        // SAFETY: `status` outlives the call. nix's wrapper would lose a child that died of a real-time signal.
        let pid = unsafe { libc::waitpid(-1, &mut status, libc::WNOHANG) };
        if pid <= 0 {
            return ended;
        }
        ended.insert(Pid::from_raw(pid), status);
    }
}

pub fn signal(processes: impl IntoIterator<Item = Pid>, signal: Signal) {
    for pid in processes {
        _ = kill(pid, signal);
    }
}

/// Kills every descendant, and returns whether all are gone.
pub fn kill_all() -> bool {
    let start = Instant::now();
    loop {
        signal(descendants().iter().map(|process| process.pid), Signal::SIGKILL);
        reap();
        if children() == Children::None {
            return true;
        }
        if start.elapsed() > KILL_PATIENCE {
            return false;
        }
        std::thread::sleep(Duration::from_millis(5));
    }
}

impl ProcEntry {
    fn read_all() -> impl Iterator<Item = Self> {
        let folders = fs::read_dir("/proc").into_iter().flatten().flatten();
        let names = folders.filter_map(|folder| folder.file_name().into_string().ok());
        names.filter(|name| name.parse::<i32>().is_ok()).filter_map(|name| Self::read(&name))
    }

    fn read(folder: &str) -> Option<Self> {
        // A process may give itself a name that is not text.
        let status = fs::read(format!("/proc/{folder}/status")).ok()?;
        let status = String::from_utf8_lossy(&status);
        let field = |name: &str| status.lines().find_map(|line| line.strip_prefix(name)).map(str::trim);
        let id = field("Pid:")?.parse().ok()?;
        let inner_numbers = field("NSpid:").unwrap_or_default().split_whitespace().skip(1);
        Some(Self {
            id,
            parent_id: field("PPid:")?.parse().ok()?,
            numbers: [id].into_iter().chain(inner_numbers.filter_map(|number| number.parse().ok())).collect(),
            name: field("Name:").unwrap_or_default().into(),
            state: field("State:")?.chars().next()?,
            has_other_threads: field("Threads:").is_some_and(|count| count != "1"),
            ignored_signals: field("SigIgn:").and_then(|mask| u64::from_str_radix(mask, 16).ok()).unwrap_or(0),
        })
    }

    /// Its number in the PID namespace of `viewer`.
    fn number_for(&self, viewer: &Self) -> Option<i32> {
        self.numbers.get(viewer.numbers.len() - 1).copied()
    }

    /// A process shows as a zombie once its first thread has ended, though the others may still run.
    fn is_alive(&self) -> bool {
        self.state != 'Z' || self.has_other_threads
    }
}
