//! Opening connections to a server, directly or through a proxy.

use std::{error::Error, sync::Arc, time::Duration};

use http::{HeaderValue, Uri};
use hyper_rustls::{
    DefaultServerNameResolver, FixedServerNameResolver, HttpsConnector, MaybeHttpsStream, ResolveServerName,
};
use hyper_util::{
    client::legacy::{
        self,
        connect::{
            HttpConnector,
            proxy::{SocksV5, Tunnel},
        },
    },
    rt::{TokioExecutor, TokioIo, TokioTimer},
};
use kube::client::Body;
use percent_encoding::percent_decode_str;
use rustls::{ClientConfig, pki_types::ServerName};
use tokio::net::TcpStream;
use tower::{BoxError, ServiceExt, util::BoxCloneSyncService};

use super::{CALL_DEADLINE, ConnectError, login::basic_authorization, proxy, root_cause, tls};

/// Longer than the pause between two heartbeats at the default lease, and shorter than any NAT's memory.
const IDLE_LIMIT: Duration = Duration::from_secs(20);

/// A pool of connections.
pub type HttpClient = legacy::Client<HttpsConnector<BoxCloneSyncService<Uri, Stream, BoxError>>, Body>;

/// It leads to the server, and is encrypted already only if the proxy speaks TLS.
type Stream = MaybeHttpsStream<TokioIo<TcpStream>>;

#[derive(Clone)]
pub struct Route {
    proxy: Option<Proxy>,
    server_name: Arc<dyn ResolveServerName + Send + Sync>,
}

#[derive(Clone)]
struct Proxy {
    /// With a port, and without the login.
    address: Uri,
    login: Option<(String, String)>,
}

impl Route {
    /// `server_name` is the name that the certificate must have, if it is not the host's.
    pub fn new(proxy: Option<&Uri>, server_name: Option<&str>) -> Result<Self, ConnectError> {
        let server_name: Arc<dyn ResolveServerName + Send + Sync> = match server_name {
            Some(name) => {
                let invalid = |_| ConnectError(format!("the tls-server-name {name:?} is not a host name"));
                Arc::new(FixedServerNameResolver::new(ServerName::try_from(name.to_owned()).map_err(invalid)?))
            }
            None => Arc::new(DefaultServerNameResolver::default()),
        };
        Ok(Self { proxy: proxy.map(Proxy::new).transpose()?, server_name })
    }

    pub fn http_client(&self, tls: Arc<ClientConfig>) -> HttpClient {
        let (route, proxy_tls) = (self.clone(), tls.clone());
        let dial = tower::service_fn(move |server| route.clone().dial(server, proxy_tls.clone()));
        let connector = HttpsConnector::new(BoxCloneSyncService::new(dial), tls, false, self.server_name.clone());
        let mut builder = legacy::Client::builder(TokioExecutor::new());
        builder.pool_timer(TokioTimer::new()).pool_idle_timeout(IDLE_LIMIT).build(connector)
    }

    async fn dial(self, server: Uri, tls: Arc<ClientConfig>) -> Result<Stream, BoxError> {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        // Nagle's algorithm would delay each connection's first request by 40 ms.
        tcp.set_nodelay(true);
        tcp.set_connect_timeout(Some(CALL_DEADLINE));
        let Some(proxy) = self.proxy else { return Ok(MaybeHttpsStream::Http(tcp.oneshot(server).await?)) };

        let server = with_port(&server)?;
        if matches!(proxy.address.scheme_str(), Some("socks5" | "socks5h")) {
            let mut socks = SocksV5::new(proxy.address.clone(), tcp);
            if let Some((user, password)) = proxy.login.clone() {
                socks = socks.with_auth(user, password);
            }
            socks.oneshot(server).await.map(MaybeHttpsStream::Http).map_err(|error| proxy.blame(&error))
        } else {
            // As in kubectl, a proxy that speaks TLS is verified with the cluster's settings.
            let mut tunnel = Tunnel::new(proxy.address.clone(), HttpsConnector::new(tcp, tls, false, self.server_name));
            if let Some((user, password)) = &proxy.login {
                tunnel = tunnel.with_auth(HeaderValue::try_from(basic_authorization(user, password))?);
            }
            tunnel.oneshot(server).await.map_err(|error| proxy.blame(&error))
        }
    }
}

impl Proxy {
    fn new(url: &Uri) -> Result<Self, ConnectError> {
        let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let login = url.authority().and_then(|it| it.as_str().rsplit_once('@')).map(|(login, _)| {
            let (user, password) = login.split_once(':').unwrap_or((login, ""));
            (decode(user), decode(password))
        });
        let address = with_port(url).map_err(|_| ConnectError::new("the proxy's URL needs a scheme and a host"))?;
        Ok(Self { address, login })
    }

    fn blame(&self, error: &(dyn Error + 'static)) -> BoxError {
        let proxy = &self.address;
        if let Some(refusal) = tls::refusal(error) {
            return ConnectError(format!("TLS with the proxy {proxy} failed: {refusal}")).into();
        }
        // hyper-util keeps the types of these errors private.
        let cause = root_cause(error);
        if cause.contains("authorization required") || cause.contains("credentials not accepted") {
            return ConnectError(format!("the proxy {proxy} refused the login; put the right one in its URL")).into();
        }
        format!("through the proxy {proxy}: {cause}").into()
    }
}

fn with_port(uri: &Uri) -> Result<Uri, http::uri::InvalidUri> {
    let (scheme, host) = (uri.scheme_str().unwrap_or_default(), uri.host().unwrap_or_default());
    format!("{scheme}://{host}:{}", proxy::port(uri)).parse()
}
