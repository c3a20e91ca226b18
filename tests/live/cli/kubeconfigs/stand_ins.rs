//! Small proxies and an OIDC issuer on loopback. They run until the tests end.

use std::{io, net::SocketAddr, sync::Arc};

use axum::{
    Router,
    http::StatusCode,
    routing::{get, post},
    serve::Listener,
};
use rustls::{
    ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use serde_json::json;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, copy_bidirectional},
    net::{TcpListener, TcpStream},
};
use tokio_rustls::{TlsAcceptor, server::TlsStream};

use super::bed::base64;
use crate::harness::{CLUSTER, block_on};

const LOGIN: &str = "pat:hunter2@/";
const LOGIN_IN_URL: &str = "pat:hunter2%40%2F";

#[derive(Clone, Copy)]
pub enum Protocol {
    Http,
    Https,
    Socks5,
}

trait Duplex: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Duplex for T {}

struct TlsListener(TcpListener, TlsAcceptor);

/// Starts a proxy that wants a login, and leads to the port `target` whatever it is asked for. Returns its URL.
pub fn proxy(protocol: Protocol, target: u16) -> String {
    let (listener, address) = listen();
    let tls = acceptor();
    spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            tokio::spawn(relay(protocol, client, tls.clone(), target));
        }
    });
    let scheme = match protocol {
        Protocol::Http => "http",
        Protocol::Https => "https",
        Protocol::Socks5 => "socks5",
    };
    format!("{scheme}://{LOGIN_IN_URL}@{address}")
}

/// Starts an issuer that trades the refresh token `first` for `second` and this ID token. Returns its URL.
pub fn oidc_issuer(id_token: &str) -> String {
    let (listener, address) = listen();
    let discovery = json!({"token_endpoint": format!("https://{address}/token")}).to_string();
    let tokens = json!({"access_token": "unused", "id_token": id_token, "refresh_token": "second"}).to_string();
    let refresh = async move |form: String| {
        let has = |field: &str| form.split('&').any(|it| it == field);
        if has("grant_type=refresh_token") && has("refresh_token=first") && has("client_id=kubernetes") {
            Ok(([("content-type", "application/json")], tokens))
        } else {
            Err(StatusCode::BAD_REQUEST)
        }
    };
    let routes = Router::new()
        .route("/.well-known/openid-configuration", get(async move || discovery))
        .route("/token", post(refresh));
    let listener = TlsListener(listener, acceptor());
    spawn(async move { _ = axum::serve(listener, routes).await });
    format!("https://{address}")
}

async fn relay(protocol: Protocol, client: TcpStream, tls: TlsAcceptor, target: u16) -> io::Result<()> {
    let mut client: Box<dyn Duplex> = match protocol {
        Protocol::Https => Box::new(tls.accept(client).await?),
        Protocol::Http | Protocol::Socks5 => Box::new(client),
    };
    let is_admitted = match protocol {
        Protocol::Http | Protocol::Https => greet_http(&mut client).await?,
        Protocol::Socks5 => greet_socks(&mut client).await?,
    };
    if is_admitted {
        copy_bidirectional(&mut client, &mut TcpStream::connect(("127.0.0.1", target)).await?).await?;
    }
    Ok(())
}

async fn greet_http(client: &mut impl Duplex) -> io::Result<bool> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        head.push(client.read_u8().await?.into());
    }
    let is_admitted = head.starts_with("CONNECT ") && head.contains(&format!(": Basic {}\r\n", base64(LOGIN)));
    let status = if is_admitted { "200 OK" } else { "407 Proxy Authentication Required" };
    client.write_all(format!("HTTP/1.1 {status}\r\n\r\n").as_bytes()).await?;
    Ok(is_admitted)
}

/// RFC 1928 and RFC 1929, for an IPv4 address.
async fn greet_socks(client: &mut impl Duplex) -> io::Result<bool> {
    let _version = client.read_u8().await?;
    let _methods = read_counted(client).await?;
    client.write_all(&[5, 2]).await?;
    let _version = client.read_u8().await?;
    let login = [read_counted(client).await?, read_counted(client).await?].join(&b':');
    if login != LOGIN.as_bytes() {
        client.write_all(&[1, 1]).await?;
        return Ok(false);
    }
    client.write_all(&[1, 0]).await?;
    let mut request = [0; 10];
    client.read_exact(&mut request).await?;
    client.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]).await?;
    Ok(true)
}

async fn read_counted(client: &mut impl Duplex) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; client.read_u8().await?.into()];
    client.read_exact(&mut bytes).await?;
    Ok(bytes)
}

impl Listener for TlsListener {
    type Io = TlsStream<TcpStream>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, SocketAddr) {
        loop {
            let (client, address) = self.0.accept().await.unwrap();
            if let Ok(client) = self.1.accept(client).await {
                return (client, address);
            }
        }
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.0.local_addr()
    }
}

fn listen() -> (TcpListener, SocketAddr) {
    let listener = block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
    let address = listener.local_addr().unwrap();
    (listener, address)
}

fn spawn(work: impl Future<Output = ()> + Send + 'static) {
    block_on(async { drop(tokio::spawn(work)) });
}

/// With a certificate from the cluster's authority.
fn acceptor() -> TlsAcceptor {
    let identity = CLUSTER.authority().issue("stand-in").unwrap();
    let certificate = CertificateDer::from_pem_slice(identity.cert_pem.as_bytes()).unwrap();
    let key = PrivateKeyDer::from_pem_slice(identity.key_pem.as_bytes()).unwrap();
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let builder = ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions().unwrap();
    Arc::new(builder.with_no_client_auth().with_single_cert(vec![certificate], key).unwrap()).into()
}
