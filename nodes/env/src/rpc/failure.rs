//! The errors of a call: a handler's, which cross the wire, and those that come before it.

use std::io::{self, ErrorKind};

use serde::{Deserialize, Serialize};

use crate::Address;

/// A kind travels as its position here, so add only at the end. One that is missing becomes the first.
const KINDS: [ErrorKind; 39] = {
    use ErrorKind::*;
    [
        Other,
        NotFound,
        PermissionDenied,
        ConnectionRefused,
        ConnectionReset,
        HostUnreachable,
        NetworkUnreachable,
        ConnectionAborted,
        NotConnected,
        AddrInUse,
        AddrNotAvailable,
        NetworkDown,
        BrokenPipe,
        AlreadyExists,
        WouldBlock,
        NotADirectory,
        IsADirectory,
        DirectoryNotEmpty,
        ReadOnlyFilesystem,
        StaleNetworkFileHandle,
        InvalidInput,
        InvalidData,
        TimedOut,
        WriteZero,
        StorageFull,
        NotSeekable,
        QuotaExceeded,
        FileTooLarge,
        ResourceBusy,
        ExecutableFileBusy,
        Deadlock,
        CrossesDevices,
        TooManyLinks,
        InvalidFilename,
        ArgumentListTooLong,
        Interrupted,
        Unsupported,
        UnexpectedEof,
        OutOfMemory,
    ]
};

/// A handler's error, as the wire carries it.
#[derive(Serialize, Deserialize)]
pub(super) struct Failure {
    kind: usize,
    pub(super) message: String,
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self {
            kind: KINDS.iter().position(|it| *it == error.kind()).unwrap_or(0),
            message: error.to_string(),
        }
    }
}

impl From<Failure> for io::Error {
    fn from(Failure { kind, message }: Failure) -> Self {
        Self::new(*KINDS.get(kind).unwrap_or(&KINDS[0]), message)
    }
}

#[derive(Debug, thiserror::Error)]
#[error("nothing was sent to {address}: {source}")]
struct NotSent {
    address: Address,
    source: io::Error,
}

pub(super) fn not_sent(address: &Address, source: io::Error) -> io::Error {
    let address = address.clone();
    io::Error::new(source.kind(), NotSent { address, source })
}

/// Whether this error of [`call`](super::call) came before the request left, so that it certainly
/// had no effect: the connection failed, or the request was too long.
///
/// The error's kind does not tell. A handler may have done half of its work, and then passed on the
/// `ConnectionRefused` of a call of its own.
pub fn was_not_sent(error: &io::Error) -> bool {
    error.get_ref().is_some_and(|it| it.is::<NotSent>())
}
