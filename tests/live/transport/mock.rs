//! An API server that gives scripted replies, for those that a real one cannot be made to give on demand.

use std::{
    collections::HashSet,
    fs,
    path::PathBuf,
    sync::{Arc, Mutex},
    time::Instant,
};

use axum::{
    Router,
    extract::Request,
    http::{Method, StatusCode},
    response::{IntoResponse, Response},
};
use distlock::transport::{self, Options, Task};
use kube::Client;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::net::TcpListener;

use crate::harness::block_on;

pub struct Mock {
    calls: Arc<Mutex<Vec<Call>>>,
    folder: TempDir,
    _server: Task,
}

struct Call {
    verb: Verb,
    path: String,
    at: Instant,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verb {
    /// A get or a list.
    Read,
    Watch,
    Create,
    Change,
}

impl Mock {
    /// `reply` is told the verb, and how many calls have had that verb and path before.
    pub fn start(reply: impl Fn(Verb, usize) -> Response + Clone + Send + Sync + 'static) -> Self {
        let calls = Arc::<Mutex<Vec<Call>>>::default();
        let noted = calls.clone();
        let routes = Router::new().fallback(async move |request: Request| {
            let verb = match *request.method() {
                Method::GET if request.uri().query().is_some_and(|query| query.contains("watch=true")) => Verb::Watch,
                Method::GET => Verb::Read,
                Method::POST => Verb::Create,
                _ => Verb::Change,
            };
            let mut calls = noted.lock().unwrap();
            let path = request.uri().path().to_owned();
            let earlier = calls.iter().filter(|call| call.verb == verb && call.path == path).count();
            calls.push(Call { verb, path, at: Instant::now() });
            reply(verb, earlier)
        });
        let listener = block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let kubeconfig = json!({
            "current-context": "mock",
            "contexts": [{"name": "mock", "context": {"cluster": "mock", "namespace": "default"}}],
            "clusters": [{"name": "mock", "cluster": {"server": format!("http://{}", listener.local_addr().unwrap())}}],
        });
        let server = block_on(async { Task::spawn(async move { _ = axum::serve(listener, routes).await }) });
        let mock = Self { calls, folder: xtask::scratch("mock").unwrap(), _server: server };
        fs::write(mock.kubeconfig(), kubeconfig.to_string()).unwrap();
        mock
    }

    pub fn kubeconfig(&self) -> PathBuf {
        self.folder.path().join("kubeconfig")
    }

    pub fn client(&self) -> Client {
        block_on(transport::connect(&Options { kubeconfig: Some(self.kubeconfig()), ..Options::default() })).unwrap()
    }

    /// When each call with this verb came, for the path that was repeated first. If none was, for the first path.
    pub fn times(&self, verb: Verb) -> Vec<Instant> {
        let calls = self.calls.lock().unwrap();
        let calls: Vec<_> = calls.iter().filter(|call| call.verb == verb).collect();
        let mut paths = HashSet::new();
        let chosen = calls.iter().find(|call| !paths.insert(&call.path)).or(calls.first());
        calls.iter().filter(|call| chosen.is_some_and(|chosen| chosen.path == call.path)).map(|call| call.at).collect()
    }
}

pub fn ok(body: Value) -> Response {
    format!("{body}\n").into_response()
}

pub fn empty_list(version: &str) -> Response {
    ok(json!({"metadata": {"resourceVersion": version}, "items": []}))
}

pub fn lock(version: &str) -> Value {
    let metadata = json!({"name": "a", "namespace": "default", "resourceVersion": version});
    json!({"apiVersion": "distlock.dev/v1alpha1", "kind": "DistributedLock", "metadata": metadata, "spec": {}})
}

pub fn failure(code: u16, details: Value) -> Response {
    let status =
        json!({"kind": "Status", "status": "Failure", "code": code, "message": "scripted", "details": details});
    (StatusCode::from_u16(code).unwrap(), status.to_string()).into_response()
}
