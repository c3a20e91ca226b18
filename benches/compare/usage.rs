//! What a process uses, by the kernel's account.

use std::{fs, io, time::Instant};

use anyhow::{Context, Result, ensure};
use xtask::process::Server;

/// `USER_HZ`, the unit of times in /proc.
const TICKS_PER_SECOND: f64 = 100.0;

/// Counts a process's CPU time from now on.
pub struct CpuMeter {
    pid: u32,
    ticks: f64,
    since: Instant,
}

impl CpuMeter {
    pub fn start(server: &Server) -> Result<Self> {
        Ok(Self { pid: server.pid(), ticks: ticks(server.pid())?, since: Instant::now() })
    }

    pub fn percent_of_a_core(&self) -> Result<f64> {
        Ok(100.0 * (ticks(self.pid)? - self.ticks) / TICKS_PER_SECOND / self.since.elapsed().as_secs_f64())
    }
}

/// The most that has been resident at once.
pub fn peak_mib(server: &Server) -> Result<f64> {
    memory_mib(server, "VmHWM")
}

pub fn resident_mib(server: &Server) -> Result<f64> {
    memory_mib(server, "VmRSS")
}

/// What docs/performance.md says to give the operator.
pub fn sizing_rule_mib(locks: usize, pods: usize) -> f64 {
    40.0 + (25 * locks + 10 * pods) as f64 / 1024.0
}

fn memory_mib(server: &Server, name: &str) -> Result<f64> {
    let kib = field(&format!("/proc/{}/status", server.pid()), name)?;
    Ok(kib.trim_end_matches(" kB").parse::<f64>()? / 1024.0)
}

/// The value of a `name: value` line.
pub fn field(path: &str, name: &str) -> Result<String> {
    let text = fs::read_to_string(path).with_context(|| format!("cannot read {path}"))?;
    let line = text.lines().filter_map(|line| line.split_once(':')).find(|(key, _)| key.trim() == name);
    Ok(line.with_context(|| format!("{path} has no {name}"))?.1.trim().into())
}

/// Each of a thousand waiters has watches of its own.
pub fn allow_many_sockets() -> Result<()> {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: both calls use only `limit`, which outlives them.
    let is_raised = unsafe {
        libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit) == 0
            && libc::setrlimit(libc::RLIMIT_NOFILE, &libc::rlimit { rlim_cur: limit.rlim_max, ..limit }) == 0
    };
    ensure!(is_raised, "cannot raise the limit on open files: {}", io::Error::last_os_error());
    Ok(())
}

fn ticks(pid: u32) -> Result<f64> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat"))?;
    let fields = stat.rsplit_once(')').context("a process's stat has no name")?.1.split_whitespace();
    let user_and_system = fields.skip(11).take(2);
    user_and_system.map(|ticks| Ok(ticks.parse::<f64>()?)).sum()
}
