//! This process's descendants and ancestors, read from /proc. A change of group or session hides nobody from it.

use std::{
    collections::HashMap,
    fs,
    time::{Duration, Instant},
};

use nix::{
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

/// Signals each living descendant but `spare`, parents first, and returns how many there were.
pub fn signal_all(signal: Signal, spare: Option<u32>) -> usize {
    let Some(own) = read("self") else { return 0 };
    let mut children: HashMap<i32, Vec<Process>> = HashMap::new();
    let names =
        fs::read_dir("/proc").into_iter().flatten().filter_map(|entry| entry.ok()?.file_name().into_string().ok());
    for process in names.filter(|name| name.parse::<i32>().is_ok()).filter_map(|name| read(&name)) {
        children.entry(process.parent).or_default().push(process);
    }

    let (mut parents, mut count) = (vec![own.id], 0);
    while let Some(parent) = parents.pop() {
        for child in children.remove(&parent).unwrap_or_default() {
            parents.push(child.id);
            if let Some(pid) = child.as_seen_by(&own).filter(|pid| !child.is_dead && Some(pid.unsigned_abs()) != spare)
            {
                _ = kill(Pid::from_raw(pid), signal);
                count += 1;
            }
        }
    }
    count
}

/// Returns whether every descendant is gone. It repeats, as one may fork between the reading and the signal.
pub fn kill_all() -> bool {
    let start = Instant::now();
    while signal_all(Signal::SIGKILL, None) > 0 {
        if start.elapsed() > KILL_PATIENCE {
            return false;
        }
        std::thread::sleep(Duration::from_millis(5));
    }
    true
}

pub fn has_ancestor(pid: i32) -> bool {
    let Some(own) = read("self") else { return false };
    std::iter::successors(read(&own.parent.to_string()), |process| read(&process.parent.to_string()))
        .any(|ancestor| ancestor.as_seen_by(&own) == Some(pid))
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
