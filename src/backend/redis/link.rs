//! A connection that many locks share. A task of its own dials and serves it, so no dropped call can wedge it.

use std::{
    net::SocketAddr,
    sync::{Arc, OnceLock},
    time::Duration,
};

use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use redis::{
    AsyncConnectionConfig, InfoDict, Pipeline, ProtocolVersion, PushInfo, PushKind, RedisFuture, RedisResult, Value,
    aio::{ConnectionLike, MultiplexedConnection},
    io::AsyncDNSResolver,
};
use tokio::{
    sync::{Notify, mpsc, oneshot},
    time::{Instant, timeout},
};

use super::{changes::Changes, endpoint::Endpoint, failure};
use crate::{api::condition::Fault, backend::dial::look_up};

/// For dialling, and for each reply. Under the operator's longest deadline, so that status names the silent server.
const DEADLINE: Duration = Duration::from_secs(4);

/// A link that has waited this long for a reply gets no new calls. This is less than the operator's shortest deadline.
const STALL: Duration = Duration::from_millis(800);

/// Keeps one working link to a server.
pub struct Line {
    endpoint: Arc<Endpoint>,
    /// Where pushes go, on a line that asks for them.
    changes: Option<Changes>,
    /// More than one only while all are stalled: the first to answer stays, so a slow dial is not wasted.
    links: Mutex<Vec<Link>>,
}

/// Closes once its last clone is dropped and its last call is answered.
#[derive(Clone)]
pub struct Link {
    endpoint: Arc<Endpoint>,
    requests: mpsc::UnboundedSender<Request>,
    state: Arc<State>,
}

/// What a server said of itself when the link was made.
#[derive(Clone, Default)]
pub struct Greeting {
    /// New with each start of the server.
    pub run_id: Option<String>,
    /// Whether it will tell of changes to the keys that this link reads.
    pub pushes: bool,
}

struct Request {
    commands: Pipeline,
    reply: oneshot::Sender<Vec<Value>>,
}

struct State {
    greeting: OnceLock<Greeting>,
    /// Why the link ended, for every call that it left unanswered.
    fault: OnceLock<Fault>,
    pending: Mutex<Pending>,
}

/// How many replies are outstanding, and since when the server has sent none.
struct Pending {
    replies: usize,
    since: Instant,
}

impl Line {
    pub fn new(endpoint: Endpoint, changes: Option<Changes>) -> Self {
        Self { endpoint: Arc::new(endpoint), changes, links: Mutex::default() }
    }

    /// The link for the next call. It may still be dialling.
    pub fn link(&self) -> Link {
        let mut links = self.links.lock();
        links.retain(|link| !link.requests.is_closed());
        if let Some(working) = links.iter().find(|link| link.is_working()).cloned() {
            *links = vec![working.clone()];
            return working;
        }
        if let Some(dialling) = links.last().filter(|link| !link.is_stalled()) {
            return dialling.clone();
        }
        let link = Link::dial(self.endpoint.clone(), self.changes.clone());
        links.push(link.clone());
        link
    }

    /// `None` unless the server is connected and answering.
    pub fn greeting(&self) -> Option<Greeting> {
        self.links.lock().iter().find(|link| link.is_working()).map(Link::greeting)
    }
}

impl Link {
    /// Queues the commands at once, in call order. Gives one value for each, which may be the server's error.
    pub fn send(&self, commands: Pipeline) -> impl Future<Output = Result<Vec<Value>, Fault>> + use<> {
        let (reply, replied) = oneshot::channel();
        self.state.note_request();
        _ = self.requests.send(Request { commands, reply });
        let (endpoint, state) = (self.endpoint.clone(), self.state.clone());
        async move {
            replied.await.map_err(|_| state.fault.get_or_init(|| failure::disconnected(&endpoint.address)).clone())
        }
    }

    pub fn greeting(&self) -> Greeting {
        self.state.greeting.get().cloned().unwrap_or_default()
    }

    fn dial(endpoint: Arc<Endpoint>, changes: Option<Changes>) -> Self {
        let (requests, queue) = mpsc::unbounded_channel();
        let pending = Mutex::new(Pending { replies: 0, since: Instant::now() });
        let state = Arc::new(State { greeting: OnceLock::new(), fault: OnceLock::new(), pending });
        tokio::spawn(serve(endpoint.clone(), changes, state.clone(), queue));
        Self { endpoint, requests, state }
    }

    fn is_working(&self) -> bool {
        self.state.greeting.get().is_some() && !self.is_stalled() && !self.requests.is_closed()
    }

    fn is_stalled(&self) -> bool {
        let pending = self.state.pending.lock();
        pending.replies > 0 && pending.since.elapsed() > STALL
    }
}

impl State {
    fn note_request(&self) {
        let mut pending = self.pending.lock();
        if pending.replies == 0 {
            pending.since = Instant::now();
        }
        pending.replies += 1;
    }

    fn note_reply(&self) {
        let mut pending = self.pending.lock();
        *pending = Pending { replies: pending.replies - 1, since: Instant::now() };
    }
}

