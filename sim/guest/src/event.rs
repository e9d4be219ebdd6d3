//! What a guest's owner hears of it.

use std::process::ExitStatus;

/// The most bytes of a line that are kept while its end has not come.
pub const LONGEST_LINE: usize = 16 << 20;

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
    /// It wrote a line, given without its end. One of more than [`LONGEST_LINE`] bytes may come in parts.
    Line(Output, String),
    /// It sent these bytes to its standard input, as `caplabd` does to report its role.
    Report(Vec<u8>),
    /// Something for its log that was done to it, such as what a power loss did to a file.
    Remark(String),
    /// It began to listen on this port, for connections or datagrams.
    Listening(u16),
    /// All its processes are gone. No event follows.
    Ended(Ending),
}

/// How a guest ended, unless a fault killed it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ending {
    /// The fault `stop` asked it to, and it did not crash.
    Stopped,
    /// By itself, just after a fault had failed one of its disk operations, or at any time after one
    /// had harmed its synced files.
    DiskFault(ExitStatus),
    /// By itself, with no such excuse. Status 127 is the shell's for a missing program.
    Died(ExitStatus),
    /// It did what the simulator cannot follow, and was killed. The text is a clause with the
    /// guest as its subject: "made the system call `bpf`, which ...".
    Refused(Refusal),
}

/// The signal by which a program's own flaw ended it. A shell passes that on as a status above 128.
pub fn fatal_signal(status: ExitStatus) -> Option<&'static str> {
    #[cfg(unix)]
    let signal = std::os::unix::process::ExitStatusExt::signal(&status);
    #[cfg(not(unix))]
    let signal = None;
    match signal.or(status.code().map(|it| it - 128))? {
        4 => Some("SIGILL"),
        6 => Some("SIGABRT"),
        7 => Some("SIGBUS"),
        8 => Some("SIGFPE"),
        11 => Some("SIGSEGV"),
        _ => None,
    }
}
