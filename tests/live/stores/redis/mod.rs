//! Redis and Valkey: one server, Sentinel, Cluster and Redlock.

mod single;

use std::{fs, sync::LazyLock, time::Duration};

use redis::{FromRedisValue, RedisResult};
use serde_json::json;
use tempfile::TempDir;
use xtask::{process::Server, programs::Program};

use crate::suite::Subject;

/// For tests that only read and write keys of their own.
static REDIS: LazyLock<Redis> = LazyLock::new(Redis::start);

/// One server, which keeps nothing across a restart unless its settings say so.
pub struct Redis {
    pub server: Server,
    pub port: u16,
    _folder: TempDir,
}

impl Redis {
    pub fn start() -> Self {
        Self::with("")
    }

    /// `settings` are lines of redis.conf.
    pub fn with(settings: &str) -> Self {
        Self::launch(Program::RedisServer, settings, &[])
    }

    pub fn url(&self) -> String {
        url(self.port)
    }

    pub fn subject(&self) -> Subject {
        Subject::new(&[self.port], |ports| json!({"redis": {"url": url(ports[0])}}))
    }

    #[track_caller]
    pub fn query<T: FromRedisValue>(&self, args: &[&str]) -> T {
        self.try_query(args).unwrap()
    }

    pub fn try_query<T: FromRedisValue>(&self, args: &[&str]) -> RedisResult<T> {
        let mut connection = redis::Client::open(self.url())?.get_connection_with_timeout(Duration::from_secs(20))?;
        redis::cmd(args[0]).arg(&args[1..]).query(&mut connection)
    }

    fn launch(program: Program, settings: &str, args: &[&str]) -> Self {
        let (folder, port) = (xtask::scratch("redis").unwrap(), xtask::free_port().unwrap());
        let config = folder.path().join("redis.conf");
        fs::write(&config, format!("bind 127.0.0.1\nport {port}\nsave \"\"\n{settings}\n")).unwrap();
        let mut command = program.command().unwrap();
        command.current_dir(&folder).arg(config).args(args);
        let server = Server::spawn("redis", command, &folder.path().join("log")).unwrap();
        let redis = Self { server, port, _folder: folder };
        redis.wait_until_up();
        redis
    }

    fn wait_until_up(&self) {
        let is_up = || self.try_query::<()>(&["PING"]).err().is_none_or(|error| error.code() == Some("NOAUTH"));
        self.server.wait_until("it answers", is_up).unwrap();
    }
}

fn url(port: u16) -> String {
    format!("redis://127.0.0.1:{port}")
}
