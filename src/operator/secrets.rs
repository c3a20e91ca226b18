//! The Secrets that locks name. Each is read again and again while some lock needs it: the right to watch Secrets
//! would be the right to list them all.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, Weak},
    time::{Duration, Instant},
};

use futures::future::select_all;
use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::{Api, Client};
use parking_lot::Mutex;
use tokio::sync::watch;

use super::limiter::ApiLimiter;
use crate::{
    api::{
        condition::Fault,
        stores::{SecretKey, SecretRefs, TlsSecret},
    },
    arbiter::Priority,
    backend::{Secrets, Tls},
    transport::{self, ApiError, Task},
};

/// How long a lock waits for the first reading of a Secret.
const FIRST_READ: Duration = Duration::from_secs(1);
const READ_INTERVAL: Duration = Duration::from_secs(3);
const RETRY_INTERVAL: Duration = Duration::from_secs(1);

type Data = BTreeMap<String, ByteString>;
/// `None` until the first answer.
type Reading = Option<Result<Data, Fault>>;

pub struct SecretCache {
    client: Client,
    limiter: ApiLimiter,
    watched: Mutex<HashMap<(String, String), Weak<Watched>>>,
}

/// The Secrets of one lock.
#[derive(Default)]
pub struct Subscription(BTreeMap<String, (Arc<Watched>, watch::Receiver<Reading>)>);

struct Watched {
    reading: watch::Receiver<Reading>,
    _watch: Task,
}

impl SecretCache {
    pub fn new(client: Client, limiter: ApiLimiter) -> Self {
        Self { client, limiter, watched: Mutex::default() }
    }

    pub fn subscribe(&self, namespace: &str, refs: &SecretRefs) -> Subscription {
        let mut watched = self.watched.lock();
        let secrets = refs.names().map(|name| {
            let key = (namespace.to_owned(), name.to_owned());
            let secret = watched.get(&key).and_then(Weak::upgrade).unwrap_or_else(|| {
                let (sender, reading) = watch::channel(None);
                let follow =
                    follow(Api::namespaced(self.client.clone(), namespace), name.into(), self.limiter.clone(), sender);
                let secret = Arc::new(Watched { reading, _watch: Task::spawn(follow) });
                watched.retain(|_, secret| secret.strong_count() > 0);
                watched.insert(key, Arc::downgrade(&secret));
                secret
            });
            let reading = secret.reading.clone();
            (name.to_owned(), (secret, reading))
        });
        Subscription(secrets.collect())
    }
}

impl Subscription {
    pub async fn resolve(&mut self, refs: &SecretRefs<'_>) -> Result<Secrets, Fault> {
        let first_reads = async {
            for (_, reading) in self.0.values_mut() {
                _ = reading.wait_for(Option::is_some).await;
            }
        };
        _ = tokio::time::timeout(FIRST_READ, first_reads).await;
        Ok(Secrets {
            url: refs.url.map(|key| self.line(key)).transpose()?,
            password: refs.password.map(|key| self.line(key)).transpose()?,
            sentinel_password: refs.sentinel_password.map(|key| self.line(key)).transpose()?,
            tls: refs.tls.map(|secret| self.tls(secret)).transpose()?,
        })
    }

    pub async fn changed(&mut self) {
        if self.0.is_empty() {
            return std::future::pending().await;
        }
        _ = select_all(self.0.values_mut().map(|(_, reading)| Box::pin(reading.changed()))).await;
    }

    /// `echo` and editors end a value with a line break that was never meant as part of it.
    fn line(&self, SecretKey { name, key }: &SecretKey) -> Result<String, Fault> {
        let text = self.text(name, key)?.ok_or_else(|| {
            Fault::secret(format!("the Secret {name} has no key {key:?}; add it, or name one that it has"))
        })?;
        Ok(text.trim_end_matches(['\r', '\n']).into())
    }

    fn tls(&self, TlsSecret { secret_name: name }: &TlsSecret) -> Result<Tls, Fault> {
        // cert-manager leaves `ca.crt` empty when the issuer is public.
        let pem = |key| self.text(name, key).map(|text| text.filter(|text| !text.trim().is_empty()));
        match (pem("ca.crt")?, pem("tls.crt")?, pem("tls.key")?) {
            (ca, Some(certificate), Some(key)) => Ok(Tls { ca, identity: Some((certificate, key)) }),
            (ca @ Some(_), None, None) => Ok(Tls { ca, identity: None }),
            _ => {
                Err(Fault::secret(format!("the Secret {name} needs ca.crt, or both tls.crt and tls.key, or all three")))
            }
        }
    }

    fn text(&self, name: &str, key: &str) -> Result<Option<String>, Fault> {
        let reading = self.0.get(name).map(|(_, reading)| reading.borrow());
        let Some(Some(data)) = reading.as_deref() else {
            return Err(Fault::secret(format!(
                "the API server has not yet answered for the Secret {name}; if this lasts, check its health"
            )));
        };
        let text = data.as_ref().map_err(Fault::clone)?.get(key).map(|bytes| str::from_utf8(&bytes.0)).transpose();
        let text = text
            .map_err(|_| Fault::secret(format!("{key:?} in the Secret {name} is not UTF-8 text; save it as UTF-8")))?;
        Ok(text.map(|text| text.trim_start_matches('\u{feff}').into()))
    }
}

async fn follow(api: Api<Secret>, name: String, limiter: ApiLimiter, sender: watch::Sender<Reading>) {
    let mut is_read = false;
    loop {
        // Renewals may hang on the first reading. Later ones only look for a change.
        let priority = if is_read { Priority::Background } else { Priority::Holder(Instant::now()) };
        let reply = limiter.run(priority, transport::call(api.get_opt(&name))).await;
        is_read |= reply.is_ok();
        let interval = if matches!(reply, Ok(Some(_))) { READ_INTERVAL } else { RETRY_INTERVAL };
        let reading = match reply {
            Ok(Some(secret)) => Some(Ok(secret.data.unwrap_or_default())),
            Ok(None) => Some(Err(Fault::secret(format!("there is no Secret {name} in this namespace; create it")))),
            // An outage of the API server must not take a working store away.
            Err(_) if is_read => None,
            Err(ApiError::Forbidden(why)) => {
                Some(Err(Fault::secret(format!("cannot read the Secret {name}: {why}; let the operator get it"))))
            }
            Err(error) => {
                Some(Err(Fault::secret(format!("cannot read the Secret {name}: {error}; it is tried again"))))
            }
        };
        sender.send_if_modified(|known| reading.is_some() && std::mem::replace(known, reading.clone()) != reading);
        tokio::time::sleep(interval).await;
    }
}
