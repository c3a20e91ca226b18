//! A Kubernetes control plane on loopback: etcd and kube-apiserver, with no nodes.

use std::fs::{self, File, Permissions};
use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use tempfile::{NamedTempFile, TempDir};

use crate::certs::{Authority, Identity};
use crate::process::{Server, output};
use crate::programs::Program;
use crate::{free_port, scratch};

/// Where pods look for the API server: the first address of the Service range.
pub(crate) const SERVICE_ADDRESS: &str = "10.96.0.1";

/// Asked for this name, the API server shows a certificate that signs itself and is marked as a CA.
pub const SELF_SIGNED_NAME: &str = "self-signed.test";
/// Asked for this name, it shows that same certificate, which does not list it.
pub const UNLISTED_NAME: &str = "unlisted.test";
/// Asked for this name, it shows another such certificate, which has expired.
pub const EXPIRED_NAME: &str = "expired.test";

/// Variables that would lead a Kubernetes client somewhere other than its kubeconfig says.
const DETOURS: [&str; 11] = [
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "ALL_PROXY",
    "http_proxy",
    "https_proxy",
    "all_proxy",
    "KUBERNETES_MASTER",
    "KUBERNETES_SERVICE_HOST",
    "KUBERNETES_SERVICE_PORT",
    "KUBERC",
    "POD_NAMESPACE",
];

/// Whether etcd syncs each write to disk, as that of a real cluster does.
#[derive(Clone, Copy, PartialEq)]
pub enum Fsync {
    On,
    Off,
}

/// Ends its servers and removes its files on drop.
pub struct Cluster {
    api_server: Server,
    etcd: Server,
    etcd_port: u16,
    port: u16,
    authority: Authority,
    admin_token: String,
    kubeconfig: PathBuf,
    kubectl: PathBuf,
    folder: TempDir,
}

impl Cluster {
    /// Starts the servers, and returns once the API server is ready.
    pub fn start() -> Result<Self> {
        Self::start_with_fsync(Fsync::Off)
    }

    pub fn start_with_fsync(fsync: Fsync) -> Result<Self> {
        // No controller makes the default account, without which this plugin refuses every pod.
        Self::start_with(&["--disable-admission-plugins=ServiceAccount"], fsync)
    }

    pub(crate) fn start_with(api_server_flags: &[&str], fsync: Fsync) -> Result<Self> {
        let kubectl = Program::Kubectl.path()?;
        let folder = scratch("cluster")?;
        let dir = folder.path();
        fs::set_permissions(dir, Permissions::from_mode(0o700))?;
        let authority = write_certificates(dir, "api")?;
        for name in ["etcd", "accounts"] {
            write_certificates(dir, name)?;
        }
        let (now, year) = (SystemTime::now(), Duration::from_hours(365 * 24));
        for (name, end) in [(SELF_SIGNED_NAME, now + year), (EXPIRED_NAME, now - year)] {
            write_identity(dir, name, &Identity::self_signed(name, end)?)?;
        }
        let admin_token = random_token()?;
        fs::write(dir.join("tokens.csv"), format!("{admin_token},admin,admin,system:masters\n"))?;

        let (port, etcd_port) = (free_port()?, free_port()?);
        let etcd = start_etcd(dir, etcd_port, fsync)?;
        let api_server = start_api_server(dir, port, etcd_port, api_server_flags)?;
        let kubeconfig = write_kubeconfig(dir, port, &admin_token, "default")?;
        let cluster = Self { api_server, etcd, etcd_port, port, authority, admin_token, kubeconfig, kubectl, folder };
        cluster.wait_until_ready()?;
        Ok(cluster)
    }

