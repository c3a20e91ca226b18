//! Real ZooKeeper servers, and a plain client to look into them.

use std::{
    fs,
    io::{Read, Write},
    net::TcpStream,
    path::Path,
    process::Command,
    sync::LazyLock,
    time::Duration,
};

use serde_json::{Value, json};
use tempfile::TempDir;
use xtask::{free_port, process::Server, programs::Program};
use zookeeper_client::{Acls, Client, CreateMode, Error, Stat};

use crate::{
    harness::{block_on, eventually},
    suite::Subject,
};

/// Sweeps empty containers ten times a second.
pub static SINGLE: LazyLock<ZooKeeper> = LazyLock::new(|| ZooKeeper::single(|_| String::new()));
pub static ENSEMBLE: LazyLock<ZooKeeper> = LazyLock::new(ZooKeeper::ensemble);

pub const MAX_SESSION: Duration = Duration::from_secs(40);

pub struct ZooKeeper {
    pub servers: Vec<Server>,
    pub ports: Vec<u16>,
    _folder: TempDir,
}

/// Somebody else's session.
pub struct Outsider(pub Client);

impl ZooKeeper {
    /// `configure` may put files in the server's folder, and returns more lines for zoo.cfg.
    pub fn single(configure: impl FnOnce(&Path) -> String) -> Self {
        let folder = xtask::scratch("zookeeper").unwrap();
        Self::start(1, &configure(folder.path()), folder)
    }

    pub fn ensemble() -> Self {
        let member = |id| format!("server.{id}=127.0.0.1:{}:{}\n", free_port().unwrap(), free_port().unwrap());
        Self::start(3, &(1..=3).map(member).collect::<String>(), xtask::scratch("zookeeper").unwrap())
    }

    pub fn subject(&self, recipe: &'static str) -> Subject {
        Subject::new(&self.ports, move |ports| backend(ports, recipe))
    }

    pub fn outsider(&self) -> Outsider {
        let connector = Client::connector().with_session_timeout(MAX_SESSION);
        Outsider(block_on(connector.connect(&url(&self.ports))).unwrap())
    }

    pub fn leader(&self) -> usize {
        (0..self.ports.len()).find(|index| self.mode(*index).as_deref() == Some("leader")).unwrap()
    }

    pub fn wait_until_serving(&self, index: usize) {
        self.servers[index].wait_until("it serves", || self.mode(index).is_some()).unwrap();
    }

    fn start(count: usize, extra: &str, folder: TempDir) -> Self {
        let ports: Vec<_> = (0..count).map(|_| free_port().unwrap()).collect();
        let start = |(index, port): (usize, &u16)| {
            let data = folder.path().join(index.to_string());
            fs::create_dir(&data).unwrap();
            fs::write(data.join("myid"), (index + 1).to_string()).unwrap();
            let config = format!(
                "dataDir={}\nclientPortAddress=127.0.0.1\nclientPort={port}\nadmin.enableServer=false\n\
                 tickTime=500\ninitLimit=120\nsyncLimit=40\nmaxSessionTimeout={}\nmaxClientCnxns=0\n\
                 forceSync=no\npreAllocSize=1024\n4lw.commands.whitelist=srvr\n{extra}",
                data.display(),
                MAX_SESSION.as_millis(),
            );
            fs::write(data.join("zoo.cfg"), config).unwrap();
            let mut command = java();
            command.args(["-Dznode.container.checkIntervalMs=100", "-Dznode.container.maxPerMinute=1000000"]);
            if folder.path().join("jaas.conf").exists() {
                command.arg(format!("-Djava.security.auth.login.config={}/jaas.conf", folder.path().display()));
            }
            command.arg("org.apache.zookeeper.server.quorum.QuorumPeerMain").arg(data.join("zoo.cfg"));
            Server::spawn("zookeeper", command, &data.join("log")).unwrap()
        };
        let zookeeper = Self { servers: ports.iter().enumerate().map(start).collect(), ports, _folder: folder };
        (0..count).for_each(|index| zookeeper.wait_until_serving(index));
        zookeeper
    }

    fn mode(&self, index: usize) -> Option<String> {
        let mut stream = TcpStream::connect(("127.0.0.1", self.ports[index])).ok()?;
        stream.set_read_timeout(Some(Duration::from_secs(2))).ok()?;
        stream.write_all(b"srvr").ok()?;
        let mut reply = String::new();
        stream.read_to_string(&mut reply).ok()?;
        reply.lines().find_map(|line| line.strip_prefix("Mode: ")).map(String::from)
    }
}

impl Outsider {
    pub fn create(&self, path: &str, data: &str, mode: CreateMode) {
        let parent = path.rsplit_once('/').unwrap().0;
        if !parent.is_empty() {
            block_on(self.0.mkdir(parent, &CreateMode::Persistent.with_acls(Acls::anyone_all()))).unwrap();
        }
        block_on(self.0.create(path, data.as_bytes(), &mode.with_acls(Acls::anyone_all()))).unwrap();
    }

    pub fn delete(&self, path: &str) {
        block_on(self.0.delete(path, None)).unwrap();
    }

    pub fn get(&self, path: &str) -> Option<(String, Stat)> {
        match block_on(self.0.get_data(path)) {
            Err(Error::NoNode) => None,
            node => node.map(|(data, stat)| Some((String::from_utf8(data).unwrap(), stat))).unwrap(),
        }
    }

    pub fn children(&self, path: &str) -> Vec<String> {
        match block_on(self.0.list_children(path)) {
            Err(Error::NoNode) => Vec::new(),
            children => children.unwrap(),
        }
    }

    /// The path of the only lock node, in any recipe.
    pub fn lock_node(&self, key: &str) -> String {
        match &self.children(key)[..] {
            [] => key.into(),
            [name] => format!("{key}/{name}"),
            many => panic!("more than one node: {many:?}"),
        }
    }

    pub fn until_children(&self, path: &str, count: usize) {
        eventually(&format!("{path} has {count} children"), || self.children(path).len() == count);
    }
}

pub fn url(ports: &[u16]) -> String {
    ports.iter().map(|port| format!("127.0.0.1:{port}")).collect::<Vec<_>>().join(",")
}

pub fn backend(ports: &[u16], recipe: &str) -> Value {
    json!({"zookeeper": {"url": url(ports), "recipe": recipe}})
}

/// A JVM that starts quickly and stays small.
pub fn java() -> Command {
    let mut command = Program::Java.command().unwrap();
    command.args(["-Xmx192m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData"]);
    command.args(["-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-cp", &xtask::programs::java_classpath().unwrap()]);
    command
}
