//! The `redis` backend: the key lives on one primary, which is named outright or found through Sentinel or a Cluster.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use async_trait::async_trait;
use tokio::try_join;

use super::{
    changes::{Changes, Watch},
    cluster::{self, Cluster},
    endpoint::Endpoint,
    layout, options,
    script::{Scheme, Script, Scripts, Sighting},
    sentinel::Sentinels,
    server::{Answer, Delivery, Server},
    sharing_key,
};
use crate::{
    api::{
        FencingToken, Guarantee, Tenure,
        condition::Fault,
        stores::{RedisBackend, RedisFormat},
    },
    backend::{
        Acquisition, Expiry, Hold, Inspection, Minting, Occupant, Renewal, Secrets, Settings, Shared, Store, next_token,
    },
};

struct Deployment {
    topology: Topology,
    changes: Changes,
}

enum Topology {
    Single(Arc<Server>),
    Sentinel(Sentinels),
    Cluster(Cluster),
}

struct RedisStore {
    deployment: Arc<Deployment>,
    scheme: Scheme,
    format_check: Arc<FormatCheck>,
}

/// Refuses a key that Redisson has been seen to use, unless the lock has its format. Redisson throws at our string.
struct FormatCheck {
    is_needed: bool,
    /// It stays set, because the harm is done when the key is free and we take it.
    has_seen_redisson: AtomicBool,
}

struct RedisHold {
    deployment: Arc<Deployment>,
    scripts: Scripts,
    changes: Watch,
    format_check: Arc<FormatCheck>,
}

/// Where one call's scripts go.
struct Route<'a> {
    topology: &'a Topology,
    primary: Arc<Server>,
}

pub fn open(spec: &RedisBackend, settings: &Settings, shared: &Shared) -> Result<Arc<dyn Store>, Fault> {
    let changes = Changes::default();
    let topology = Topology::new(spec, settings, &changes)?;
    let counter_beside = match topology {
        Topology::Cluster(_) => cluster::counter_key,
        _ => layout::suffixed,
    };
    let connection = RedisBackend { format: None, ..spec.clone() };
    Ok(Arc::new(RedisStore {
        deployment: shared.get(settings, &sharing_key(&connection), || Deployment { topology, changes }),
        scheme: Scheme { format: spec.format, id_lock: settings.id_lock.clone(), counter_beside },
        format_check: Arc::new(FormatCheck {
            is_needed: spec.format != Some(RedisFormat::Redisson),
            has_seen_redisson: AtomicBool::new(false),
        }),
    }))
}

impl Topology {
    fn new(spec: &RedisBackend, settings: &Settings, changes: &Changes) -> Result<Self, Fault> {
        let Secrets { password, sentinel_password, tls, .. } = &settings.secrets;
        let with_spec = |endpoint: Endpoint| Endpoint {
            username: spec.username.clone().or(endpoint.username),
            database: spec.database.unwrap_or(endpoint.database),
            ..endpoint
        };
        // Servers that are discovered get TLS if any that is listed does.
        let any_tls = |listed: &[Endpoint]| listed.iter().find_map(|endpoint| endpoint.tls.clone());

        if let Some(sentinel) = &spec.sentinel {
            let listed = Endpoint::parse_all("sentinel.urls", &sentinel.urls, sentinel_password, tls)?;
            if listed.iter().any(|endpoint| endpoint.database != 0) {
                return Err(Fault::invalid(
                    "a Sentinel has no databases; give the primary's database number in redis.database",
                ));
            }
            let login =
                Endpoint { username: None, password: password.clone(), tls: any_tls(&listed), ..listed[0].clone() };
            Ok(Self::Sentinel(Sentinels::new(listed, &sentinel.master_name, with_spec(login), changes)))
        } else if let Some(cluster) = &spec.cluster {
            let listed = Endpoint::parse_all("cluster.urls", &cluster.urls, password, tls)?;
            let listed: Vec<_> = listed.into_iter().map(with_spec).collect();
            if listed.iter().any(|endpoint| endpoint.database != 0) {
                return Err(Fault::invalid("a Redis Cluster supports only database 0; remove the database number"));
            }
            let login = Endpoint { tls: any_tls(&listed), ..listed[0].clone() };
            Ok(Self::Cluster(Cluster::new(listed, login, changes)))
        } else {
            let url = settings.url(&spec.url)?;
            // Only from a Secret, because the ledger's copy of the spec loses no password but a URL's.
            let converted = settings.secrets.url.as_ref().and_then(|_| options::url_of_connection_string(url));
            let endpoint = Endpoint::parse("the Redis url", converted.as_deref().unwrap_or(url), password, tls)?;
            Ok(Self::Single(Arc::new(Server::new(with_spec(endpoint), changes))))
        }
    }
}

impl Store for RedisStore {
    fn hold(&self, key: &str, tenure: &Tenure) -> Box<dyn Hold> {
        let scripts = Scripts::new(&self.scheme, key, tenure);
        Box::new(RedisHold {
            deployment: self.deployment.clone(),
            changes: self.deployment.changes.watch(scripts.key()),
            scripts,
            format_check: self.format_check.clone(),
        })
    }
}

