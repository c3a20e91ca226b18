//! Finds the primary through Sentinel.

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures::{StreamExt, stream::FuturesUnordered};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{
    changes::Changes,
    endpoint::{Address, Endpoint},
    failure::{self, decode},
    link::Line,
    server::Server,
};
use crate::api::condition::Fault;

const RIGHTS: &str = "+sentinel|master +sentinel|get-master-addr-by-name";

/// A lower epoch is a late or stale answer, unless it lasts this long: then the Sentinels have been set up anew.
const RESET_AFTER: Duration = Duration::from_secs(10);

pub struct Sentinels {
    sentinels: Vec<(Address, Line)>,
    name: String,
    /// The login for whichever server is the primary.
    login: Endpoint,
    changes: Changes,
    primary: Mutex<Option<Primary>>,
}

struct Primary {
    server: Arc<Server>,
    epoch: u64,
    /// Since when every answer has had a lower epoch.
    doubted: Option<Instant>,
}

/// Whom one Sentinel takes for the primary. Each failover has a higher epoch.
struct Opinion {
    epoch: u64,
    primary: Address,
}

impl Sentinels {
    pub fn new(sentinels: Vec<Endpoint>, name: &str, login: Endpoint, changes: &Changes) -> Self {
        let sentinels = sentinels.into_iter().map(|it| (it.address.clone(), Line::new(it, None))).collect();
        Self { sentinels, name: name.into(), login, changes: changes.clone(), primary: Mutex::default() }
    }

    /// Asks anew for every call: a deposed primary takes writes until a Sentinel reaches it, which may be never.
    pub async fn primary(&self) -> Result<Arc<Server>, Fault> {
        let Opinion { epoch, primary: address } = self.newest_opinion().await?;
        let mut primary = self.primary.lock();
        if let Some(known) = primary.as_mut().filter(|known| epoch < known.epoch) {
            let doubted_since = *known.doubted.get_or_insert_with(Instant::now);
            if doubted_since.elapsed() < RESET_AFTER {
                return Ok(known.server.clone());
            }
        }
        let server = primary.take().map(|known| known.server).filter(|server| server.address == address);
        let server = server.unwrap_or_else(|| Arc::new(Server::new(self.login.at(address), &self.changes)));
        *primary = Some(Primary { server: server.clone(), epoch, doubted: None });
        Ok(server)
    }

    /// A failover takes a majority of the Sentinels, and any half of them includes one of that majority.
    async fn newest_opinion(&self) -> Result<Opinion, Fault> {
        let needed = self.sentinels.len().div_ceil(2);
        let mut asked: FuturesUnordered<_> =
            self.sentinels.iter().map(|(address, line)| self.ask(address, line)).collect();
        let (mut opinions, mut faults) = (Vec::new(), Vec::new());
        while opinions.len() < needed
            && let Some(answer) = asked.next().await
        {
            match answer {
                Ok(opinion) => opinions.push(opinion),
                Err(fault) => faults.push(fault),
            }
        }
        let is_enough = opinions.len() >= needed;
        opinions.into_iter().max_by_key(|opinion| opinion.epoch).filter(|_| is_enough).ok_or_else(|| {
            failure::too_few(&format!("{needed} of the {} Sentinels must answer", self.sentinels.len()), &faults)
        })
    }

    async fn ask(&self, sentinel: &Address, line: &Line) -> Result<Opinion, Fault> {
        // During a failover, MASTER has the new epoch but still the old address.
        let mut commands = redis::pipe();
        commands.cmd("SENTINEL").arg("MASTER").arg(&self.name);
        commands.cmd("SENTINEL").arg("GET-MASTER-ADDR-BY-NAME").arg(&self.name);
        let mut values = line.link().send(commands).await?.into_iter();
        let state: HashMap<String, String> = decode(sentinel, values.next(), RIGHTS)?;
        let (host, port): (String, u16) = decode(sentinel, values.next(), RIGHTS)?;
        let epoch = state.get("config-epoch").and_then(|epoch| epoch.parse().ok());
        let opinion = epoch.zip(Address::new(&host, port)).map(|(epoch, primary)| Opinion { epoch, primary });
        opinion.ok_or_else(|| failure::unintelligible(sentinel))
    }
}
