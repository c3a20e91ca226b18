//! Loopback ports that no other test takes.

use std::fs;
use std::io::ErrorKind;
use std::ops::RangeInclusive;
use std::os::fd::AsRawFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::sync::Mutex;

use anyhow::{Context, Result, bail};
use nix::sys::socket::{AddressFamily, SockFlag, SockType, SockaddrIn, bind, setsockopt, socket, sockopt};

/// A free TCP port on loopback, reserved until this process ends.
///
/// It lies outside the kernel's ephemeral range, so no outgoing connection takes it while its server restarts.
pub fn free_port() -> Result<u16> {
    static RESERVATIONS: Mutex<Vec<UnixDatagram>> = Mutex::new(Vec::new());

    let ephemeral = ephemeral_range()?;
    let mut ports: Vec<u16> = (12_000..=u16::MAX).filter(|port| !ephemeral.contains(port)).collect();
    // Starting apart keeps a process off the ports whose clients may outlive the process before it.
    let start = (std::process::id() as usize * 101).checked_rem(ports.len()).unwrap_or(0);
    ports.rotate_left(start);
    for port in ports {
        // An abstract socket name is exclusive across threads, processes and users, and goes with its owner.
        match UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(format!("distlock-xtask-port-{port}"))?) {
            Ok(reservation) if can_bind(port)? => {
                RESERVATIONS.lock().unwrap().push(reservation);
                return Ok(port);
            }
            Err(error) if error.kind() != ErrorKind::AddrInUse => return Err(error).context("cannot reserve a port"),
            _ => {}
        }
    }
    bail!("no port from 12000 up is free outside {ephemeral:?}: narrow net.ipv4.ip_local_port_range")
}

fn ephemeral_range() -> Result<RangeInclusive<u16>> {
    let path = "/proc/sys/net/ipv4/ip_local_port_range";
    let text = fs::read_to_string(path).with_context(|| format!("cannot read {path}"))?;
    let (low, high) = text.trim().split_once(char::is_whitespace).with_context(|| format!("{path} is no range"))?;
    Ok(low.parse()?..=high.trim().parse()?)
}

/// Binds without listening: a listener, copied by another thread's fork, could briefly keep the server out.
fn can_bind(port: u16) -> Result<bool> {
    let probe = socket(AddressFamily::Inet, SockType::Stream, SockFlag::SOCK_CLOEXEC, None)?;
    setsockopt(&probe, sockopt::ReuseAddr, &true)?;
    Ok(bind(probe.as_raw_fd(), &SockaddrIn::new(127, 0, 0, 1, port)).is_ok())
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;
    use std::net::TcpListener;
    use std::thread;

    use super::*;

    #[test]
    fn threads_get_distinct_ports_outside_the_ephemeral_range() {
        let threads: Vec<_> = (0..16).map(|_| thread::spawn(|| free_port().unwrap())).collect();
        let ports: HashSet<_> = threads.into_iter().map(|thread| thread.join().unwrap()).collect();
        assert_eq!(ports.len(), 16);
        for port in ports {
            assert!(!ephemeral_range().unwrap().contains(&port));
            let _listener = TcpListener::bind(("127.0.0.1", port)).unwrap();
            assert!(!can_bind(port).unwrap());
        }
    }
}
