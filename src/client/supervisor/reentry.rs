//! How a nested `run` finds that it already runs under the lock, and joins that hold.
//!
//! A command that has joined counts on the lock, so it must not outlive the hold even if it is detached. It therefore
//! connects to a socket of the watchdog's, which learns its process ID from the kernel.

use std::{
    io,
    os::{
        fd::{AsFd, AsRawFd, BorrowedFd},
        linux::net::SocketAddrExt,
        unix::net::{SocketAddr, UnixListener, UnixStream},
    },
};

use nix::{
    sys::socket::{Shutdown, getsockopt, shutdown, sockopt::PeerCredentials},
    unistd::Pid,
};

use super::tree;
use crate::api::FencingToken;

/// The ID of each enclosing hold, with spaces between.
const VARIABLE: &str = "DISTLOCK_HOLDS";

pub struct EnclosingHold {
    pub token: FencingToken,
    id: String,
}

/// The watchdog's socket.
pub struct JoinListener(UnixListener);

pub fn hold_id(lock_uid: &str, token: FencingToken, watchdog_pid: u32) -> String {
    format!("{lock_uid}:{token}:{watchdog_pid}")
}

/// The variable that tells a command of this hold and of those around it.
pub fn variable(hold_id: &str) -> (String, String) {
    let enclosing = std::env::var(VARIABLE).unwrap_or_default();
    (VARIABLE.into(), format!("{enclosing} {hold_id}").trim_start().into())
}

impl EnclosingHold {
    /// A hold on this lock whose watchdog is an ancestor of this process. The variable alone proves nothing, because it
    /// may have been handed to a process that nobody would stop.
    pub fn find(lock_uid: &str) -> Option<Self> {
        std::env::var(VARIABLE).ok()?.split_whitespace().rev().find_map(|id| {
            let (token, watchdog_pid) = id.strip_prefix(lock_uid)?.strip_prefix(':')?.split_once(':')?;
            let token = FencingToken(token.parse().ok()?);
            tree::has_ancestor(watchdog_pid.parse().ok()?).then(|| Self { token, id: id.into() })
        })
    }

    /// Has this process stopped when the hold ends. Fails if the command that took the hold has ended already.
    pub fn join(&self) -> io::Result<()> {
        UnixStream::connect_addr(&address(&self.id)?).map(drop)
    }
}

impl JoinListener {
    pub fn bind(hold_id: &str) -> io::Result<Self> {
        let listener = UnixListener::bind_addr(&address(hold_id)?)?;
        listener.set_nonblocking(true)?;
        Ok(Self(listener))
    }

    /// Returns the processes that have joined since the last call.
    pub fn accept_all(&self) -> Vec<Pid> {
        let connections = self.0.incoming().map_while(Result::ok);
        let peers = connections.filter_map(|connection| getsockopt(&connection, PeerCredentials).ok());
        peers.map(|peer| Pid::from_raw(peer.pid())).collect()
    }

    /// Refuses all who come later, and returns the last that came in time.
    pub fn close(self) -> Vec<Pid> {
        _ = shutdown(self.0.as_raw_fd(), Shutdown::Read);
        self.accept_all()
    }
}

impl AsFd for JoinListener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

fn address(hold_id: &str) -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(format!("distlock/{hold_id}"))
}
