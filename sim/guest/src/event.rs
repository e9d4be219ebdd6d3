//! What a guest's owner hears of it.

use std::process::ExitStatus;

/// Why caplab cannot run a program. It says nothing about whether the program is right.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Refusal(pub(crate) String);

/// Where a line was written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Output {
    /// Standard output.
    Standard,
    /// Standard error.
    Error,
}

/// Something that a guest did.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    /// It wrote a line, given without its end. One of more than 1 MiB comes in parts.
    Line(Output, String),
    /// It sent these bytes to its standard input, as `caplabd` does to report its role.
    Report(Vec<u8>),
    /// Before it started, a power loss did this to one of its files.
    Loss(String),
    /// It began to listen on this port, for connections or datagrams.
    Listening(u16),
    /// All its processes are gone. No event follows.
    Ended(Ending),
}

/// How a guest ended, unless a fault killed it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ending {
    /// The fault `stop` asked it to.
    Stopped,
    /// By itself, after a fault had failed one of its disk operations, or harmed its synced files.
    DiskFault(ExitStatus),
    /// By itself, with no such excuse. Status 127 is the shell's for a missing program.
    Died(ExitStatus),
    /// It did what the simulator cannot follow, and was killed. The text is a clause with the
    /// guest as its subject: "made the system call `bpf`, which ...".
    Refused(Refusal),
}
