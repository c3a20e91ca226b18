//! A loopback TCP proxy that injects network faults, and counts round trips.

use std::collections::HashMap;
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::os::fd::AsRawFd;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use nix::sys::socket;

/// What the proxy does, to open connections and new ones alike.
///
/// A stream with a hole in it is nothing TCP can deliver, so a connection that has lost bytes stays silent
/// in every later mode. Its closing is passed on once the network works again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mode {
    #[default]
    Forward,
    /// Closes open connections and new ones.
    Refuse,
    /// Keeps sockets open and passes nothing, not even a close.
    Swallow,
    /// Requests reach the server for as long as this mode lasts; replies vanish.
    DropReplies,
    DelayReplies(Duration),
    /// Each round trip takes this long, including the one that opens a connection.
    Far(Duration),
}

/// Closes its port and its connections on drop.
pub struct Proxy {
    listener: TcpListener,
    port: u16,
    shared: Arc<Shared>,
}

impl Proxy {
    pub fn start(target_port: u16) -> Result<Self> {
        Self::on(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?, target_port)
    }

    /// `listener` may belong to another network namespace. The target is on this one's loopback.
    pub(crate) fn on(listener: TcpListener, target_port: u16) -> Result<Self> {
        let proxy =
            Self { port: listener.local_addr()?.port(), listener: listener.try_clone()?, shared: Arc::default() };
        let shared = proxy.shared.clone();
        thread::spawn(move || {
            for (id, client) in listener.incoming().map_while(Result::ok).enumerate() {
                let shared = shared.clone();
                thread::spawn(move || shared.serve(id, client, target_port));
            }
        });
        Ok(proxy)
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    pub fn set(&self, mode: Mode) {
        self.shared.state().mode = mode;
        if mode == Mode::Refuse {
            self.cut();
        }
        self.shared.changed.notify_all();
    }

    /// Closes the connections that are open now.
    pub fn cut(&self) {
        for (_, connection) in self.shared.state().connections.drain() {
            for socket in connection.sockets {
                let _ = socket.shutdown(Shutdown::Both);
            }
        }
        self.shared.changed.notify_all();
    }

    /// The connections that are open now go silent for good, as behind a NAT that forgot them. New ones work.
    pub fn stall_open(&self) {
        for connection in self.shared.state().connections.values_mut() {
            connection.stalled = true;
        }
    }

    /// How many connections have been neither cut nor closed by their client.
    pub fn open_connections(&self) -> usize {
        self.shared.state().connections.values().filter(|connection| !connection.client_closed).count()
    }

    /// How often a client has begun to send, on a new connection or after a reply. A pipeline counts once.
    pub fn round_trips(&self) -> u64 {
        self.shared.state().round_trips
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.set(Mode::Refuse);
        // Wakes the accepting thread with an error.
        let _ = socket::shutdown(self.listener.as_raw_fd(), socket::Shutdown::Both);
    }
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    mode: Mode,
    connections: HashMap<usize, Connection>,
    round_trips: u64,
}

#[derive(Default)]
struct Connection {
    sockets: Vec<Arc<TcpStream>>,
    stalled: bool,
    lost_request: bool,
    lost_reply: bool,
    client_closed: bool,
    awaits_reply: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Direction {
    Request,
    Reply,
}

impl Shared {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    fn serve(&self, id: usize, client: TcpStream, target_port: u16) -> io::Result<()> {
        let mode = self.state().mode;
        match mode {
            Mode::Refuse => return Ok(()),
            Mode::Swallow => return self.ignore(id, client),
            Mode::Far(round_trip) => thread::sleep(round_trip),
            _ => {}
        }
        let server = TcpStream::connect_timeout(&(Ipv4Addr::LOCALHOST, target_port).into(), Duration::from_secs(10))?;
        client.set_nodelay(true)?;
        server.set_nodelay(true)?;
        let (client, server) = (Arc::new(client), Arc::new(server));
        {
            let mut state = self.state();
            if state.mode == Mode::Refuse {
                return Ok(());
            }
            let sockets = vec![client.clone(), server.clone()];
            state.connections.insert(id, Connection { sockets, ..Connection::default() });
        }
        thread::scope(|scope| {
            for (direction, from, to) in [(Direction::Request, &client, &server), (Direction::Reply, &server, &client)]
            {
                // The queue keeps a delay from adding up over the pieces of one reply.
                let (queue, pieces) = mpsc::sync_channel(1024);
                scope.spawn(move || self.receive(id, direction, from, queue));
                scope.spawn(move || self.deliver(id, direction, to, pieces));
            }
        });
        self.state().connections.remove(&id);
        Ok(())
    }

