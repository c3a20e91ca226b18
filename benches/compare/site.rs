//! A new namespace, with an operator of its own.

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};
use distlock::{
    api::{
        DistributedLock,
        condition::{Condition, READY},
    },
    transport,
};
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::{NamespaceResourceScope, api::core::v1::Namespace};
use kube::{Api, Client, Config, Resource, config::Kubeconfig};
use serde_json::{Value, json};
use tempfile::TempDir;
use xtask::{cluster::Cluster, process::Server};

use crate::{
    lock::Lock,
    timing::{patiently, until},
};

/// How many requests are under way at once, where there are many to make.
pub const WRITERS: usize = 16;

pub struct Site<'a> {
    pub cluster: &'a Cluster,
    pub namespace: String,
    pub client: Client,
    pub operator: Server,
    /// That of the commands that it makes.
    pub kubeconfig: PathBuf,
    binary: &'a Path,
    folder: TempDir,
}

impl<'a> Site<'a> {
    /// `kubeconfig` is the operator's.
    pub async fn start(cluster: &'a Cluster, binary: &'a Path, kubeconfig: &Path) -> Result<Self> {
        let (client, folder) = (connect(cluster.kubeconfig()).await?, xtask::scratch("site")?);
        let namespace = create_namespace(&client).await?;
        let mut command = distlock(cluster, binary, "operator", &namespace);
        command.env("KUBECONFIG", kubeconfig);
        let operator = start_operator(command, &folder, "leading")?;
        Ok(Self { cluster, namespace, client, operator, kubeconfig: cluster.kubeconfig().into(), binary, folder })
    }

    /// Replaces the operator with one that also serves a new namespace, and returns that.
    pub async fn add_namespace(&mut self) -> Result<String> {
        let added = create_namespace(&self.client).await?;
        let mut command = self.distlock("operator");
        command.args(["--watch-namespace", &self.namespace, "--watch-namespace", &added]);
        self.operator.kill()?;
        self.operator = start_operator(command, &self.folder, "leading")?;
        Ok(added)
    }

    pub fn start_standby(&self) -> Result<Server> {
        start_operator(self.distlock("operator"), &self.folder, "standing by")
    }

    pub fn distlock(&self, subcommand: &str) -> Command {
        self.distlock_in(&self.namespace, subcommand)
    }

    /// `distlock run ARGS -- true`.
    pub fn run_true(&self, args: &[&str]) -> Command {
        let mut command = self.distlock("run");
        command.args(args).args(["--", "true"]);
        command
    }

    pub fn distlock_in(&self, namespace: &str, subcommand: &str) -> Command {
        let mut command = distlock(self.cluster, self.binary, subcommand, namespace);
        command.env("KUBECONFIG", &self.kubeconfig);
        command
    }

    /// With no name, it lists all.
    pub fn kubectl_get(&self, lock: Option<&str>) -> Command {
        let mut command = self.cluster.kubectl();
        command.env("KUBECONFIG", &self.kubeconfig);
        command.args(["get", "dlock", "--namespace", &self.namespace]).args(lock);
        command
    }

    pub fn api<K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>>(&self) -> Api<K> {
        Api::namespaced(self.client.clone(), &self.namespace)
    }

    /// A new lock, once it is ready.
    pub async fn lock(&self, spec: Value) -> Result<Lock> {
        let (lock, mut ready) = (self.create(unique(), &spec).await?, None);
        let waited = until("a ready lock", async || {
            let ledger = self.api::<DistributedLock>().get(&lock.name).await?.status.unwrap_or_default();
            ready = Condition::find(&ledger.conditions, READY).cloned();
            Ok(ready.as_ref().is_some_and(Condition::holds))
        });
        waited.await.with_context(|| format!("its condition is {ready:?}"))?;
        Ok(lock)
    }

    /// New locks whose names begin with `prefix`. Does not wait for the operator.
    pub async fn locks(&self, prefix: &str, count: usize, spec: Value) -> Result<Vec<Lock>> {
        let creations = stream::iter(0..count).map(|index| self.create(format!("{prefix}-{index}"), &spec));
        creations.buffer_unordered(WRITERS).try_collect().await
    }

    async fn create(&self, name: String, spec: &Value) -> Result<Lock> {
        let object = DistributedLock::new(&name, serde_json::from_value(spec.clone())?);
        patiently("a new lock", async { Ok(self.api().create(&Default::default(), &object).await?) }).await?;
        let key = object.spec.key_for(&self.namespace, &name);
        Ok(Lock { client: self.client.clone(), namespace: self.namespace.clone(), name, key })
    }
}

pub async fn connect(kubeconfig: &Path) -> Result<Client> {
    let mut config = Config::from_custom_kubeconfig(Kubeconfig::read_from(kubeconfig)?, &Default::default()).await?;
    config.proxy_url = None;
    Ok(transport::client(config)?)
}

/// A new name, fit for any object or key.
pub fn unique() -> String {
    format!("b{:012x}", fastrand::u64(..1 << 48))
}

async fn create_namespace(client: &Client) -> Result<String> {
    let name = unique();
    let object: Namespace = serde_json::from_value(json!({"metadata": {"name": name}}))?;
    transport::call(Api::all(client.clone()).create(&Default::default(), &object)).await?;
    Ok(name)
}

fn distlock(cluster: &Cluster, binary: &Path, subcommand: &str, namespace: &str) -> Command {
    let mut command = Command::new(binary);
    cluster.aim(&mut command);
    command.env_remove("RUST_LOG").args([subcommand, "--namespace", namespace]);
    command
}

fn start_operator(command: Command, folder: &TempDir, role: &str) -> Result<Server> {
    let operator = Server::spawn("the operator", command, &folder.path().join(unique()))?;
    operator.wait_until(role, || operator.log().contains(role))?;
    Ok(operator)
}