async fn serve(
    endpoint: Arc<Endpoint>,
    changes: Option<Changes>,
    state: Arc<State>,
    mut queue: mpsc::UnboundedReceiver<Request>,
) {
    let closed = Arc::new(Notify::new());
    match within_deadline(&endpoint, connect(&endpoint, &changes, &closed)).await {
        Ok((connection, greeting)) => {
            _ = state.greeting.set(greeting);
            let requests = stream::poll_fn(|context| queue.poll_recv(context)).map(Ok);
            let relay = |request| relay(&endpoint, connection.clone(), &state, request);
            tokio::select! {
                biased;
                _ = requests.try_for_each_concurrent(None, relay) => {}
                () = closed.notified() => {}
            }
        }
        Err(fault) => _ = state.fault.set(fault),
    }
    // Merely dropping the queue could strand a request that is being sent at this moment.
    queue.close();
    while queue.recv().await.is_some() {}

    // The server's memory of what we read has gone with the connection.
    if let Some(changes) = changes.filter(|_| state.greeting.get().is_some()) {
        changes.invalidate_all();
    }
}

/// Fails if the connection is of no more use.
async fn relay(
    endpoint: &Endpoint,
    mut connection: MultiplexedConnection,
    state: &State,
    request: Request,
) -> Result<(), ()> {
    let Request { commands, reply } = request;
    // Sent this late, an abandoned acquisition could land after its own release.
    if !reply.is_closed() {
        let values = within_deadline(endpoint, connection.req_packed_commands(&commands, 0, commands.len())).await;
        _ = reply.send(values.map_err(|fault| _ = state.fault.set(fault))?);
    }
    state.note_reply();
    Ok(())
}

async fn connect(
    endpoint: &Endpoint,
    changes: &Option<Changes>,
    closed: &Arc<Notify>,
) -> RedisResult<(MultiplexedConnection, Greeting)> {
    let config = AsyncConnectionConfig::new()
        .set_connection_timeout(None)
        .set_response_timeout(None)
        .set_dns_resolver(Resolver { host: endpoint.address.host.clone() });
    let (watchers, closed) = (changes.clone(), closed.clone());
    let with_pushes = config.clone().set_push_sender(move |push: PushInfo| {
        match (push.kind, &watchers) {
            (PushKind::Invalidate, Some(watchers)) => watchers.invalidate(&push.data),
            (PushKind::Disconnection, _) => closed.notify_one(),
            _ => {}
        }
        Ok::<(), ()>(())
    });
    let (mut connection, is_resp3) = match dial(endpoint, ProtocolVersion::RESP3, &with_pushes).await {
        // Some proxies and hosted servers do not know HELLO.
        Err(error) if !error.is_io_error() && !failure::is_login_refused(&error) => {
            (dial(endpoint, ProtocolVersion::RESP2, &config).await?, false)
        }
        connection => (connection?, true),
    };
    if changes.is_none() {
        return Ok((connection, Greeting::default()));
    }

    let mut commands = redis::pipe();
    commands.cmd("INFO");
    if is_resp3 {
        // Without NOLOOP, each of our own renewals would be pushed back to us and cost a look at the key.
        commands.cmd("CLIENT").arg("TRACKING").arg("ON").arg("NOLOOP");
    }
    let mut values = connection.req_packed_commands(&commands, 0, commands.len()).await?.into_iter();
    let info = values.next().and_then(|info| redis::from_redis_value::<InfoDict>(info).ok());
    let greeting = Greeting { run_id: info.as_ref().and_then(run_id), pushes: values.next() == Some(Value::Okay) };
    Ok((connection, greeting))
}

/// A server that was announced by its IP address may have a certificate for that, or for the name in the spec.
async fn dial(
    endpoint: &Endpoint,
    protocol: ProtocolVersion,
    config: &AsyncConnectionConfig,
) -> RedisResult<MultiplexedConnection> {
    let client = endpoint.client(&endpoint.address.host, protocol)?;
    match (client.get_multiplexed_async_connection_with_config(config).await, &endpoint.listed_host) {
        (Err(error), Some(listed_host)) if failure::is_certificate_for_another_name(&error) => {
            endpoint.client(listed_host, protocol)?.get_multiplexed_async_connection_with_config(config).await
        }
        (connection, _) => connection,
    }
}

/// ElastiCache Serverless gives every server the `run_id` 0. Dragonfly has none, but a new `master_replid` at each start.
fn run_id(info: &InfoDict) -> Option<String> {
    let is_real = |id: &String| id.bytes().any(|digit| digit != b'0');
    info.get("run_id").or_else(|| info.get("master_replid")).filter(is_real)
}

/// Finds one host, whichever name the client is to verify in its certificate.
struct Resolver {
    host: String,
}

impl AsyncDNSResolver for Resolver {
    fn resolve<'a, 'b: 'a>(
        &'a self,
        _certified_name: &'b str,
        port: u16,
    ) -> RedisFuture<'a, Box<dyn Iterator<Item = SocketAddr> + Send + 'a>> {
        Box::pin(async move {
            let found: Box<dyn Iterator<Item = _> + Send> = Box::new(look_up(&self.host, port).await?.into_iter());
            Ok(found)
        })
    }
}

async fn within_deadline<T>(endpoint: &Endpoint, call: impl Future<Output = RedisResult<T>>) -> Result<T, Fault> {
    let outcome = timeout(DEADLINE, call).await.map_err(|_| failure::silent(&endpoint.address))?;
    outcome.map_err(|error| failure::explain(&endpoint.address, &error, "+select"))
}
