//! The combinations of fields that kubectl refuses. Each fault completes a sentence about the cluster or the user.

use kube::config::{AuthInfo, Cluster, ExecConfig};

const PLUGIN_V1: &str = "client.authentication.k8s.io/v1";
const PLUGIN_V1BETA1: &str = "client.authentication.k8s.io/v1beta1";

pub fn cluster(cluster: &Cluster) -> Result<(), &'static str> {
    if cluster.certificate_authority.is_some() && cluster.certificate_authority_data.is_some() {
        return Err("has both certificate-authority and certificate-authority-data; keep one");
    }
    Ok(())
}

pub fn user(user: &AuthInfo) -> Result<(), &'static str> {
    let has_password = user.username.is_some() || user.password.is_some();
    if has_password && (user.token.is_some() || user.token_file.is_some()) {
        return Err("has both a token and a username or password; keep one");
    }
    let impersonates_details = user.impersonate_uid.is_some()
        || user.impersonate_groups.as_ref().is_some_and(|groups| !groups.is_empty())
        || user.impersonate_user_extra.as_ref().is_some_and(|extra| !extra.is_empty());
    if impersonates_details && user.impersonate.is_none() {
        return Err("has as-uid, as-groups or as-user-extra without a user to impersonate; add `as`");
    }
    if user.exec.is_some() && user.auth_provider.is_some() {
        return Err("has both exec and auth-provider; keep one");
    }
    certificate(user)?;
    user.exec.as_ref().map_or(Ok(()), plugin)
}

fn certificate(user: &AuthInfo) -> Result<(), &'static str> {
    match (&user.client_certificate, &user.client_certificate_data) {
        (None, None) => return Ok(()),
        (Some(_), Some(_)) => return Err("has both client-certificate and client-certificate-data; keep one"),
        _ => {}
    }
    match (&user.client_key, &user.client_key_data) {
        (None, None) => Err("has a client certificate without its key; add client-key or client-key-data"),
        (Some(_), Some(_)) => Err("has both client-key and client-key-data; keep one"),
        _ => Ok(()),
    }
}

fn plugin(plugin: &ExecConfig) -> Result<(), &'static str> {
    if plugin.command.is_none() {
        return Err("has a credential plugin without a command; add exec.command");
    }
    if plugin.env.iter().flatten().any(|variable| variable.get("name").is_none_or(String::is_empty)) {
        return Err("has a variable without a name in exec.env; name it");
    }
    match plugin.api_version.as_deref() {
        Some(PLUGIN_V1) if plugin.interactive_mode.is_none() => {
            Err("has a credential plugin without exec.interactiveMode; set it to Never, IfAvailable or Always")
        }
        Some(PLUGIN_V1 | PLUGIN_V1BETA1) => Ok(()),
        _ => Err("needs client.authentication.k8s.io/v1 or v1beta1 as exec.apiVersion; generate the kubeconfig again"),
    }
}
