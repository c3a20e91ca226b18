//! Finding the cluster as kubectl does.

use std::{path::PathBuf, time::Duration};

use clap::{
    Args,
    builder::{OsStringValueParser, TypedValueParser},
};
use kube::Client;

use super::{
    Failure, exit,
    hints::{Hints, quoted},
    values::resource_name,
};
use crate::transport::{self, Options};

#[derive(Args, Clone)]
#[command(next_help_heading = "Cluster")]
pub struct Cluster {
    /// Your namespace, and the lock's too unless you write it as NAMESPACE/NAME [default: the context's, or the
    /// pod's own]
    #[arg(short, long, global = true, value_parser = resource_name)]
    pub namespace: Option<String>,

    /// The kubeconfig context to use
    #[arg(long, global = true)]
    context: Option<String>,

    /// The kubeconfig file [default: $KUBECONFIG, ~/.kube/config, or the pod's service account]
    #[arg(long, global = true, value_name = "FILE", value_parser = OsStringValueParser::new().map(PathBuf::from))]
    kubeconfig: Option<PathBuf>,
}

impl Cluster {
    /// With no limit, as a credential plugin may be waiting for a person to log in.
    pub async fn connect(&self) -> Result<Client, Failure> {
        self.connect_within(Duration::MAX).await
    }

    pub async fn connect_within(&self, limit: Duration) -> Result<Client, Failure> {
        let too_slow = |_| no_cluster("the kubeconfig's credential plugin did not answer in time");
        tokio::time::timeout(limit, connect(&self.options())).await.map_err(too_slow)?
    }

    pub fn options(&self) -> Options {
        let Self { namespace, context, kubeconfig } = self.clone();
        Options { kubeconfig, context, namespace, ..Options::default() }
    }

    pub fn namespace(&self, client: &Client) -> String {
        self.namespace.clone().unwrap_or_else(|| client.default_namespace().into())
    }

    pub fn hints(&self, namespace: &str) -> Hints {
        let context = self.context.iter().map(|name| format!(" --context {}", quoted(name)));
        let file = self.kubeconfig.iter().map(|path| format!(" --kubeconfig {}", quoted(&path.to_string_lossy())));
        Hints { cluster_flags: context.chain(file).collect(), namespace: namespace.into() }
    }
}

pub async fn connect(options: &Options) -> Result<Client, Failure> {
    transport::connect(options).await.map_err(|error| no_cluster(&error.to_string()))
}

fn no_cluster(cause: &str) -> Failure {
    Failure::new(exit::UNAVAILABLE, format!("cannot log in to a cluster: {cause}"))
}