#[async_trait]
impl Hold for RedisHold {
    async fn inspect(&mut self) -> Result<Inspection, Fault> {
        self.changes.mark_unchanged();
        let (route, scripts) = (self.route().await?, &self.scripts);
        let (key, counter) = try_join!(biased; route.run(scripts.inspect()), route.run(scripts.read_counter()))?;
        self.format_check.note(key.value);
        self.format_check.check()?;
        scripts.count(counter.value)?;
        let durability = route.primary.durability().await?;
        let is_durable = durability.is_durable && matches!(route.topology, Topology::Single(_));
        let guarantee = if is_durable { Guarantee::DurableServer } else { Guarantee::BestEffort };
        let warning = durability.warning.or_else(|| route.primary.replicas.warning(&route.primary.address));
        let expiry = key.value.expires_in.map_or(Expiry::Never, Expiry::In);
        Ok(Inspection { occupant: key.value.occupant, expiry, guarantee, table: None, warning })
    }

    async fn acquire(&mut self) -> Result<Acquisition, Fault> {
        self.changes.mark_unchanged();
        self.format_check.check()?;
        let Answer { value: key, greeting } = self.route().await?.run(self.scripts.take(self.scripts.lease)).await?;
        self.format_check.note(key);
        self.format_check.check()?;
        Ok(if key.is_ours() {
            Acquisition::Held { valid_for: self.scripts.lease }
        } else {
            Acquisition::Busy { retry_in: key.retry_in(greeting.pushes) }
        })
    }

    async fn renew(&mut self) -> Result<Renewal, Fault> {
        let key = self.route().await?.run(self.scripts.renew()).await?.value;
        Ok(if key.is_ours() { Renewal::Held { valid_for: self.scripts.lease } } else { Renewal::Lost })
    }

    /// Every grant is minted, so this is where replicas are waited for.
    async fn mint(&mut self, floor: FencingToken) -> Result<Minting, Fault> {
        let (route, scripts) = (self.route().await?, &self.scripts);
        // It renews last, so that a key which can serve no grant is not kept alive by the tries.
        let (key, counter) = try_join!(biased; route.run(scripts.look()), route.run(scripts.read_counter()))?;
        if !key.value.is_ours() {
            return Ok(Minting::Lost);
        }
        let token = next_token(Some(scripts.count(counter.value)?), floor)?;
        scripts.count(route.replicate(scripts.raise_counter(token)).await?)?;
        // Still ours after the write, so any later owner reads it.
        let key = route.replicate(scripts.renew()).await?;
        Ok(if key.is_ours() { Minting::Minted { token, valid_for: scripts.lease } } else { Minting::Lost })
    }

    async fn release(&mut self) -> Result<(), Fault> {
        let route = self.route().await?;
        let key = route.run(self.scripts.release()).await?.value;
        self.deployment.changes.note(self.scripts.key());
        // Also if the key was gone already: it may have expired, or an earlier release may have ended here.
        if let Some(wake_up) = self.scripts.wake_up().filter(|_| key.occupant == Occupant::Nobody) {
            route.run(wake_up).await?;
        }
        Ok(())
    }

    async fn changed(&mut self) {
        self.changes.changed().await;
    }
}

impl RedisHold {
    async fn route(&self) -> Result<Route<'_>, Fault> {
        self.scripts.check()?;
        let topology = &self.deployment.topology;
        let primary = match topology {
            Topology::Single(server) => server.clone(),
            Topology::Sentinel(sentinels) => sentinels.primary().await?,
            Topology::Cluster(cluster) => cluster.owner(self.scripts.key()).await?,
        };
        Ok(Route { topology, primary })
    }
}

impl FormatCheck {
    fn note(&self, key: Sighting) {
        self.has_seen_redisson.fetch_or(key.is_redissons, Ordering::Relaxed);
    }

    fn check(&self) -> Result<(), Fault> {
        if self.is_needed && self.has_seen_redisson.load(Ordering::Relaxed) {
            return Err(Fault::invalid(
                "Redisson locks this key, and would throw an exception instead of waiting for distlock; set \
                 spec.backend.redis.format to Redisson",
            ));
        }
        Ok(())
    }
}

impl Route<'_> {
    async fn run<T>(&self, script: Script<T>) -> Result<Answer<T>, Fault> {
        self.deliver(script, Delivery::default()).await
    }

    async fn replicate<T>(&self, script: Script<T>) -> Result<T, Fault> {
        Ok(self.deliver(script, Delivery { is_replicated: true, ..Delivery::default() }).await?.value)
    }

    async fn deliver<T>(&self, script: Script<T>, delivery: Delivery) -> Result<Answer<T>, Fault> {
        match self.topology {
            Topology::Cluster(cluster) => cluster.run(&script, delivery).await,
            _ => Ok(self.primary.run(&script, delivery).await?),
        }
    }
}
