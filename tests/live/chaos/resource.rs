//! Two counters that each command reads and writes back plus one. One takes any write. The other refuses a token below
//! the highest that it has seen on a read or a write, so it can lose an update only if two grants share a token.
//! Neither proves exclusion. That is judged by when each command was at work, which is recorded here too.

use std::{
    collections::HashSet,
    io::{BufRead, BufReader, Write},
    net::{Ipv4Addr, TcpListener, TcpStream},
    sync::{Mutex, MutexGuard},
    thread,
    time::Duration,
};

use distlock::api::Mode;
use nix::unistd::Pid;

use super::{
    fault::Fault,
    history::{Grant, Recorder},
};

/// The command, for bash. Its arguments are the resource's port, and what `introduction` gives.
pub const UPDATE: &str = r#"
exec <>"/dev/tcp/127.0.0.1/$1" >&0
echo "$2 $$ $DISTLOCK_FENCING_TOKEN"
read unguarded fenced is_stubborn
if $is_stubborn; then trap '' TERM; fi
while read order && [ "$order" = work ]; do echo working; done
echo $((unguarded + 1)) $((fenced + 1))
read receipt
"#;

/// Between signs of life, and the least time between a read and its write.
const BEAT: Duration = Duration::from_millis(20);

/// One command in this many works for longer, so that holders which may be together often are.
const LINGERS_ONE_IN: usize = 4;
const LINGER: Duration = Duration::from_millis(100);

/// How long a command waits for another to join it, until that has happened once in its cluster and mode.
const WAIT_FOR_COMPANY: Duration = Duration::from_millis(500);

pub struct Resource {
    listener: TcpListener,
    checks_tokens: bool,
    state: Mutex<State>,
}

/// A holder that is kept between its read and its write.
#[derive(Clone, Copy)]
pub struct Caught {
    pub grant: usize,
    pub worker: usize,
    pub command: Pid,
}

#[derive(Default)]
struct State {
    highest_token: i64,
    at_work: HashSet<usize>,
    trap: Option<Fault>,
    caught: Option<Caught>,
    is_closed: bool,
}

impl Resource {
    pub fn new(checks_tokens: bool) -> Self {
        Self { listener: TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap(), checks_tokens, state: Mutex::default() }
    }

    pub fn port(&self) -> u16 {
        self.listener.local_addr().unwrap().port()
    }

    /// Serves until `close`.
    pub fn serve(&self, recorder: &Recorder) {
        thread::scope(|scope| {
            for stream in self.listener.incoming().map(Result::unwrap).take_while(|_| !self.state().is_closed) {
                scope.spawn(move || self.attend(&stream, recorder));
            }
        });
    }

    pub fn close(&self) {
        self.state().is_closed = true;
        // Wakes the accepting thread.
        _ = TcpStream::connect((Ipv4Addr::LOCALHOST, self.port()));
    }

    /// Keeps the next holder in the fault's cluster and mode from writing, until `let_go`.
    pub fn set_trap(&self, fault: Fault) {
        self.state().trap = Some(fault);
    }

    pub fn caught(&self) -> Option<Caught> {
        self.state().caught
    }

    pub fn wants_contenders(&self, cluster: usize) -> bool {
        let state = self.state();
        state.trap.is_some_and(|fault| fault.cluster == cluster) || state.caught.is_some()
    }

    pub fn let_go(&self) {
        let mut state = self.state();
        (state.trap, state.caught) = (None, None);
    }

    pub fn is_at_work(&self, grant: usize) -> bool {
        self.state().at_work.contains(&grant)
    }

    fn attend(&self, mut stream: &TcpStream, recorder: &Recorder) -> Option<()> {
        stream.set_nodelay(true).ok()?;
        let mut lines = BufReader::new(stream).lines().map_while(Result::ok);
        let [cluster, worker, is_shared, asked, pid, token] = numbers(&lines.next()?);
        let grant = Grant {
            cluster: cluster as usize,
            worker: worker as usize,
            mode: if is_shared == 1 { Mode::Shared } else { Mode::Exclusive },
            token,
            asked: Duration::from_micros(asked as u64),
            ..Grant::default()
        };
        let (grant, values) = self.read(grant, Pid::from_raw(pid as i32), recorder);
        let mut ask = |words: &str| {
            let sent = recorder.now();
            stream.write_all(words.as_bytes()).ok()?;
            let answer = lines.next()?;
            recorder.history().grants[grant].last_alive = sent;
            Some(answer)
        };
        let mut update = || {
            ask(&format!("{values}\nwork\n"))?;
            thread::sleep(BEAT);
            while self.keeps_at_work(grant, recorder) {
                ask("work\n")?;
                thread::sleep(BEAT);
            }
            self.write(grant, numbers(&ask("write\n")?), recorder);
            ask("written\n")
        };
        update();
        self.state().at_work.remove(&grant);
        Some(())
    }

    fn keeps_at_work(&self, index: usize, recorder: &Recorder) -> bool {
        if self.caught().is_some_and(|caught| caught.grant == index) {
            return true;
        }
        let history = recorder.history();
        let grant = &history.grants[index];
        let worked = recorder.now() - grant.started;
        let lingers = index.is_multiple_of(LINGERS_ONE_IN) && worked < LINGER;
        let awaits_company = history.unshared_mode(grant.cluster) == Some(grant.mode) && worked < WAIT_FOR_COMPANY;
        lingers || awaits_company
    }

    fn read(&self, new: Grant, command: Pid, recorder: &Recorder) -> (usize, String) {
        let Grant { cluster, worker, mode, token, .. } = new;
        let (mut state, mut history) = (self.state(), recorder.history());
        let (grant, now) = (history.grants.len(), recorder.now());
        history.grants.push(Grant { started: now, last_alive: now, ..new });
        state.highest_token = state.highest_token.max(token);
        state.at_work.insert(grant);
        let trap = state.trap.take_if(|fault| fault.cluster == cluster && fault.mode == mode);
        if trap.is_some() {
            state.caught = Some(Caught { grant, worker, command });
        }
        (grant, format!("{} {} {}", history.unguarded, history.fenced, trap.is_some_and(|fault| fault.is_stubborn)))
    }

    fn write(&self, grant: usize, [unguarded, fenced]: [i64; 2], recorder: &Recorder) {
        let (state, mut history) = (self.state(), recorder.history());
        let grant = &mut history.grants[grant];
        (grant.wrote, grant.was_refused) =
            (Some(recorder.now()), self.checks_tokens && grant.token < state.highest_token);
        if !grant.was_refused {
            history.fenced = fenced as usize;
        }
        history.unguarded = unguarded as usize;
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }
}

/// What a command tells the resource about the run that started it.
pub fn introduction(cluster: usize, worker: usize, mode: Mode, asked: Duration) -> String {
    format!("{cluster} {worker} {} {}", u8::from(mode == Mode::Shared), asked.as_micros())
}

fn numbers<const N: usize>(line: &str) -> [i64; N] {
    line.split(' ').map(|word| word.parse().unwrap()).collect::<Vec<_>>().try_into().unwrap()
}
