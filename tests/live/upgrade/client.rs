//! A `distlock run` or a waiting `acquire` of format 1 that lives through the upgrade.
//!
//! It shares no code with today's client, so that it stays as it is when the protocol changes.

use std::{
    collections::BTreeMap,
    pin::pin,
    time::{Duration, Instant},
};

use futures::StreamExt;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::{
    Api,
    api::{DynamicObject, Patch, PatchParams},
    runtime::{WatchStreamExt, watcher},
};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::{sync::watch, task::JoinHandle};

use super::objects::{Kind, Objects, name, text};
use crate::harness::block_on;

const HEARTBEAT: &str = "distlock.dev/heartbeat";
const TICKET: &str = "distlock.dev/ticket";

#[derive(Clone, Debug, PartialEq)]
pub enum State {
    Waiting,
    /// `confirmed` is when the last heartbeat that has been echoed was sent.
    Working {
        token: String,
        confirmed: Instant,
    },
    /// Why the real client would have stopped its command, or left the queue.
    Failed(String),
}

pub struct Client {
    state: watch::Receiver<State>,
    task: JoinHandle<()>,
}

/// A claim's status, with the fields that format 1 requires.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Status {
    #[serde(default)]
    conditions: Vec<Condition>,
    fencing_token: Option<String>,
    heartbeat: Option<String>,
    lease_milliseconds: Option<u64>,
    ended: Option<bool>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
#[allow(dead_code, reason = "format 1 cannot read a condition that lacks any of these")]
struct Condition {
    r#type: String,
    status: String,
    reason: String,
    message: String,
    observed_generation: i64,
    last_transition_time: Time,
}

struct Heart {
    claims: Api<DynamicObject>,
    name: String,
    ticket: String,
    lease: Duration,
    /// When each heartbeat was sent, by its number.
    sent: BTreeMap<u64, Instant>,
    state: watch::Sender<State>,
}

impl Client {
    /// Carries on for a restored claim, as if its last heartbeat had just been sent. `None` if it has no live client.
    pub fn resume(objects: &Objects, claim: &Value) -> Option<Self> {
        let (spec, status) = (&claim["spec"], &claim["status"]);
        let token = status["fencingToken"].as_str();
        // `acquire` exits at its grant.
        let has_exited = token.is_some() && !spec["ttlSeconds"].is_null();
        if spec["keepAlive"] != "Heartbeat" || has_exited {
            return None;
        }
        let now = Instant::now();
        let first = token.map_or(State::Waiting, |token| State::Working { token: token.into(), confirmed: now });
        let (sender, state) = watch::channel(first);
        let heart = Heart {
            claims: objects.api(Kind::Claim),
            name: name(claim).into(),
            ticket: status["ticket"].to_string(),
            lease: Duration::from_millis(status["leaseMilliseconds"].as_u64().unwrap()),
            sent: BTreeMap::from([(text(&claim["metadata"]["annotations"][HEARTBEAT]).parse().unwrap(), now)]),
            state: sender,
        };
        let mut task = None;
        block_on(async { task = Some(tokio::spawn(heart.run())) });
        task.map(|task| Self { state, task })
    }

    pub fn state(&self) -> State {
        self.state.borrow().clone()
    }

    pub fn stop_heartbeats(&self) {
        self.task.abort();
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        self.stop_heartbeats();
    }
}

/// States that the work has stopped, as `run` and `release` of format 1 do.
pub fn release(objects: &Objects, claim: &Value) {
    let mut annotations = json!({"distlock.dev/released": claim["metadata"]["uid"]});
    if claim["spec"]["once"].is_string() {
        annotations["distlock.dev/succeeded"] = json!("true");
    }
    objects.patch(Kind::Claim, name(claim), &json!({"metadata": {"annotations": annotations}}));
}

impl Heart {
    async fn run(mut self) {
        let Err(why) = self.keep_alive().await;
        self.state.send_replace(State::Failed(why));
    }

    async fn keep_alive(&mut self) -> Result<std::convert::Infallible, String> {
        let mut versions = pin!(watcher::watch_object(self.claims.clone(), &self.name).default_backoff());
        let mut next_beat = Instant::now();
        loop {
            tokio::select! {
                Some(Ok(claim)) = versions.next() => {
                    self.check_deadline()?;
                    self.read(&claim.ok_or("its claim was deleted")?)?;
                }
                () = tokio::time::sleep_until(next_beat.into()) => {
                    self.check_deadline()?;
                    next_beat = Instant::now() + self.lease / 4;
                    self.beat().await?;
                }
            }
        }
    }

    async fn beat(&mut self) -> Result<(), String> {
        let number = self.sent.keys().last().unwrap() + 1;
        self.sent.insert(number, Instant::now());
        let patch = json!({"metadata": {"annotations": {HEARTBEAT: number.to_string(), TICKET: self.ticket}}});
        let reply = self.claims.patch(&self.name, &PatchParams::default(), &Patch::Merge(patch)).await;
        reply.map(drop).map_err(|error| format!("a heartbeat was refused: {error}"))
    }

    /// The command is stopped a sixth of a lease before its deadline, which is 2% short of a lease.
    fn check_deadline(&self) -> Result<(), String> {
        match &*self.state.borrow() {
            State::Working { confirmed, .. }
                if confirmed.elapsed() >= self.lease - self.lease / 50 - self.lease / 6 =>
            {
                Err("no heartbeat was echoed in time".into())
            }
            _ => Ok(()),
        }
    }

    fn read(&mut self, claim: &DynamicObject) -> Result<(), String> {
        let status =
            Status::deserialize(&claim.data["status"]).map_err(|error| format!("unreadable status: {error}"))?;
        self.lease = status.lease_milliseconds.map_or(self.lease, Duration::from_millis);
        let Some(answer) = status.conditions.iter().find(|condition| condition.r#type == "Granted") else {
            return Ok(());
        };
        let is_granted = answer.status == "True";
        let is_waiting = *self.state.borrow() == State::Waiting;
        let is_turned_away = ["QueueFull", "AlreadyDone", "LockNotFound"].contains(&answer.reason.as_str());
        if status.ended == Some(true) || is_turned_away || !is_granted && !is_waiting {
            return Err(format!("{}: {}", answer.reason, answer.message));
        }

        let echoed = status.heartbeat.and_then(|number| self.sent.get(&number.parse().ok()?));
        let (true, Some(token), Some(&confirmed)) = (is_granted, status.fencing_token, echoed) else { return Ok(()) };
        // Work starts only on the echo of a recent heartbeat.
        if !is_waiting || confirmed.elapsed() < self.lease / 3 {
            self.state.send_replace(State::Working { token, confirmed });
        }
        Ok(())
    }
}
