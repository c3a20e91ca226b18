//! The lock stores' real servers, each on a free loopback port.

pub mod sql;
pub mod zookeeper;

use std::fs;

use anyhow::Result;
use tempfile::TempDir;

use crate::cluster::{Fsync, etcd_command};
use crate::process::{Server, unprivileged};
use crate::programs::Program;
use crate::{free_port, scratch};

/// Ends its server and removes its files on drop.
pub struct Running {
    pub server: Server,
    pub port: u16,
    pub folder: TempDir,
}

/// Redis or Valkey. `settings` are lines of redis.conf. It keeps nothing across a restart unless they say so.
pub fn redis(program: Program, settings: &str, args: &[&str]) -> Result<Running> {
    let (folder, port) = (scratch("redis")?, free_port()?);
    let config = folder.path().join("redis.conf");
    fs::write(&config, format!("bind 127.0.0.1\nport {port}\nsave \"\"\nrepl-diskless-sync-delay 0\n{settings}\n"))?;
    let mut command = program.command()?;
    command.current_dir(&folder).arg(config).args(args);
    let server = Server::spawn("redis", command, &folder.path().join("log"))?;
    server.wait_for_port(port)?;
    Ok(Running { server, port, folder })
}

/// `files` are put in its working folder.
pub fn memcached(args: &[&str], files: &[(&str, &str)]) -> Result<Running> {
    let (folder, port) = (scratch("memcached")?, free_port()?);
    files.iter().try_for_each(|(name, text)| fs::write(folder.path().join(name), text))?;
    let mut command = Program::Memcached.command()?;
    command.args(["--listen=127.0.0.1", "--udp-port=0", "--threads=1", &format!("--port={port}")]).args(args);
    unprivileged(&mut command, folder.path())?;
    let server = Server::spawn("memcached", command, &folder.path().join("log"))?;
    server.wait_for_port(port)?;
    Ok(Running { server, port, folder })
}

/// An etcd with no TLS, and otherwise like a cluster's.
pub fn etcd(fsync: Fsync) -> Result<Running> {
    let (folder, port) = (scratch("etcd")?, free_port()?);
    let command = etcd_command(folder.path(), "http", port, fsync)?;
    let server = Server::spawn("etcd", command, &folder.path().join("log"))?;
    server.wait_for_port(port)?;
    Ok(Running { server, port, folder })
}
