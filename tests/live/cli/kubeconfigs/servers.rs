//! The server's address, its certificate, and the proxies on the way there.

use serde_json::json;
use xtask::{
    certs::Authority,
    cluster::{EXPIRED_NAME, SELF_SIGNED_NAME, UNLISTED_NAME},
};

use super::{
    bed::{Bed, base64},
    case::Case,
    stand_ins::{self, Protocol},
};
use crate::harness::CLUSTER;

const UNKNOWN_AUTHORITY: &str = "TLS with the API server failed: its certificate is signed by an unknown authority";

pub fn cases(bed: &Bed) -> Vec<Case> {
    let at = |name, server: String| bed.case(name).cluster(json!({"server": server}));
    let (port, gateway, prefixed) = (CLUSTER.port(), bed.gateway.port, bed.prefixed_gateway.port);
    vec![
        at("a host name and a final slash", format!("HTTPS://localhost:{port}/")).logs_in_as("one"),
        at("plain HTTP gets no token", format!("http://127.0.0.1:{gateway}")).logs_in_as("gateway"),
        at("no scheme is plain HTTP", format!("127.0.0.1:{gateway}")).logs_in_as("gateway"),
        at("no scheme, and a host name", format!("localhost:{gateway}")).logs_in_as("gateway"),
        at("no scheme, and a server that speaks TLS", format!("127.0.0.1:{port}")).gets_refused("HTTPS server"),
        at("no scheme, and a path", format!("127.0.0.1:{prefixed}/k8s/a")).gets_refused("not a URL"),
        at("a path", format!("http://127.0.0.1:{prefixed}/k8s/a")).logs_in_as("gateway"),
        at("a path, a slash and a query", format!("http://127.0.0.1:{prefixed}/k8s/a/?b=c")).logs_in_as("gateway"),
        at("a password in the URL", format!("https://a:hunter2@127.0.0.1:{port}")).gets_refused("does not accept"),
        at("another scheme", format!("ftp://127.0.0.1:{port}")).gets_refused("not a URL"),
        at("TLS with a server that has none", format!("https://127.0.0.1:{gateway}"))
            .gets_refused("does not speak TLS"),
        at("impersonation over plain HTTP", format!("http://127.0.0.1:{gateway}"))
            .user(json!({"as": "bob"}))
            .may_not_impersonate("users"),
        bed.case("KUBERNETES_MASTER for a cluster without a server")
            .cluster(json!({"server": null}))
            .env("KUBERNETES_MASTER", &format!("https://127.0.0.1:{port}"))
            .logs_in_as("one"),
    ]
}

pub fn tls_cases(bed: &Bed) -> Vec<Case> {
    let (ours, strangers) = (&CLUSTER.authority().ca_pem, Authority::new().unwrap().ca_pem);
    let trusting = |name, pem: &str| bed.case(name).cluster(json!({"certificate-authority-data": base64(pem)}));
    let untrusting = |name| bed.case(name).cluster(json!({"certificate-authority-data": null})).file("kube/ca", ours);
    let shown = |name| CLUSTER.certificate(name).unwrap();
    let named = |name: &str| json!({"tls-server-name": name});
    let insecure = || json!({"insecure-skip-tls-verify": true});
    vec![
        untrusting("an authority in a file").cluster(json!({"certificate-authority": "ca"})).logs_in_as("one"),
        untrusting("a missing authority").cluster(json!({"certificate-authority": "mislaid"})).gets_refused("mislaid"),
        untrusting("the system's authorities").gets_refused(UNKNOWN_AUTHORITY),
        untrusting("SSL_CERT_FILE").env("SSL_CERT_FILE", "../kube/ca").logs_in_as("one"),
        untrusting("SSL_CERT_DIR").env("SSL_CERT_DIR", "../kube").logs_in_as("one"),
        untrusting("insecure-skip-tls-verify").cluster(insecure()).cluster(named("other.test")).logs_in_as("one"),
        bed.case("insecure, and an authority").cluster(insecure()).gets_refused("keep one"),
        bed.case("an authority twice")
            .cluster(json!({"certificate-authority": "ca"}))
            .file("kube/ca", ours)
            .gets_refused("keep one"),
        trusting("a bundle", &format!("{strangers}# ours\n{ours}")).logs_in_as("one"),
        trusting("another authority, and ours only in the system", &strangers)
            .file("kube/ca", ours)
            .env("SSL_CERT_FILE", "../kube/ca")
            .gets_refused(UNKNOWN_AUTHORITY),
        trusting("an authority that is no PEM", "text").gets_refused("no PEM certificate"),
        bed.case("tls-server-name").cluster(named("10.96.0.1")).logs_in_as("one"),
        bed.case("a name that the certificate lacks").cluster(named("other.test")).gets_refused("not valid for name"),
        trusting("the server's own certificate", &shown("api")).logs_in_as("one"),
        trusting("a pinned CA as the server's own", &shown(SELF_SIGNED_NAME))
            .cluster(named(SELF_SIGNED_NAME))
            .logs_in_as("one"),
        trusting("the same, by a name that it lacks", &shown(SELF_SIGNED_NAME))
            .cluster(named(UNLISTED_NAME))
            .gets_refused("not valid for name"),
        trusting("the same, expired", &shown(EXPIRED_NAME)).cluster(named(EXPIRED_NAME)).gets_refused("has expired"),
        trusting("the same, with another pinned", &shown(EXPIRED_NAME))
            .cluster(named(SELF_SIGNED_NAME))
            .gets_refused(UNKNOWN_AUTHORITY),
    ]
}

