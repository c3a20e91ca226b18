//! A cluster with one real node: a kubelet, containerd and DNS in a sandbox, whose pods reach nothing but each other,
//! the API server and the ports that are exposed to them. Needs root.

mod settings;

use std::ffi::OsStr;
use std::fs;
use std::net::{Ipv4Addr, TcpListener};
use std::path::Path;
use std::process::Command;

use anyhow::Result;

use crate::cluster::{Cluster, Fsync};
use crate::image::Builder;
use crate::process::{Server, output};
use crate::programs::{ContainerTools, Program};
use crate::proxy::Proxy;
use crate::sandbox::Sandbox;

pub const NAME: &str = "node";

/// The name by which pods reach exposed ports. Only the cluster's DNS knows it, through the search path.
pub const HOST: &str = "stores.data";

/// Always there. It also keeps each pod's namespaces open.
pub const BUSYBOX: &str = "docker.io/library/busybox:1.37";

/// Ends everything on drop.
pub struct Node {
    kubelet: Server,
    _servers: Vec<Server>,
    _ways_to_the_api: [Proxy; 2],
    pub sandbox: Sandbox,
    pub cluster: Cluster,
}

impl Node {
    /// Returns once pods can run.
    pub fn start() -> Result<Self> {
        let sandbox = Sandbox::start()?;
        let cluster = Cluster::start_with(&[], Fsync::Off)?;
        let mut servers = Vec::from(cluster.start_workload_controllers()?);

        for (name, text) in settings::files(sandbox.folder(), &ContainerTools::install()?.network_plugins()) {
            fs::write(sandbox.folder().join(name), text)?;
        }
        output(sandbox.command("sh")?.args(["-ec", &settings::machine_script()]))?;
        // The first is where the kubeconfig points. The second is the Service, so no kube-proxy is needed.
        let ways = [relay(&sandbox, cluster.port(), cluster.port())?, relay(&sandbox, 443, cluster.port())?];

        let spawn =
            |name: &str, command: Command| Server::spawn(name, command, &sandbox.folder().join(format!("{name}.log")));
        servers.push(spawn("coredns", sandbox.command(Program::Coredns.path()?)?)?);
        let mut command = yielding(&sandbox, "containerd")?;
        command.arg("--config=containerd.toml");
        let containerd = spawn("containerd", command)?;
        Builder(&sandbox).busybox_with(BUSYBOX, &[], settings::PAUSE)?;
        containerd.wait_until("its socket", || sandbox.reach("/run/containerd/containerd.sock").exists())?;
        servers.push(containerd);
        load(&sandbox, BUSYBOX)?;

        let mut command = yielding(&sandbox, Program::Kubelet.path()?)?;
        command.args(["--config=kubelet.yaml", "--hostname-override", NAME, "--node-ip", settings::ADDRESS]);
        command.args(["--volume-plugin-dir=/var/lib/volume-plugins", "--kubeconfig"]).arg(cluster.kubeconfig());
        let kubelet = spawn("kubelet", command)?;
        kubelet.wait_until("a ready node", || is_schedulable(&cluster))?;
        cluster.wait_until_succeeds(&["get", "serviceaccount/default", "configmap/kube-root-ca.crt"])?;
        Ok(Self { kubelet, _servers: servers, _ways_to_the_api: ways, sandbox, cluster })
    }

    /// The kubelet's process. Containers run on while it is frozen.
    pub fn kubelet(&self) -> &Server {
        &self.kubelet
    }

    pub fn builder(&self) -> Builder<'_> {
        Builder(&self.sandbox)
    }

    /// Makes an image of [`Self::builder`] available to pods.
    pub fn load(&self, image: &str) -> Result<()> {
        load(&self.sandbox, image)
    }

    /// Lets pods reach a loopback port at the same port of [`HOST`], for as long as the result is kept.
    pub fn expose(&self, port: u16) -> Result<Proxy> {
        relay(&self.sandbox, port, port)
    }

    /// What the containers of a pod have printed: each line's time in RFC 3339, and its text.
    /// The API server has no way to the kubelet, so `kubectl logs` does not work.
    pub fn log(&self, namespace: &str, pod: &str) -> Vec<(String, String)> {
        let list = |folder: &Path| fs::read_dir(folder).into_iter().flatten().flatten();
        let prefix = format!("{namespace}_{pod}_");
        let pods = list(&self.sandbox.reach("/var/log/pods"));
        let pods = pods.filter(|folder| folder.file_name().to_string_lossy().starts_with(&prefix));
        let files = pods.flat_map(|pod| list(&pod.path())).flat_map(|container| list(&container.path()));
        let text: String = files.filter_map(|file| fs::read_to_string(file.path()).ok()).collect();
        let entry = |line: &str| match line.splitn(4, ' ').collect::<Vec<_>>()[..] {
            [time, _stream, _is_whole, text] => Some((time.into(), text.into())),
            _ => None,
        };
        text.lines().filter_map(entry).collect()
    }
}

/// All pods together get the CPU share of one thread, so a burst of container starts would starve those that run.
fn yielding(sandbox: &Sandbox, program: impl AsRef<OsStr>) -> Result<Command> {
    let mut command = sandbox.command("nice")?;
    command.arg("--adjustment=15").arg(program);
    Ok(command)
}

fn relay(sandbox: &Sandbox, port: u16, target_port: u16) -> Result<Proxy> {
    Proxy::on(sandbox.on_network(|| TcpListener::bind((Ipv4Addr::UNSPECIFIED, port)))?, target_port)
}

fn load(sandbox: &Sandbox, image: &str) -> Result<()> {
    let archive = Builder(sandbox).export(image)?;
    output(sandbox.command("ctr")?.args(["--namespace=k8s.io", "images", "import"]).arg(&archive))?;
    Ok(fs::remove_file(archive)?)
}

fn is_schedulable(cluster: &Cluster) -> bool {
    let state = r#"--output=jsonpath={.status.conditions[?(@.type=="Ready")].status}{.spec.taints}"#;
    output(cluster.kubectl().args(["get", "node", NAME, state, "--request-timeout=10s"])).is_ok_and(|it| it == "True")
}
