//! The users and the servers that the cases share.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use xtask::{
    certs::Identity,
    free_port,
    process::Server,
    proxy::{Mode, Proxy},
};

use super::case::Draft;
use crate::harness::{CLUSTER, Site};

pub struct Bed {
    /// The tokens of the service accounts `one` and `two`.
    pub one: String,
    pub two: String,
    pub alice: Identity,
    /// May impersonate users and groups, and nothing else.
    pub deputy: Identity,
    /// Speaks plain HTTP. It passes on a client's token, and otherwise logs in as `gateway`.
    pub gateway: Gateway,
    /// The same, under the path `/k8s/a`.
    pub prefixed_gateway: Gateway,
    /// Closes every connection.
    pub dead: Proxy,
    _site: Site<'static>,
}

pub struct Gateway {
    pub port: u16,
    _server: Server,
}

impl Bed {
    pub fn new() -> Self {
        let site = Site::without_operator(&CLUSTER);
        let [one, two] = ["one", "two"].map(|name| {
            site.must(&format!("create serviceaccount {name}"));
            site.must(&format!("create token {name}")).trim().to_owned()
        });
        let role = &site.namespace;
        site.must(&format!("create clusterrole {role} --verb=impersonate --resource=users,groups"));
        site.must(&format!("create clusterrolebinding {role} --clusterrole={role} --user=deputy"));
        let [alice, deputy] = ["alice", "deputy"].map(|name| CLUSTER.authority().issue(name).unwrap());
        let [gateway, prefixed_gateway] = ["/", "/k8s/a/"].map(|prefix| Gateway::start(&site, prefix));
        let dead = Proxy::start(CLUSTER.port()).unwrap();
        dead.set(Mode::Refuse);
        Self { one, two, alice, deputy, gateway, prefixed_gateway, dead, _site: site }
    }

    /// A kubeconfig for `one` that names no namespace.
    pub fn kubeconfig(&self) -> Value {
        let server = format!("https://127.0.0.1:{}", CLUSTER.port());
        let cluster = json!({"server": server, "certificate-authority-data": base64(&CLUSTER.authority().ca_pem)});
        json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "here",
            "contexts": [{"name": "here", "context": {"cluster": "here", "user": "me"}}],
            "clusters": [{"name": "here", "cluster": cluster}],
            "users": [{"name": "me", "user": {"token": self.one}}],
        })
    }

    pub fn case(&self, name: &str) -> Draft {
        // Where it finds no server, kubectl goes to this one in place of localhost:8080.
        let fallback = format!("http://127.0.0.1:{}", self.gateway.port);
        Draft::new(name, self.kubeconfig()).env("KUBERNETES_MASTER", &fallback)
    }
}

impl Gateway {
    fn start(site: &Site, prefix: &str) -> Self {
        let port = free_port().unwrap();
        let mut command = CLUSTER.kubectl();
        command.env("KUBECONFIG", CLUSTER.kubeconfig_for(&site.namespace, "gateway").unwrap());
        command.args(["proxy", "--accept-hosts=.*", &format!("--port={port}"), &format!("--api-prefix={prefix}")]);
        let log = site.folder.path().join(format!("gateway-{port}.log"));
        let server = Server::spawn("kubectl proxy", command, &log).unwrap();
        server.wait_for_port(port).unwrap();
        Self { port, _server: server }
    }
}

pub fn base64(text: &str) -> String {
    BASE64_STANDARD.encode(text)
}

/// A user who logs in with this certificate.
pub fn certified(identity: &Identity) -> Value {
    json!({"client-certificate-data": base64(&identity.cert_pem), "client-key-data": base64(&identity.key_pem)})
}

/// `base` with these fields set. A null removes one.
pub fn with(mut base: Value, fields: Value) -> Value {
    let target = base.as_object_mut().unwrap();
    for (name, value) in fields.as_object().unwrap() {
        match value {
            Value::Null => target.remove(name),
            value => target.insert(name.clone(), value.clone()),
        };
    }
    base
}
