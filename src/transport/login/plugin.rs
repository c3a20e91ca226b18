//! Running a kubeconfig's credential plugin. No error here quotes what it printed, which may be a token.

use std::{
    io::{self, IsTerminal},
    process::Stdio,
};

use k8s_openapi::jiff::Timestamp;
use kube::config::{ExecConfig, ExecInteractiveMode};
use serde::Deserialize;
use serde_json::json;
use tokio::process::Command;

use super::{Occasion, source::Issued};
use crate::transport::{ConnectError, kubeconfig::parse_yaml, tls::Identity};

const KIND: &str = "ExecCredential";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Reply {
    api_version: Option<String>,
    kind: Option<String>,
    status: Status,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Status {
    token: Option<String>,
    client_certificate_data: Option<String>,
    client_key_data: Option<String>,
    expiration_timestamp: Option<String>,
}

pub async fn run(plugin: &ExecConfig, occasion: Occasion) -> Result<Issued, ConnectError> {
    let name = plugin.command.as_deref().unwrap_or_default();
    let issued = output(plugin, occasion).await.and_then(|output| decode(plugin, &output));
    issued.map_err(|fault| ConnectError(format!("the credential plugin {name} {fault}")))
}

async fn output(plugin: &ExecConfig, occasion: Occasion) -> Result<Vec<u8>, String> {
    let is_interactive = is_interactive(plugin, occasion)?;
    let mut request = json!({"kind": KIND, "apiVersion": plugin.api_version, "spec": {"interactive": is_interactive}});
    if plugin.provide_cluster_info {
        request["spec"]["cluster"] = json!(plugin.cluster);
    }
    let mut command = Command::new(plugin.command.as_deref().unwrap_or_default());
    command.args(plugin.args.iter().flatten());
    for variable in plugin.env.iter().flatten() {
        let field = |name: &str| variable.get(name).map_or("", String::as_str);
        command.env(field("name"), field("value"));
    }
    command.env("KUBERNETES_EXEC_INFO", request.to_string());
    command.stdin(if is_interactive { Stdio::inherit() } else { Stdio::null() });
    command.stdout(Stdio::piped()).kill_on_drop(true);

    let child = command.spawn().map_err(|error| {
        let hint = plugin.install_hint.as_deref().unwrap_or("install it, or correct exec.command in the kubeconfig");
        let hint = hint.replace(|it: char| it.is_control() && !it.is_whitespace(), "");
        format!("cannot be run: {error}; {}", hint.trim())
    })?;
    let output = child.wait_with_output().await.map_err(|error| format!("gave output that cannot be read: {error}"))?;
    if !output.status.success() {
        return Err(format!("failed ({}); log in again", output.status));
    }
    Ok(output.stdout)
}

fn is_interactive(plugin: &ExecConfig, occasion: Occasion) -> Result<bool, String> {
    let at_terminal = io::stdin().is_terminal();
    match plugin.interactive_mode {
        Some(ExecInteractiveMode::Never) => Ok(false),
        // By the time of a renewal, the terminal belongs to the command that holds the lock.
        Some(ExecInteractiveMode::IfAvailable) | None => Ok(at_terminal && occasion == Occasion::FirstLogin),
        Some(ExecInteractiveMode::Always) if at_terminal => Ok(true),
        Some(ExecInteractiveMode::Always) => {
            Err("needs a terminal as standard input, as its interactiveMode is Always".into())
        }
    }
}

fn decode(plugin: &ExecConfig, output: &[u8]) -> Result<Issued, String> {
    let reply = parse_yaml(output).ok().and_then(|document| Reply::deserialize(document).ok());
    let reply = reply.filter(|reply| reply.kind.as_deref().is_none_or(|kind| kind == KIND));
    let Some(Reply { api_version, status, .. }) = reply else {
        return Err(format!("did not print an {KIND} with a status; run it by hand to see why"));
    };
    if api_version != plugin.api_version {
        return Err("answered in another apiVersion than the kubeconfig's; make exec.apiVersion match".into());
    }
    let given = |field: Option<String>| field.filter(|text| !text.is_empty());
    let identity = match (given(status.client_certificate_data), given(status.client_key_data)) {
        (Some(certificate), Some(key)) => Some(Identity { certificate: certificate.into(), key: key.into() }),
        (None, None) => None,
        _ => return Err("gave only one of a certificate and its key".into()),
    };
    let token = given(status.token);
    if token.is_none() && identity.is_none() {
        return Err("gave neither a token nor a certificate; log in again".into());
    }
    let expires_at = status.expiration_timestamp.map(|text| text.parse::<Timestamp>()).transpose();
    let expires_at = expires_at.map_err(|_| "gave an expirationTimestamp that is not RFC 3339")?;
    // A plugin written in Go prints the year 1 for a time that it has not set.
    let expires_at = expires_at.filter(|time| *time >= Timestamp::UNIX_EPOCH);
    Ok(Issued { token, identity, expires_at })
}
