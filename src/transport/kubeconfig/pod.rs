//! The cluster as seen from inside one of its pods.

use std::{fs, path::Path};

use kube::Config;

use super::variable;
use crate::transport::ConnectError;

const ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

pub struct Pod {
    host: String,
    port: String,
}

impl Pod {
    /// `None` outside a pod, and in one that has no token.
    pub fn detect() -> Option<Self> {
        let host = variable("KUBERNETES_SERVICE_HOST")?;
        let port = variable("KUBERNETES_SERVICE_PORT")?;
        Path::new(ACCOUNT).join("token").is_file().then_some(Self { host, port })
    }

    pub fn namespace(&self) -> Option<String> {
        variable("POD_NAMESPACE").or_else(|| {
            let text = fs::read_to_string(Path::new(ACCOUNT).join("namespace")).ok()?;
            Some(text.trim().to_owned()).filter(|name| !name.is_empty())
        })
    }

    pub fn config(&self) -> Result<Config, ConnectError> {
        let Self { host, port } = self;
        let url =
            if host.contains(':') { format!("https://[{host}]:{port}") } else { format!("https://{host}:{port}") };
        let invalid = |_| ConnectError(format!("KUBERNETES_SERVICE_HOST and _PORT do not form a valid address: {url}"));
        let mut config = Config::new(url.parse().map_err(invalid)?);
        config.root_cert_file = Some(Path::new(ACCOUNT).join("ca.crt")).filter(|path| path.exists());
        config.auth_info.token_file = Some(format!("{ACCOUNT}/token"));
        Ok(config)
    }
}