    /// An administrator's kubeconfig.
    pub fn kubeconfig(&self) -> &Path {
        &self.kubeconfig
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    /// It signs the API server's usual certificate, and the API server accepts the clients that it signs.
    pub fn authority(&self) -> &Authority {
        &self.authority
    }

    /// The certificate, as PEM, that the API server shows for `api` (the usual one) or one of the names above.
    pub fn certificate(&self, name: &str) -> Result<String> {
        Ok(fs::read_to_string(self.folder.path().join(format!("{name}.crt")))?)
    }

    /// Saves a snapshot of etcd for [`Self::restore`].
    pub fn back_up(&self) -> Result<()> {
        let mut save = self.etcdctl()?;
        save.arg(format!("--endpoints=https://127.0.0.1:{}", self.etcd_port));
        save.args(["--cacert=etcd-ca.crt", "--cert=etcd.crt", "--key=etcd.key", "snapshot", "save", "snapshot"]);
        output(&mut save).map(drop)
    }

    /// Stops the servers, takes etcd back to the snapshot with its revisions, and returns once they are ready again.
    pub fn restore(&self) -> Result<()> {
        self.api_server.kill()?;
        self.etcd.kill()?;
        fs::remove_dir_all(self.folder.path().join("etcd"))?;
        output(self.etcdctl()?.args(["snapshot", "restore", "snapshot", "--data-dir=etcd"]))?;
        self.etcd.restart()?;
        self.etcd.wait_for_port(self.etcd_port)?;
        self.api_server.restart()?;
        self.wait_until_ready()
    }

    fn etcdctl(&self) -> Result<Command> {
        let mut command = Program::Etcdctl.command()?;
        command.current_dir(&self.folder).env_clear();
        Ok(command)
    }

    /// The API server's process. After a restart, call [`Self::wait_until_ready`].
    pub fn api_server(&self) -> &Server {
        &self.api_server
    }

    /// kubectl, as the administrator.
    pub fn kubectl(&self) -> Command {
        let mut command = Command::new(&self.kubectl);
        self.aim(&mut command);
        command.env("HOME", self.folder.path());
        command
    }

    /// Helm, as the administrator.
    pub fn helm(&self) -> Result<Command> {
        let mut command = Program::Helm.command()?;
        // Helm's own variables can name another cluster.
        self.aim(command.env_clear().env("HOME", self.folder.path()));
        Ok(command)
    }

    /// Points any Kubernetes client at this cluster, as the administrator.
    pub fn aim(&self, command: &mut Command) {
        command.env("KUBECONFIG", &self.kubeconfig).env("KUBECACHEDIR", self.folder.path().join("kubectl-cache"));
        for variable in DETOURS {
            command.env_remove(variable);
        }
    }

    /// An administrator's kubeconfig that goes through a proxy's port.
    pub fn kubeconfig_via(&self, port: u16) -> Result<PathBuf> {
        write_kubeconfig(self.folder.path(), port, &self.admin_token, "default")
    }

    /// A kubeconfig for a service account, which is created if need be. The namespace must exist.
    pub fn kubeconfig_for(&self, namespace: &str, service_account: &str) -> Result<PathBuf> {
        let create = |kind| {
            let mut command = self.kubectl();
            command.args(["create", kind, service_account, "--namespace", namespace, "--request-timeout=60s"]);
            command
        };
        if let Err(error) = output(&mut create("serviceaccount"))
            && !error.to_string().contains("already exists")
        {
            return Err(error);
        }
        let token = output(create("token").arg("--duration=24h"))?;
        write_kubeconfig(self.folder.path(), self.port, token.trim(), namespace)
    }

    /// Starts a kube-scheduler, which contends for the given Lease with client-go's leader election.
    pub fn start_scheduler(&self, lease_namespace: &str, lease_name: &str, lease_seconds: u32) -> Result<Server> {
        let lease_ms = u64::from(lease_seconds) * 1000;
        let mut command = Program::KubeScheduler.command()?;
        command.args([
            format!("--leader-elect-resource-namespace={lease_namespace}"),
            format!("--leader-elect-resource-name={lease_name}"),
            // The proportions of client-go's defaults: 15, 10 and 2 seconds.
            format!("--leader-elect-lease-duration={lease_ms}ms"),
            format!("--leader-elect-renew-deadline={}ms", lease_ms * 10 / 15),
            format!("--leader-elect-retry-period={}ms", lease_ms * 2 / 15),
        ]);
        self.start_component("kube-scheduler", command)
    }

    /// Starts the controllers that finish deleting namespaces and collect orphans.
    /// Install CRDs first: the garbage collector looks for new kinds only every 30 seconds.
    pub fn start_controller_manager(&self) -> Result<Server> {
        let mut command = Program::KubeControllerManager.command()?;
        command.args(["--leader-elect=false", "--controllers=namespace-controller,garbage-collector-controller"]);
        self.start_component("kube-controller-manager", command)
    }

    /// Starts the controllers that make pods, and a scheduler to place them.
    pub(crate) fn start_workload_controllers(&self) -> Result<[Server; 2]> {
        let mut controllers = Program::KubeControllerManager.command()?;
        controllers.arg("--root-ca-file").arg(self.folder.path().join("api-ca.crt"));
        controllers.args(["--leader-elect=false", "--kube-api-qps=500", "--kube-api-burst=500"]).arg(
            "--controllers=namespace,garbagecollector,serviceaccount,root-ca-cert-publisher,clusterrole-aggregation,\
             deployment,replicaset,statefulset,job,cronjob,disruption,nodelifecycle,podgc,endpointslice",
        );
        let mut scheduler = Program::KubeScheduler.command()?;
        scheduler.arg("--leader-elect=false");
        Ok([
            self.start_component("kube-controller-manager", controllers)?,
            self.start_component("kube-scheduler", scheduler)?,
        ])
    }

    /// Applies the CRDs in `dir`, and waits until they are served.
    pub fn install_crds(&self, dir: impl AsRef<Path>) -> Result<()> {
        let mut apply = self.kubectl();
        apply.args(["apply", "--server-side", "--request-timeout=60s", "--output=name", "--filename"]);
        let applied = output(apply.arg(dir.as_ref()))?;
        let crds =
            applied.lines().filter_map(|name| name.strip_prefix("customresourcedefinition.apiextensions.k8s.io/"));
        for crd in crds {
            // Only an established CRD can be listed, and kubectl finds it only once discovery has it too.
            self.wait_until_succeeds(&["get", crd])?;
        }
        Ok(())
    }

    pub fn wait_until_ready(&self) -> Result<()> {
        self.api_server.wait_for_port(self.port)?;
        self.wait_until_succeeds(&["get", "--raw=/readyz"])?;
        self.wait_until_succeeds(&["get", "--raw=/api/v1/namespaces/default"])
    }

    pub(crate) fn wait_until_succeeds(&self, args: &[&str]) -> Result<()> {
        let mut last_error = String::new();
        let succeeds = || {
            let result = output(self.kubectl().args(args).arg("--request-timeout=10s"));
            result.map_err(|error| last_error = format!("{error:#}")).is_ok()
        };
        self.api_server.wait_until(&format!("kubectl {}", args.join(" ")), succeeds).context(last_error)
    }

    fn start_component(&self, name: &str, mut command: Command) -> Result<Server> {
        self.aim(&mut command);
        command.arg("--secure-port=0").arg("--kubeconfig").arg(&self.kubeconfig);
        let (_, log) = NamedTempFile::with_prefix_in(format!("{name}-log-"), &self.folder)?.keep()?;
        Server::spawn(name, command, &log)
    }
}

/// etcd demands a client certificate, as any local user can reach a loopback port.
fn start_etcd(dir: &Path, port: u16, fsync: Fsync) -> Result<Server> {
    let mut command = etcd_command(dir, "https", port, fsync)?;
    for side in ["--", "--peer-"] {
        let flags = ["cert-file=etcd.crt", "key-file=etcd.key", "trusted-ca-file=etcd-ca.crt", "client-cert-auth"];
        command.args(flags.map(|flag| format!("{side}{flag}")));
    }
    let etcd = Server::spawn("etcd", command, &dir.join("etcd.log"))?;
    etcd.wait_for_port(port)?;
    Ok(etcd)
}

pub(crate) fn etcd_command(dir: &Path, scheme: &str, port: u16, fsync: Fsync) -> Result<Command> {
    let (url, peer_url) = (format!("{scheme}://127.0.0.1:{port}"), format!("{scheme}://127.0.0.1:{}", free_port()?));
    let mut command = Program::Etcd.command()?;
    command.current_dir(dir).env_clear().args([
        "--data-dir=etcd",
        "--enable-grpc-gateway=false",
        // A lone member waits out one election timeout at its start.
        "--heartbeat-interval=20",
        "--election-timeout=200",
        &format!("--listen-client-urls={url}"),
        &format!("--advertise-client-urls={url}"),
        &format!("--listen-peer-urls={peer_url}"),
        &format!("--initial-advertise-peer-urls={peer_url}"),
        &format!("--initial-cluster=default={peer_url}"),
    ]);
    command.args((fsync == Fsync::Off).then_some("--unsafe-no-fsync"));
    if cfg!(target_arch = "aarch64") {
        command.env("ETCD_UNSUPPORTED_ARCH", "arm64");
    }
    Ok(command)
}

fn start_api_server(dir: &Path, port: u16, etcd_port: u16, flags: &[&str]) -> Result<Server> {
    let mut command = Program::KubeApiserver.command()?;
    command.current_dir(dir).env_clear().args([
        &format!("--etcd-servers=https://127.0.0.1:{etcd_port}"),
        "--etcd-cafile=etcd-ca.crt",
        "--etcd-certfile=etcd.crt",
        "--etcd-keyfile=etcd.key",
        &format!("--secure-port={port}"),
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        // The reconciler refuses a loopback address.
        "--endpoint-reconciler-type=none",
        "--tls-cert-file=api.crt",
        "--tls-private-key-file=api.key",
        &format!("--tls-sni-cert-key={SELF_SIGNED_NAME}.crt,{SELF_SIGNED_NAME}.key:{SELF_SIGNED_NAME},{UNLISTED_NAME}"),
        &format!("--tls-sni-cert-key={EXPIRED_NAME}.crt,{EXPIRED_NAME}.key"),
        "--client-ca-file=api-ca.crt",
        "--anonymous-auth=false",
        "--token-auth-file=tokens.csv",
        "--authorization-mode=RBAC",
        "--service-account-issuer=https://kubernetes.default.svc",
        "--service-account-key-file=accounts.crt",
        "--service-account-signing-key-file=accounts.key",
        "--service-cluster-ip-range=10.96.0.0/24",
        "--profiling=false",
    ]);
    command.args(flags);
    Server::spawn("kube-apiserver", command, &dir.join("kube-apiserver.log"))
}

fn write_certificates(dir: &Path, name: &str) -> Result<Authority> {
    let authority = Authority::new()?;
    fs::write(dir.join(format!("{name}-ca.crt")), &authority.ca_pem)?;
    write_identity(dir, name, &authority.issue_for(name, &[SERVICE_ADDRESS])?)?;
    Ok(authority)
}

fn write_identity(dir: &Path, name: &str, identity: &Identity) -> Result<()> {
    fs::write(dir.join(format!("{name}.crt")), &identity.cert_pem)?;
    Ok(fs::write(dir.join(format!("{name}.key")), &identity.key_pem)?)
}

fn write_kubeconfig(dir: &Path, port: u16, token: &str, namespace: &str) -> Result<PathBuf> {
    let (mut file, path) = NamedTempFile::with_prefix_in("kubeconfig-", dir)?.keep()?;
    let authority = dir.join("api-ca.crt");
    write!(
        file,
        "apiVersion: v1
kind: Config
current-context: xtask
clusters:
- name: xtask
  cluster:
    server: https://127.0.0.1:{port}
    certificate-authority: {authority:?}
users:
- name: xtask
  user:
    token: {token:?}
contexts:
- name: xtask
  context:
    cluster: xtask
    user: xtask
    namespace: {namespace:?}
"
    )?;
    Ok(path)
}

fn random_token() -> Result<String> {
    let mut bytes = [0; 16];
    File::open("/dev/urandom")?.read_exact(&mut bytes)?;
    Ok(format!("{:032x}", u128::from_ne_bytes(bytes)))
}
