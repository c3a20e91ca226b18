//! Runs scripts on one server, which must be a primary.

use std::{
    sync::{Mutex, PoisonError},
    time::Duration,
};

use redis::{FromRedisValue, InfoDict, Value};
use tokio::time::Instant;

use super::{
    changes::Changes,
    durability::Durability,
    endpoint::{Address, Endpoint},
    failure::{self, Failure},
    link::{Greeting, Line, Link},
    script::Script,
};
use crate::api::condition::Fault;

/// How long one write waits for replicas. Short of the time after which its link would count as stalled.
const REPLICA_WAIT: Duration = Duration::from_millis(400);

/// Replicas report every second. One that has not for longer than this is taken for dead, and not waited for.
const DEAD_REPLICA_SECONDS: u64 = 5;

/// A server's settings are read this seldom, however many locks inspect it.
const SETTINGS_LIFETIME: Duration = Duration::from_secs(4);

pub struct Server {
    pub address: Address,
    pub line: Line,
    /// `WAIT` holds up everything behind it, so writes that wait keep off the line that renews.
    waiting_line: Line,
    durability: Mutex<Option<(Instant, Durability)>>,
}

#[derive(Clone, Copy, Default)]
pub struct Delivery {
    /// Follows a Cluster's `ASK` redirect.
    pub is_asking: bool,
    /// Fails unless every live replica has the write.
    pub is_replicated: bool,
}

pub struct Answer<T> {
    pub value: T,
    pub greeting: Greeting,
}

impl Server {
    pub fn new(endpoint: Endpoint, changes: &Changes) -> Self {
        Self {
            address: endpoint.address.clone(),
            line: Line::new(endpoint.clone(), Some(changes.clone())),
            waiting_line: Line::new(endpoint, None),
            durability: Mutex::default(),
        }
    }

    /// Queues the script at once, behind those of earlier calls.
    pub fn run<T>(
        &self,
        script: &Script<T>,
        delivery: Delivery,
    ) -> impl Future<Output = Result<Answer<T>, Failure>> + use<T> {
        let link = if delivery.is_replicated { self.waiting_line.link() } else { self.line.link() };
        let mut commands = redis::pipe();
        if delivery.is_asking {
            commands.cmd("ASKING");
        }
        commands.add_command(script.command.clone()).cmd("INFO").arg("replication");
        let sent = link.send(commands);
        let rights = format!("+eval +type +get +set +del +pttl +pexpire on the key {:?}", script.key);
        let (address, decode_script) = (self.address.clone(), script.decode);
        async move {
            let mut values = sent.await?;
            let (info, outcome) = (values.pop(), values.pop());
            if let Some(asking) = values.pop() {
                decode::<()>(&address, Some(asking), "+asking")?;
            }
            let outcome = decode(&address, outcome, &rights)?;
            let replication: InfoDict = decode(&address, info, "+info")?;
            // A replica runs a script that writes nothing, but what it shows proves nothing.
            if replication.get::<String>("role").is_some_and(|role| role != "master") {
                return Err(failure::replica(&address).into());
            }
            let value = decode_script(outcome).ok_or_else(|| failure::unintelligible(&address))?;
            if delivery.is_replicated {
                wait_for_replicas(&address, &link, live_replicas(&replication)).await?;
            }
            Ok(Answer { value, greeting: link.greeting() })
        }
    }

    pub async fn durability(&self) -> Result<Durability, Fault> {
        let known = || self.durability.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, durability)) = known().as_ref().filter(|(read, _)| read.elapsed() < SETTINGS_LIFETIME) {
            return Ok(durability.clone());
        }
        let durability = Durability::read(&self.address, &self.line.link()).await?;
        *known() = Some((Instant::now(), durability.clone()));
        Ok(durability)
    }

    /// The warning in the settings that were last read.
    pub fn last_warning(&self) -> Option<String> {
        self.durability.lock().unwrap_or_else(PoisonError::into_inner).as_ref()?.1.warning.clone()
    }
}

/// Reads the reply to a command that needs `rights`.
pub fn decode<T: FromRedisValue>(server: &Address, value: Option<Value>, rights: &str) -> Result<T, Failure> {
    let value = value.map(Value::extract_error).transpose().map_err(|error| Failure::new(server, &error, rights))?;
    value.and_then(|value| T::from_redis_value(value).ok()).ok_or_else(|| failure::unintelligible(server).into())
}

/// `WAIT` covers only the writes of its own connection.
async fn wait_for_replicas(server: &Address, link: &Link, replicas: usize) -> Result<(), Fault> {
    if replicas == 0 {
        return Ok(());
    }
    let mut commands = redis::pipe();
    commands.cmd("WAIT").arg(replicas).arg(REPLICA_WAIT.as_millis() as u64);
    let confirmed: usize = decode(server, link.send(commands).await?.pop(), "+wait")?;
    if confirmed < replicas {
        return Err(Fault::unreachable(format!(
            "only {confirmed} of the {replicas} replicas of {server} confirmed the grant; \
             it waits until they catch up or have been silent for {DEAD_REPLICA_SECONDS} s"
        )));
    }
    Ok(())
}

/// Counts lines such as `slave0:ip=10.0.0.2,port=6379,state=online,offset=14,lag=0`.
fn live_replicas(replication: &InfoDict) -> usize {
    let is_live = |line: &String| {
        let field = |name| line.split(',').find_map(|field| field.strip_prefix(name));
        let lag = field("lag=").and_then(|lag| lag.parse::<u64>().ok());
        field("state=") == Some("online") && lag.is_none_or(|lag| lag <= DEAD_REPLICA_SECONDS)
    };
    (0..).map_while(|index| replication.get(&format!("slave{index}"))).filter(is_live).count()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn replicas_that_are_syncing_or_silent_are_not_waited_for() {
        let info = InfoDict::new(
            "role:master\r\nconnected_slaves:3\r\n\
             slave0:ip=::1,port=1,state=wait_bgsave,offset=0,lag=0\r\n\
             slave1:ip=::1,port=2,state=online,offset=9,lag=6\r\n\
             slave2:ip=::1,port=3,state=online,offset=9,lag=1\r\n",
        );
        assert_eq!(live_replicas(&info), 1);
    }
}
