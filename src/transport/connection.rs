//! The HTTP client for every call to the API server.
//!
//! kube's own client does not suit a lease. It retries without telling the caller, and it does not log in as kubectl
//! does. When all of its idle connections have died silently, it also tries each of them in turn.

use std::{sync::Arc, time::Duration};

use http::{HeaderMap, Request, StatusCode, header::AUTHORIZATION};
use http_body_util::BodyExt;
use kube::{
    Client, Config,
    client::{Body, ConfigExt},
};
use parking_lot::Mutex;
use tokio::time::Instant;
use tower::{BoxError, ServiceBuilder};

use super::{
    ConnectError, impersonation,
    kubeconfig::{self, Found, Options},
    login::{Credential, Login, Source},
    retry_after::{self, Pauses, Subject},
    route::{HttpClient, Route},
    tls,
};

/// A call that is given up after this long casts doubt on every idle connection.
const STALL: Duration = Duration::from_millis(900);

type Response = http::Response<hyper::body::Incoming>;

struct Connection {
    route: Route,
    /// They go with every request.
    headers: HeaderMap,
    login: Arc<Login>,
    pauses: Pauses,
    pool: Mutex<Option<Pool>>,
}

struct Pool {
    calls: HttpClient,
    /// For watches, and the lists with which they begin. A watch occupies its connection, so if it took that of the
    /// calls, a release would have to open another.
    watches: HttpClient,
    /// A connection keeps the client certificate that it began with, so other settings need another pool.
    tls: tls::Settings,
    since: Instant,
}

/// Discards the pool if it is dropped before the reply, and late.
struct Unanswered<'a> {
    pool: Option<&'a Mutex<Option<Pool>>>,
    sent_at: Instant,
}

/// Finds the cluster and logs in as kubectl would, which gives the client that the `distlock` command uses.
///
/// Its calls suit a lease: none that may have taken effect is sent again, and none waits on a dead connection twice.
/// This function has no time limit, as a credential plugin may be waiting for a person.
pub async fn connect(options: &Options) -> Result<Client, ConnectError> {
    let (retry_after_limit, options) = (options.retry_after_limit, options.clone());
    // A kubeconfig may be a pipe, and slow.
    let found = tokio::task::spawn_blocking(move || kubeconfig::find(&options)).await.map_err(ConnectError::new)??;
    let (client, login) = assemble(found, retry_after_limit)?;
    login.credential().await?;
    Ok(client)
}

/// A client like that of [`connect`], for a program that has settings of its own. It logs in at its first call.
pub fn client(config: Config) -> Result<Client, kube::Error> {
    let assembled = assemble(Found { config, origin: None }, None);
    assembled.map(|(client, _)| client).map_err(|error| kube::Error::Service(error.into()))
}

fn assemble(found: Found, retry_after_limit: Option<Duration>) -> Result<(Client, Arc<Login>), ConnectError> {
    let Found { config, origin } = found;
    if config.cluster_url.scheme().is_none() {
        return Err(ConnectError::new("the server's URL has no scheme; write it as https://HOST:PORT"));
    }
    // The stores' drivers ask for the process's provider. This fails only if the program has chosen one already.
    _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    let layers = ServiceBuilder::new().layer(config.base_uri_layer());
    let mut headers = impersonation::headers(&config.auth_info)?;
    for (name, value) in &config.headers {
        headers.append(name, value.clone());
    }
    let route = Route::new(config.proxy_url.as_ref(), config.tls_server_name.as_deref())?;
    let namespace = config.default_namespace.clone();
    let login = Login::new(Source::new(config, origin)?);
    let pauses = Pauses::new(retry_after_limit.unwrap_or(retry_after::DEFAULT_LIMIT));
    let connection = Arc::new(Connection { route, headers, login: login.clone(), pauses, pool: Mutex::default() });
    let service = layers.service_fn(move |request| connection.clone().call(request));
    Ok((Client::new(service, namespace), login))
}

impl Connection {
    async fn call(self: Arc<Self>, request: Request<Body>) -> Result<Response, BoxError> {
        let Some(subject) = Subject::of(&request) else { return self.send_logged_in(request).await };
        if let Some(refusal) = self.pauses.refusal(&subject) {
            return Err(kube::Error::Api(refusal.boxed()).into());
        }
        let response = self.send_logged_in(request).await?;
        let Some(pause) = retry_after::asked_by(&response) else { return Ok(response) };
        let code = response.status();
        let body = response.into_body().collect().await?.to_bytes();
        Err(kube::Error::Api(self.pauses.begin(subject, code, &body, pause).boxed()).into())
    }

    /// A request that is refused for its credential has had no effect, so it is sent again if there is a newer one.
    async fn send_logged_in(&self, request: Request<Body>) -> Result<Response, BoxError> {
        let (head, body) = request.into_parts();
        let copy = body.try_clone();
        let credential = self.login.credential().await?;
        let response = self.send(Request::from_parts(head.clone(), body), &credential).await?;
        if response.status() != StatusCode::UNAUTHORIZED {
            return Ok(response);
        }
        match (self.login.replace(&credential).await?, copy) {
            (Some(newer), Some(body)) => self.send(Request::from_parts(head, body), &newer).await,
            _ => Ok(response),
        }
    }

    async fn send(&self, mut request: Request<Body>, credential: &Credential) -> Result<Response, BoxError> {
        request.headers_mut().extend(self.headers.clone());
        if let Some(authorization) = &credential.authorization {
            request.headers_mut().insert(AUTHORIZATION, authorization.clone());
        }
        let reply = self.http_client(credential, &request).request(request);
        let unanswered = Unanswered { pool: Some(&self.pool), sent_at: Instant::now() };
        let reply = reply.await;
        unanswered.dismiss();
        reply.map_err(|error| match tls::refusal(&error) {
            Some(refusal) => ConnectError(format!("TLS with the API server failed: {refusal}")).into(),
            None => error.into(),
        })
    }

    fn http_client(&self, credential: &Credential, request: &Request<Body>) -> HttpClient {
        let mut pool = self.pool.lock();
        pool.take_if(|pool| pool.tls != credential.tls);
        let pool = pool.get_or_insert_with(|| Pool {
            calls: self.route.http_client(credential.tls_config.clone()),
            watches: self.route.http_client(credential.tls_config.clone()),
            tls: credential.tls.clone(),
            since: Instant::now(),
        });
        // kube tags each request with its verb.
        match request.extensions().get::<&str>() {
            Some(&("list" | "watch")) => pool.watches.clone(),
            _ => pool.calls.clone(),
        }
    }
}

impl Unanswered<'_> {
    fn dismiss(mut self) {
        self.pool = None;
    }
}

impl Drop for Unanswered<'_> {
    fn drop(&mut self) {
        if let Some(pool) = self.pool.filter(|_| self.sent_at.elapsed() > STALL) {
            pool.lock().take_if(|pool| pool.since <= self.sent_at);
        }
    }
}
