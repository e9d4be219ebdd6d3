//! The ways in which a system call does not return a value.

use std::{fmt::Display, io};

use crate::Refusal;

pub(super) type Outcome<T> = Result<T, Failure>;

#[derive(Debug)]
pub(super) enum Failure {
    /// The guest gets this error.
    Errno(i32),
    /// A signal came. The call starts again if its handler asks for that.
    Interrupted,
    /// The thread has ended, with this status as `wait` gives it.
    Gone(i32),
    /// The guest cannot go on. It is the subject of this clause.
    Refused(String),
}

pub(super) fn errno<T>(number: i32) -> Outcome<T> {
    Err(Failure::Errno(number))
}

pub(super) fn refuse<T>(clause: impl Display) -> Outcome<T> {
    Err(Failure::Refused(clause.to_string()))
}

impl Failure {
    /// For the calls that a signal always ends, such as `poll`.
    pub(super) fn without_restart(self) -> Self {
        match self {
            Self::Interrupted => Self::Errno(libc::EINTR),
            other => other,
        }
    }
}

/// What the tracer does in a guest's place fails as it would have for the guest.
impl From<rustix::io::Errno> for Failure {
    fn from(error: rustix::io::Errno) -> Self {
        Self::Errno(error.raw_os_error())
    }
}

/// The errors of the simulated world.
impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::Errno(number(&error))
    }
}

pub(super) fn number(error: &io::Error) -> i32 {
    use io::ErrorKind::*;
    error.raw_os_error().unwrap_or(match error.kind() {
        AddrInUse => libc::EADDRINUSE,
        BrokenPipe => libc::EPIPE,
        ConnectionRefused => libc::ECONNREFUSED,
        ConnectionReset => libc::ECONNRESET,
        InvalidInput => libc::EINVAL,
        NotFound => libc::ENOENT,
        TimedOut => libc::ETIMEDOUT,
        _ => libc::EIO,
    })
}

impl From<Failure> for Refusal {
    fn from(failure: Failure) -> Self {
        Self(match failure {
            Failure::Refused(clause) => clause,
            Failure::Errno(number) => {
                let error = io::Error::from_raw_os_error(number);
                format!("could not be traced: {error}")
            }
            Failure::Interrupted | Failure::Gone(_) => "was killed from outside".to_owned(),
        })
    }
}
