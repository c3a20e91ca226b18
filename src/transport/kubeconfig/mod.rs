//! Finding the cluster, the user and the namespace by kubectl's rules. docs/cluster.md lists them.

mod file;
mod pod;
mod validate;

use std::{
    env, fs,
    path::{Path, PathBuf},
    time::Duration,
};

use http::Uri;
use kube::{
    Config,
    config::{AuthInfo, Cluster, ExecAuthCluster},
};
use percent_encoding::percent_decode_str;
use url::Url;

pub(super) use self::file::{Origin, parse_yaml};
use self::{
    file::{Context, Kubeconfig, decode_base64},
    pod::Pod,
};
use super::{ConnectError, proxy, tls};

/// The extension of a cluster that is meant for its credential plugin.
const PLUGIN_EXTENSION: &str = "client.authentication.k8s.io/exec";

/// How [`connect`](super::connect) finds the cluster. The default is what kubectl does when it has no flags.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// As `--kubeconfig`.
    pub kubeconfig: Option<PathBuf>,
    /// As `--context`.
    pub context: Option<String>,
    /// As `--namespace`. It becomes the client's default namespace.
    pub namespace: Option<String>,
    /// The longest pause that a `Retry-After` header can impose. The default is a minute.
    pub retry_after_limit: Option<Duration>,
}

/// What a client is made from.
pub(super) struct Found {
    pub config: Config,
    /// Where the user is written, if in a kubeconfig.
    pub origin: Option<Origin>,
}

pub(super) fn find(options: &Options) -> Result<Found, ConnectError> {
    let kubeconfig = Kubeconfig::load(options.kubeconfig.as_deref())?;
    let context = kubeconfig.context(options.context.as_deref())?;
    let cluster = kubeconfig.cluster(&context.cluster)?;
    let (user, origin) = kubeconfig.user(&context.user)?;
    validate::cluster(&cluster).map_err(|fault| ConnectError(format!("the cluster {:?} {fault}", context.cluster)))?;
    validate::user(&user).map_err(|fault| ConnectError(format!("the user {:?} {fault}", context.user)))?;

    let pod = Pod::detect();
    let server = cluster.server.clone().or_else(|| fallback_server(pod.as_ref(), &user));
    let mut config = match (server, &pod) {
        (Some(server), _) => configure(&server, cluster, user)?,
        // The pod's account would stand in for neither of these.
        (None, Some(pod)) if user.impersonate.is_none() && cluster.proxy_url.is_none() => pod.config()?,
        (None, _) => return Err(kubeconfig.no_server(&context)),
    };
    if config.proxy_url.is_none() {
        config.proxy_url = proxy::from_environment(&config.cluster_url)?;
    }
    config.default_namespace = namespace(options, context, pod.as_ref())?;
    Ok(Found { config, origin })
}

/// An environment variable, unless it is empty.
pub(super) fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

/// In a pod, `KUBERNETES_MASTER` counts only if the kubeconfig has credentials to send there.
fn fallback_server(pod: Option<&Pod>, user: &AuthInfo) -> Option<String> {
    let server = variable("KUBERNETES_MASTER")?;
    let would_log_in = server.starts_with("https://") && has_credentials(user);
    (pod.is_none() || would_log_in || user.impersonate.is_some()).then_some(server)
}

fn namespace(options: &Options, context: Context, pod: Option<&Pod>) -> Result<String, ConnectError> {
    let named = options.namespace.clone().filter(|name| !name.is_empty()).or(context.namespace);
    let namespace = named.or_else(|| pod?.namespace()).unwrap_or_else(|| "default".into());
    // The name becomes part of every request's path.
    if namespace.chars().all(|it| it.is_ascii_alphanumeric() || it == '-') {
        Ok(namespace)
    } else {
        Err(ConnectError(format!("{namespace:?} cannot be the name of a namespace; correct it, or pass --namespace")))
    }
}

