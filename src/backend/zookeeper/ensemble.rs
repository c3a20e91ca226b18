//! Getting a session from whichever server answers first.

use std::{
    sync::atomic::{AtomicUsize, Ordering},
    time::Duration,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use futures::{StreamExt, stream::FuturesUnordered};
use tokio::{
    io::AsyncReadExt,
    time::{MissedTickBehavior, interval, timeout},
};
use tokio_rustls::TlsConnector;
use zookeeper_client::{Client, Connector, Error, SaslOptions, TlsOptions};

use super::{acl, session::Session};
use crate::{
    api::{
        Guarantee,
        condition::Fault,
        stores::{ZooKeeperBackend, ZooKeeperLogin},
    },
    backend::{
        Secrets, Tls,
        dial::{self, Address},
        tls,
    },
};

const MAX_SERVERS: usize = 32;

/// A connection is given up after this much silence. The client pings within half of it.
const SILENCE: Duration = Duration::from_secs(4);

/// Each server is dialled this often until one answers, so that a silent attempt holds up no later one.
const ROUND: Duration = Duration::from_secs(1);

/// The leader expires sessions, and hears of a follower's clients only every half tick. If the follower dies, even a
/// committed write may not have counted, and the timeout runs from an earlier ping. This covers the time between
/// pings and half a tick of up to 2 s, ZooKeeper's usual one.
const RELAY_LAG: Duration = Duration::from_secs(3);

pub struct Ensemble {
    servers: Vec<Address>,
    /// Moves on with each new session, and so away from a server that has failed.
    turn: AtomicUsize,
    connector: Connector,
    /// The same without the login, if that is by SASL.
    anonymous: Option<Connector>,
    tls: Option<TlsConnector>,
    credentials: Credentials,
}

enum Credentials {
    None,
    Password,
    /// A client certificate, and no password.
    Certificate,
}

impl Ensemble {
    pub fn new(servers: &str, spec: &ZooKeeperBackend, secrets: &Secrets) -> Result<Self, Fault> {
        let servers: Option<Vec<_>> = servers.split(',').map(|server| Address::parse(server.trim(), 2181)).collect();
        let servers = servers.filter(|servers| servers.len() <= MAX_SERVERS).ok_or_else(bad_url)?;

        // Detached, as closing a session would release every lock in it.
        let mut connector = Client::connector().with_detached().with_connection_timeout(SILENCE);
        let mut tls = None;
        if let Some(secret) = &secrets.tls {
            let roots = tls::roots(secret)?;
            tls = Some(tls::connector(secret, &roots)?);
            connector = connector.with_tls(tls_options(secret, &roots)?);
        }
        let mut anonymous = None;
        connector = match (&spec.username, &secrets.password, spec.login) {
            (None, None, _) => connector,
            (Some(user), Some(password), ZooKeeperLogin::Digest) => {
                connector.with_auth("digest", format!("{user}:{password}").as_bytes())
            }
            (Some(user), Some(password), ZooKeeperLogin::Sasl) => {
                anonymous = Some(connector.clone().with_fail_eagerly());
                connector.with_sasl(SaslOptions::digest_md5(user.clone(), password.clone()))
            }
            _ => return Err(Fault::invalid("set both username and passwordFrom, or neither")),
        };
        let has_certificate = secrets.tls.as_ref().is_some_and(|secret| secret.identity.is_some());
        let credentials = match spec.username {
            Some(_) => Credentials::Password,
            None if has_certificate => Credentials::Certificate,
            None => Credentials::None,
        };
        let turn = AtomicUsize::new(uuid::Uuid::new_v4().as_bytes()[0].into());
        Ok(Self { servers, turn, connector, anonymous, tls, credentials })
    }

    /// A new session whose nodes outlive a write by `lease`, if the server allows. Fails once every server has.
    pub async fn connect(&self, lease: Duration) -> Result<Session, Fault> {
        let count = self.servers.len();
        let mut next = self.turn.fetch_add(1, Ordering::Relaxed) % count;
        let mut pace = interval(ROUND / count.min(5) as u32);
        pace.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut attempts = FuturesUnordered::new();
        let mut faults = vec![None; count];
        loop {
            tokio::select! {
                _ = pace.tick() => {
                    let index = next;
                    attempts.push(async move { (index, self.attempt(&self.servers[index], lease).await) });
                    next = (next + 1) % count;
                }
                Some((index, outcome)) = attempts.next() => match outcome {
                    Ok(session) => return Ok(session),
                    Err(fault) => faults[index] = Some(fault),
                },
            }
            // A refusal says more than silence does.
            let telling = faults.iter().flatten().min_by_key(|fault| fault.is_unanswered());
            if let Some(fault) = telling.filter(|_| faults.iter().all(Option::is_some)) {
                return Err(fault.clone());
            }
        }
    }

    async fn attempt(&self, address: &Address, lease: Duration) -> Result<Session, Fault> {
        let server = format!("ZooKeeper at {address}");
        match timeout(3 * SILENCE, self.open(address, &server, lease)).await {
            Ok(Ok(session)) => Ok(session),
            Ok(Err(Error::AuthFailed)) => Err(login_refused(&server)),
            _ => Err(self.diagnose(address, &server).await),
        }
    }

    async fn open(&self, address: &Address, server: &str, lease: Duration) -> Result<Session, Error> {
        let connector = self.connector.clone().with_session_timeout(lease + RELAY_LAG.min(lease));
        let client = match (self.client(connector.clone().with_fail_eagerly(), address).await, &self.anonymous) {
            // A server may hang up on a bad SASL login before its refusal is out, and may answer a good one ahead of
            // the handshake, which the client cannot read. It is the login if the server answers without it, and the
            // client's own retries then fail too.
            (Err(Error::NoHosts), Some(anonymous)) => match self.client(anonymous.clone(), address).await {
                Ok(_) | Err(Error::AuthFailed) => {
                    let retried = timeout(SILENCE, self.client(connector, address)).await;
                    retried.ok().and_then(Result::ok).ok_or(Error::AuthFailed)?
                }
                Err(error) => return Err(error),
            },
            (client, _) => client?,
        };
        // A lone server lists no members.
        let members = match client.get_config().await {
            Ok((members, _)) => Some(String::from_utf8_lossy(&members).into_owned()),
            Err(Error::NoNode | Error::NoAuth) => None,
            Err(error) => return Err(error),
        };
        let voters = members.map(|members| members.matches(":participant").count());
        let has_login = match self.credentials {
            Credentials::None => false,
            Credentials::Password => true,
            Credentials::Certificate => acl::is_authenticated(&client).await?,
        };
        Ok(Session {
            has_login,
            promise: promise(client.session_timeout(), voters).min(lease),
            guarantee: if voters >= Some(3) { Guarantee::Consensus } else { Guarantee::DurableServer },
            server: server.into(),
            client,
        })
    }

    async fn client(&self, connector: Connector, address: &Address) -> Result<Client, Error> {
        match self.tls {
            Some(_) => connector.secure_connect(&address.to_string()).await,
            None => connector.connect(&address.to_string()).await,
        }
    }

    /// The client keeps to itself why it could not connect, so this dials once more to find out.
    async fn diagnose(&self, address: &Address, server: &str) -> Fault {
        let mut stream = match timeout(SILENCE, address.dial(self.tls.as_ref())).await {
            Ok(Ok(stream)) => stream,
            Ok(Err(error)) => return dial::fault(server, &error),
            Err(_) => return dial::fault(server, &std::io::ErrorKind::TimedOut.into()),
        };
        // TLS 1.3 turns a client certificate down only after the handshake.
        if self.tls.is_some()
            && let Ok(Err(error)) = timeout(ROUND, stream.read_u8()).await
        {
            return dial::fault(server, &error);
        }
        Fault::unreachable(format!(
            "{server} accepts connections but opens no session; check that it is a client port, whether it needs \
             tls, that its ensemble has a quorum, and its maxClientCnxns"
        ))
    }
}

pub fn login_refused(server: &str) -> Fault {
    Fault::denied(format!("{server} refused the login, or requires one; check username, passwordFrom and login"))
}

pub fn bad_url() -> Fault {
    Fault::invalid(format!(
        "url must be host:port,host:port/chroot, with up to {MAX_SERVERS} servers and no scheme or login"
    ))
}

/// How long a session is sure to outlive one of its writes.
fn promise(timeout: Duration, voters: Option<usize>) -> Duration {
    // A timeout is at least two ticks, and pings are a fifth of a short one apart, so the lag stays under half of it.
    if voters == Some(0) { timeout } else { timeout - RELAY_LAG.min(timeout / 2) }
}

fn tls_options(secret: &Tls, roots: &[impl AsRef<[u8]>]) -> Result<TlsOptions, Fault> {
    let pem =
        |der| format!("-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n", BASE64_STANDARD.encode(der));
    let options = TlsOptions::new().with_pem_ca(&roots.iter().map(pem).collect::<String>());
    let options = match &secret.identity {
        Some((chain, key)) => options.and_then(|options| options.with_pem_identity(chain, key)),
        None => options,
    };
    options.map_err(|_| Fault::invalid("the tls Secret must hold PEM certificates, and an unencrypted PEM key"))
}
