//! An operator with its own clock and its own way to the API server, and what can be seen of it from outside.

use std::{
    fs,
    io::{Read, Write},
    net::{Ipv4Addr, TcpStream},
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use nix::sys::signal::Signal;
use xtask::{cluster::Cluster, free_port, process::Server, proxy::Proxy};

use super::clock::{self, Clock};

pub struct Operator {
    pub server: Server,
    pub to_api: Proxy,
    pub clock: Clock,
    port: u16,
}

impl Operator {
    /// Its log is `files` with the extension `log`.
    pub fn start(binary: &Path, cluster: &Cluster, namespace: &str, files: &Path) -> Self {
        let (to_api, port) = (Proxy::start(cluster.port()).unwrap(), free_port().unwrap());
        let clock = Clock::new(files.with_extension("clock"));
        let mut command = Command::new(binary);
        cluster.aim(&mut command);
        clock.impose_on(&mut command);
        command.env("KUBECONFIG", cluster.kubeconfig_via(to_api.port()).unwrap());
        command.args(["operator", "--namespace", namespace, "--listen", &format!("127.0.0.1:{port}")]);
        command.args(["--identity", &format!("operator-{port}")]);
        Self { server: Server::spawn("operator", command, &files.with_extension("log")).unwrap(), to_api, clock, port }
    }

    /// Sends the signal, and waits until the process is gone.
    pub fn end(&self, signal: Signal) {
        let pid = self.server.pid();
        self.server.signal(signal).unwrap();
        self.server.wait().unwrap();
        clock::sweep_after(pid);
    }

    pub fn leads(&self) -> bool {
        self.metric("distlock_leader") == Some(1)
    }

    /// The sum over all its labels, or `None` if the operator does not answer.
    pub fn metric(&self, name: &str) -> Option<i64> {
        let mut stream = TcpStream::connect((Ipv4Addr::LOCALHOST, self.port)).ok()?;
        stream.set_read_timeout(Some(Duration::from_secs(10))).ok()?;
        stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").ok()?;
        let mut text = String::new();
        stream.read_to_string(&mut text).ok()?;
        let series = text.lines().filter(|line| line.split([' ', '{']).next() == Some(name));
        series.map(|line| line.rsplit(' ').next()?.parse::<i64>().ok()).sum()
    }

    pub fn resident_kib(&self) -> u64 {
        let status = fs::read_to_string(self.proc("status")).unwrap();
        let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).expect("the operator has died");
        line.trim_end_matches("kB").trim().parse().unwrap()
    }

    /// What each open descriptor leads to.
    pub fn descriptors(&self) -> Vec<PathBuf> {
        fs::read_dir(self.proc("fd")).unwrap().filter_map(|entry| fs::read_link(entry.ok()?.path()).ok()).collect()
    }

    /// The ports that it is connected to, other than the API server's.
    pub fn store_connections(&self) -> Vec<u16> {
        let (descriptors, table) = (self.descriptors(), fs::read_to_string(self.proc("net/tcp")).unwrap());
        let port = |address: &str| u16::from_str_radix(&address[address.len() - 4..], 16).unwrap();
        let rows = table.lines().skip(1).map(|line| line.split_whitespace().collect::<Vec<_>>());
        rows.filter(|row| descriptors.contains(&format!("socket:[{}]", row[9]).into()) && port(row[1]) != self.port)
            .map(|row| port(row[2]))
            .filter(|remote| *remote != self.to_api.port())
            .collect()
    }

    fn proc(&self, name: &str) -> String {
        format!("/proc/{}/{name}", self.server.pid())
    }
}

impl Drop for Operator {
    fn drop(&mut self) {
        clock::sweep_after(self.server.pid());
    }
}