fn configure(server: &str, cluster: Cluster, user: AuthInfo) -> Result<Config, ConnectError> {
    let url = server_url(server).ok_or_else(invalid_server)?;
    let address = format!("{}{}", url.origin().ascii_serialization(), url.path());
    let mut config = Config::new(address.parse::<Uri>().map_err(|_| invalid_server())?);
    config.proxy_url = cluster.proxy_url.as_deref().map(proxy::from_kubeconfig).transpose()?;
    if url.scheme() == "https" {
        configure_tls(&mut config, server, cluster, user)?;
    } else {
        // No credential of the user's is sent in clear text.
        config.auth_info = AuthInfo {
            impersonate: user.impersonate,
            impersonate_uid: user.impersonate_uid,
            impersonate_groups: user.impersonate_groups,
            impersonate_user_extra: user.impersonate_user_extra,
            ..AuthInfo::default()
        };
    }
    if !url.username().is_empty() {
        let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        config.auth_info.username = Some(decode(url.username()));
        config.auth_info.password = Some(decode(url.password().unwrap_or_default()).into());
    }
    Ok(config)
}

fn configure_tls(config: &mut Config, server: &str, cluster: Cluster, mut user: AuthInfo) -> Result<(), ConnectError> {
    if !has_credentials(&user) {
        return Err(ConnectError::new("the context has no credentials; check that its user is in the kubeconfig"));
    }
    let authority = authority(&cluster)?;
    config.accept_invalid_certs = cluster.insecure_skip_tls_verify == Some(true);
    if config.accept_invalid_certs && authority.is_some() {
        return Err(ConnectError::new(
            "the cluster has a certificate authority and insecure-skip-tls-verify; keep one",
        ));
    }
    config.root_cert = authority.as_deref().map(tls::authorities).transpose()?;
    config.root_cert_file = cluster.certificate_authority.map(PathBuf::from);
    config.tls_server_name.clone_from(&cluster.tls_server_name);
    if let Some(plugin) = &mut user.exec {
        let extension = cluster.extensions.into_iter().flatten().find(|it| it.name == PLUGIN_EXTENSION);
        plugin.cluster = Some(ExecAuthCluster {
            server: Some(server.into()),
            insecure_skip_tls_verify: config.accept_invalid_certs.then_some(true),
            certificate_authority_data: authority,
            proxy_url: cluster.proxy_url,
            tls_server_name: cluster.tls_server_name,
            config: Some(extension.map(|it| it.extension).unwrap_or_default()),
        });
    }
    config.auth_info = user;
    Ok(())
}

/// The cluster's certificate authority, as PEM.
fn authority(cluster: &Cluster) -> Result<Option<Vec<u8>>, ConnectError> {
    let data = cluster.certificate_authority_data.as_deref();
    data_or_file(data, cluster.certificate_authority.as_deref(), "certificate-authority")
}

/// Reads a setting that a kubeconfig gives either as base64 in `FIELD-data`, or as the path of a file in `FIELD`.
pub(super) fn data_or_file(
    data: Option<&str>,
    path: Option<&str>,
    field: &str,
) -> Result<Option<Vec<u8>>, ConnectError> {
    match (data, path) {
        (Some(data), _) => decode_base64(data, &format!("{field}-data")).map(Some),
        (None, Some(path)) => read(Path::new(path), field).map(Some),
        (None, None) => Ok(None),
    }
}

/// Reads the file that `field` names.
pub(super) fn read(path: &Path, field: &str) -> Result<Vec<u8>, ConnectError> {
    fs::read(path).map_err(|error| ConnectError(format!("cannot read the {field} {}: {error}", path.display())))
}

/// Without a scheme, a server is a host and a port that speak plain HTTP.
fn server_url(server: &str) -> Option<Url> {
    if server.contains("://") {
        Url::parse(server).ok().filter(|url| matches!(url.scheme(), "http" | "https"))
    } else {
        Url::parse(&format!("http://{server}")).ok().filter(|url| url.path() == "/")
    }
}

/// The address is not repeated, as it may hold a password.
fn invalid_server() -> ConnectError {
    ConnectError::new("the cluster's server is not a URL; write it as https://HOST:PORT")
}

fn has_credentials(user: &AuthInfo) -> bool {
    let has_token = user.token.is_some() || user.token_file.is_some();
    let has_certificate = user.client_certificate.is_some() || user.client_certificate_data.is_some();
    has_token || has_certificate || user.username.is_some() || user.exec.is_some() || user.auth_provider.is_some()
}