    /// The server never hears of a connection that begins in a partition. A crowd that retries makes thousands.
    fn ignore(&self, id: usize, client: TcpStream) -> io::Result<()> {
        let client = Arc::new(client);
        self.state().connections.insert(id, Connection { sockets: vec![client.clone()], ..Connection::default() });
        let ended = io::copy(&mut &*client, &mut io::sink());
        self.state().connections.remove(&id);
        ended.map(drop)
    }

    fn receive(&self, id: usize, direction: Direction, mut from: &TcpStream, queue: mpsc::SyncSender<Piece>) {
        let mut buffer = [0; 16 * 1024];
        loop {
            let length = match from.read(&mut buffer) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                Ok(0) | Err(_) => break,
                Ok(length) => length,
            };
            self.state().count(id, direction);
            let delay = match (direction, self.state().mode) {
                (Direction::Reply, Mode::DelayReplies(delay) | Mode::Far(delay)) => delay,
                _ => Duration::ZERO,
            };
            let _ = queue.send(Piece { bytes: buffer[..length].to_vec(), due: Instant::now() + delay });
        }
        if let Some(connection) = self.state().connections.get_mut(&id) {
            connection.client_closed |= direction == Direction::Request;
        }
    }

    fn deliver(&self, id: usize, direction: Direction, mut to: &TcpStream, pieces: mpsc::Receiver<Piece>) {
        for piece in pieces {
            thread::sleep(piece.due.saturating_duration_since(Instant::now()));
            let passes = self.state().pass_or_lose(id, direction);
            if passes && to.write_all(&piece.bytes).is_err() {
                break;
            }
        }
        let close_is_held_back = |state: &mut State| {
            state.connections.get(&id).is_some_and(|connection| connection.stalled || state.mode.blocks(direction))
        };
        drop(self.changed.wait_while(self.state(), close_is_held_back));
        let _ = to.shutdown(Shutdown::Write);
    }
}

struct Piece {
    bytes: Vec<u8>,
    due: Instant,
}

impl State {
    fn count(&mut self, id: usize, direction: Direction) {
        let Some(connection) = self.connections.get_mut(&id) else { return };
        let is_request = direction == Direction::Request;
        self.round_trips += u64::from(is_request && !connection.awaits_reply);
        connection.awaits_reply = is_request;
    }

    /// Whether a piece may pass now. If not, the loss is recorded.
    fn pass_or_lose(&mut self, id: usize, direction: Direction) -> bool {
        let Some(connection) = self.connections.get_mut(&id) else { return false };
        let broken = connection.lost_request || (connection.lost_reply && self.mode != Mode::DropReplies);
        let lost = broken || connection.stalled || self.mode.blocks(direction);
        match direction {
            Direction::Request => connection.lost_request |= lost,
            Direction::Reply => connection.lost_reply |= lost,
        }
        !lost
    }
}

impl Mode {
    fn blocks(self, direction: Direction) -> bool {
        match self {
            Mode::Forward | Mode::DelayReplies(_) | Mode::Far(_) => false,
            Mode::Refuse | Mode::Swallow => true,
            Mode::DropReplies => direction == Direction::Reply,
        }
    }
}
