//! The status pipe: a pair of datagram sockets, of which the child has one as its standard input.
//!
//! Standard input is the one descriptor that safe Rust can hand over and a server has no use for.
//! The pipe has no name, so a command that the child starts with another input cannot reach it. A
//! datagram arrives whole or not at all, so a full pipe loses reports and never garbles one.

use std::{
    io,
    net::Shutdown,
    os::{
        fd::{AsFd, OwnedFd},
        unix::net::UnixDatagram,
    },
};

use rustix::net::SendFlags;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

const LONGEST_PANIC: usize = 1 << 10;
const LARGEST_DATAGRAM: usize = 2 * LONGEST_PANIC;

/// What a child tells its launcher.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Status<Role> {
    /// Its role has changed.
    Role {
        /// The new one.
        role: Role,
        /// The epoch that it has this role in.
        epoch: u64,
    },
    /// One of its threads has panicked: where and why, on one line.
    Panic(String),
}

impl<Role: DeserializeOwned> Status<Role> {
    /// What one datagram from a child says, if it is a report.
    pub fn decode(datagram: &[u8]) -> Option<Self> {
        postcard::from_bytes(datagram).ok()
    }
}

impl Status<()> {
    pub(crate) fn panic(text: &str) -> Self {
        Self::Panic(text[..text.floor_char_boundary(LONGEST_PANIC)].replace('\n', " "))
    }
}

/// The launcher's end, and the child's.
pub(crate) fn pipe() -> io::Result<(UnixDatagram, OwnedFd)> {
    let (launchers, childs) = UnixDatagram::pair()?;
    launchers.set_nonblocking(true)?;
    // A program that knows nothing of the pipe finds its input empty, and does not hang on it.
    childs.shutdown(Shutdown::Read)?;
    Ok((launchers, childs.into()))
}

/// A server must not wait or stop for its launcher's sake, so a report that does not fit, or that
/// nobody is left to read, is dropped.
pub(crate) fn send(pipe: impl AsFd, status: &Status<impl Serialize>) {
    if let Ok(bytes) = postcard::to_stdvec(status) {
        let _ = rustix::net::send(pipe, &bytes, SendFlags::DONTWAIT);
    }
}

pub(crate) fn receive<Role: DeserializeOwned>(pipe: &UnixDatagram) -> Option<Status<Role>> {
    let mut bytes = [0; LARGEST_DATAGRAM];
    let length = pipe.recv(&mut bytes).ok()?;
    Status::decode(&bytes[..length])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn role(epoch: u64) -> Status<char> {
        Status::Role { role: 'L', epoch }
    }

    #[test]
    fn a_launcher_that_stops_reading_or_is_gone_only_loses_reports() {
        const REPORTS: u64 = 100_000;
        let (launchers, childs) = pipe().unwrap();
        (0..REPORTS).for_each(|epoch| send(&childs, &role(epoch)));
        let kept = Vec::from_iter(std::iter::from_fn(|| receive::<char>(&launchers)));
        assert!((1..REPORTS).contains(&(kept.len() as u64)));
        assert_eq!(kept, Vec::from_iter((0..).map(role).take(kept.len())));
        send(&childs, &role(REPORTS));
        assert_eq!(receive(&launchers), Some(role(REPORTS)));
        drop(launchers);
        send(&childs, &role(0));
    }

    #[test]
    fn a_long_panic_is_cut_to_fit() {
        let (launchers, childs) = pipe().unwrap();
        send(
            &childs,
            &Status::panic(&format!("at:\n{}", "€".repeat(9_999))),
        );
        let expected = format!("at: {}", "€".repeat(340));
        assert_eq!(receive::<char>(&launchers), Some(Status::Panic(expected)));
    }
}
