//! Which proxy leads to a server, by the rules of Go's HTTP client.

use std::net::IpAddr;

use http::Uri;
use ipnet::IpNet;

use super::{ConnectError, kubeconfig::variable};

const SCHEMES: [&str; 4] = ["http", "https", "socks5", "socks5h"];

pub fn from_kubeconfig(url: &str) -> Result<Uri, ConnectError> {
    parse(url, "proxy-url")
}

pub fn from_environment(server: &Uri) -> Result<Option<Uri>, ConnectError> {
    let either_case = |name: &str| variable(name).or_else(|| variable(&name.to_lowercase()));
    let name = if server.scheme_str() == Some("https") { "HTTPS_PROXY" } else { "HTTP_PROXY" };
    let Some(url) = either_case(name) else { return Ok(None) };
    if is_exempt(server, &either_case("NO_PROXY").unwrap_or_default()) {
        return Ok(None);
    }
    let url = if url.contains("://") { url } else { format!("http://{url}") };
    parse(&url, name).map(Some)
}

/// The port that `uri` names, or else its scheme's.
pub fn port(uri: &Uri) -> u16 {
    uri.port_u16().unwrap_or(match uri.scheme_str() {
        Some("http") => 80,
        Some("https") => 443,
        _ => 1080,
    })
}

/// The URL is not repeated, as it may hold a password.
fn parse(url: &str, setting: &str) -> Result<Uri, ConnectError> {
    let uri = url.parse::<Uri>().ok().filter(|uri| uri.scheme_str().is_some_and(|scheme| SCHEMES.contains(&scheme)));
    uri.ok_or_else(|| ConnectError(format!("{setting} must be a URL that starts with http://, https:// or socks5://")))
}

fn is_exempt(server: &Uri, no_proxy: &str) -> bool {
    let host = server.host().unwrap_or_default().trim_matches(['[', ']']).to_lowercase();
    let is_loopback = host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback());
    is_loopback || no_proxy.to_lowercase().split(',').any(|entry| matches(entry.trim(), &host, port(server)))
}

/// An entry is `*`, a network, or an address or a domain with an optional port.
fn matches(entry: &str, host: &str, port: u16) -> bool {
    if entry == "*" {
        return true;
    }
    let entry = entry.strip_suffix(&format!(":{port}")).unwrap_or(entry).trim_matches(['[', ']']);
    if let Ok(address) = host.parse::<IpAddr>() {
        return entry.parse() == Ok(address) || entry.parse().is_ok_and(|network: IpNet| network.contains(&address));
    }
    match entry.strip_prefix("*.").or(entry.strip_prefix('.')) {
        Some(parent) => host.ends_with(&format!(".{parent}")),
        None => !entry.is_empty() && (host == entry || host.ends_with(&format!(".{entry}"))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_proxy_is_read_as_go_reads_it() {
        for (server, no_proxy, expected) in [
            ("https://localhost:6443", "", true),
            ("https://127.8.0.1", "", true),
            ("https://[::1]:6443", "", true),
            ("https://api.example.com", "", false),
            ("https://api.example.com", "a, *", true),
            ("https://api.example.com", "EXAMPLE.com", true),
            ("https://example.com", "example.com", true),
            ("https://badexample.com", "example.com", false),
            ("https://api.example.com", ".example.com", true),
            ("https://api.example.com", "*.example.com", true),
            ("https://example.com", ".example.com", false),
            ("https://api.example.com", "example.com:443", true),
            ("https://api.example.com:6443", "example.com:443", false),
            ("https://10.96.0.1", "10.96.0.0/12", true),
            ("https://10.0.0.1", "10.96.0.0/12", false),
            ("https://10.96.0.1", "0.1", false),
            ("https://10.96.0.1:6443", "10.96.0.1:6443", true),
            ("https://[fd00::1]", "fd00:0::1", true),
            ("https://[fd00::1]", "[fd00::1]:443", true),
        ] {
            assert_eq!(is_exempt(&server.parse().unwrap(), no_proxy), expected, "{server} with {no_proxy:?}");
        }
    }
}
