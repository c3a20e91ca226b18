//! The hardware and the programs' versions.

use std::{path::Path, process::Command, thread};

use anyhow::Result;
use k8s_openapi::jiff::Timestamp;
use serde_json::json;
use xtask::{
    process::output,
    programs::{Program, java_classpath},
};

use super::Table;
use crate::usage::field;

pub fn describe(binary: &Path) -> Result<Table> {
    let method = "Everything runs on this one machine, over loopback. Only ratios within one run carry over. etcd syncs to \
                  disk only with --fsync.";
    let mut table = Table::new("Machine and versions", method, &["What", "Value"]);
    let build = if cfg!(debug_assertions) { "DEBUG: the figures mean nothing" } else { "release" };
    let unknown = |_| "unknown".to_owned();
    table.row(json!(["Started", format!("{:.0}", Timestamp::now())]));
    table.row(json!(["Options", std::env::args().skip(1).filter(|it| it != "--bench").collect::<Vec<_>>().join(" ")]));
    table.row(json!(["Cores", thread::available_parallelism()?.to_string()]));
    table.row(json!(["CPU", field("/proc/cpuinfo", "model name").unwrap_or_else(unknown)]));
    table.row(json!(["Memory", field("/proc/meminfo", "MemTotal")?]));
    table.row(json!(["Build", build]));
    table.row(json!(["distlock", version(Command::new(binary))?]));
    for (name, program) in [
        ("Kubernetes", Program::KubeApiserver),
        ("etcd", Program::Etcd),
        ("Redis", Program::RedisServer),
        ("PostgreSQL", Program::Postgres),
        ("MySQL", Program::Mysqld),
        ("MariaDB", Program::Mariadbd),
        ("memcached", Program::Memcached),
        ("Java", Program::Java),
    ] {
        table.row(json!([name, program.command().and_then(version).unwrap_or_else(unknown)]));
    }
    let mut zookeeper = Program::Java.command()?;
    zookeeper.args(["-cp", &java_classpath()?, "org.apache.zookeeper.version.VersionInfoMain"]);
    table.row(json!(["ZooKeeper", version(zookeeper).unwrap_or_else(unknown)]));
    Ok(table)
}

/// The first word, other than a path, that has a digit on each side of a dot.
fn version(mut command: Command) -> Result<String> {
    let text = output(command.arg("--version"))?;
    let is_version = |word: &&str| {
        word.as_bytes().windows(3).any(|it| it[0].is_ascii_digit() && it[1] == b'.' && it[2].is_ascii_digit())
    };
    Ok(text
        .split_whitespace()
        .filter(|word| !word.contains('/'))
        .find(is_version)
        .unwrap_or("unknown")
        .trim_start_matches(['v', '='])
        .into())
}