pub fn proxy_cases(bed: &Bed) -> Vec<Case> {
    let [http, https, socks] =
        [Protocol::Http, Protocol::Https, Protocol::Socks5].map(|it| stand_ins::proxy(it, CLUSTER.port()));
    let to_gateway = stand_ins::proxy(Protocol::Socks5, bed.gateway.port);
    let dead = format!("http://127.0.0.1:{}", bed.dead.port());
    // A connection to 0.0.0.0 stays on this machine, but Go does not count that address as loopback.
    let at = |name, port| {
        bed.case(name).cluster(json!({"server": format!("https://0.0.0.0:{port}"), "tls-server-name": "localhost"}))
    };
    // The first works only through a proxy of ours, and the second only if it shuns the dead one.
    let proxied = |name| at(name, bed.dead.port());
    let direct = |name| at(name, CLUSTER.port());
    let through = |name, url: &str| proxied(name).cluster(json!({"proxy-url": url}));
    let wrong_password = |url: &str| url.replace("hunter2", "hunter22");
    vec![
        through("an HTTP proxy", &http).logs_in_as("one"),
        through("an HTTPS proxy", &https).logs_in_as("one"),
        through("a SOCKS5 proxy", &socks).logs_in_as("one"),
        through("a wrong password for HTTP", &wrong_password(&http)).gets_refused("refused the login"),
        through("a wrong password for SOCKS5", &wrong_password(&socks)).gets_refused("refused the login"),
        through("a proxy of another kind", &socks.replace("socks5", "socks4")).gets_refused("proxy-url"),
        through("a proxy-url without a scheme", &http.replace("http://", "")).gets_refused("proxy-url"),
        through("a proxy that is down", &dead).gets_refused("not answering: through the proxy"),
        through("proxy-url before the variables", &http)
            .env("HTTPS_PROXY", &dead)
            .env("NO_PROXY", "*")
            .logs_in_as("one"),
        through("proxy-url for loopback", &http)
            .cluster(json!({"server": format!("https://127.0.0.1:{}", bed.dead.port())}))
            .logs_in_as("one"),
        proxied("HTTPS_PROXY").env("HTTPS_PROXY", &http).env("https_proxy", &dead).logs_in_as("one"),
        proxied("https_proxy").env("HTTPS_PROXY", "").env("https_proxy", &socks).logs_in_as("one"),
        proxied("a variable without a scheme").env("HTTPS_PROXY", &http.replace("http://", "")).logs_in_as("one"),
        proxied("NO_PROXY for another port").env("HTTPS_PROXY", &http).env("NO_PROXY", "0.0.0.0:1").logs_in_as("one"),
        proxied("HTTP_PROXY for plain HTTP")
            .cluster(json!({"server": format!("http://0.0.0.0:{}", bed.dead.port())}))
            .env("HTTP_PROXY", &to_gateway)
            .logs_in_as("gateway"),
        direct("HTTP_PROXY and ALL_PROXY").env("HTTP_PROXY", &dead).env("ALL_PROXY", &dead).logs_in_as("one"),
        direct("NO_PROXY").env("HTTPS_PROXY", &dead).env("NO_PROXY", "a.test, 0.0.0.0").logs_in_as("one"),
        direct("no_proxy with a network").env("HTTPS_PROXY", &dead).env("no_proxy", "0.0.0.0/8").logs_in_as("one"),
        bed.case("loopback is never proxied").env("HTTPS_PROXY", &dead).logs_in_as("one"),
    ]
}
