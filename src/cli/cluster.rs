//! Finding the cluster as kubectl does.

use std::path::PathBuf;

use clap::Args;
use kube::{
    Client, Config,
    config::{KubeConfigOptions, Kubeconfig},
};

use super::{Failure, exit};
use crate::transport;

#[derive(Args)]
#[command(next_help_heading = "Cluster")]
pub struct Cluster {
    /// The lock's namespace [default: the context's, or the pod's own]
    #[arg(short, long, global = true, value_parser = resource_name)]
    pub namespace: Option<String>,

    /// The kubeconfig context to use
    #[arg(long, global = true)]
    context: Option<String>,

    /// The kubeconfig file [default: $KUBECONFIG, ~/.kube/config, or the pod's service account]
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
}

impl Cluster {
    pub async fn connect(&self) -> Result<Client, Failure> {
        let unusable = |cause: String| {
            Failure::new(
                exit::UNAVAILABLE,
                format!("no API server to talk to: {cause}; check KUBECONFIG and --context"),
            )
        };
        let config = self.config().await.map_err(unusable)?;
        transport::client(config).map_err(|error| unusable(error.to_string()))
    }

    /// A kubeconfig that is named or there must work. Falling back could take the lock in another cluster.
    async fn config(&self) -> Result<Config, String> {
        let is_named = self.context.is_some() || std::env::var_os("KUBECONFIG").is_some_and(|path| !path.is_empty());
        let has_default = std::env::home_dir().is_some_and(|home| home.join(".kube/config").exists());
        let file = match &self.kubeconfig {
            Some(path) => Kubeconfig::read_from(path),
            None if is_named || has_default => Kubeconfig::read(),
            None => return Config::incluster().map_err(|_| "there is no kubeconfig, and this is not a pod".into()),
        };
        let file = file.map_err(|error| match error {
            // A parser quotes the lines around a mistake, and those may hold a token.
            kube::config::KubeconfigError::Parse(_) => {
                "the kubeconfig is not valid; `kubectl config view` says why".into()
            }
            error => error.to_string(),
        })?;
        let options = KubeConfigOptions { context: self.context.clone(), ..Default::default() };
        Config::from_custom_kubeconfig(file, &options).await.map_err(|error| error.to_string())
    }
}

/// Names go into URLs and selectors, so nothing else gets that far.
pub fn resource_name(text: &str) -> Result<String, String> {
    let name = text.trim();
    let is_label = |label: &str| {
        !label.is_empty()
            && label.trim_matches('-') == label
            && label.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-')
    };
    (name.len() <= 63 && name.split('.').all(is_label))
        .then(|| name.into())
        .ok_or_else(|| "a name is at most 63 lower-case letters and digits, with '-' or '.' between them".into())
}
