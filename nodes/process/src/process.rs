//! The launcher's side: starting a child, signalling it, and hearing from it.

use std::{
    fs::File,
    io::{self, Read, Seek, SeekFrom},
    os::unix::{net::UnixDatagram, process::CommandExt},
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus},
    time::{Duration, Instant},
};

use rustix::process::{Pid, Signal, kill_process_group};
use serde::de::DeserializeOwned;

use crate::{LAUNCHER_VARIABLE, Status, status};

/// How long processes get between SIGTERM and SIGKILL.
const GRACE: Duration = Duration::from_secs(5);

/// A running child, in a process group of its own. Dropping it kills the group.
#[derive(Debug)]
pub struct Process {
    child: Child,
    exit: Option<ExitStatus>,
    pipe: UnixDatagram,
    log: PathBuf,
    /// What comes before this offset is from an earlier process.
    log_start: u64,
}

impl Process {
    /// Starts `command` and appends its output to `log`. On Linux, a child that calls
    /// `join_launcher` ends when the calling thread does, even by SIGKILL.
    pub fn start(command: &[String], log: &Path) -> io::Result<Self> {
        let Some((program, arguments)) = command.split_first() else {
            return Err(io::Error::other("a server's command is empty"));
        };
        let output = File::options().create(true).append(true).open(log);
        let output = output.map_err(cannot("open", log))?;
        let log_start = output.metadata()?.len();
        let (pipe, childs_end) = status::pipe()?;
        let child = Command::new(program)
            .args(arguments)
            .env(LAUNCHER_VARIABLE, std::process::id().to_string())
            .stdin(childs_end)
            .stdout(output.try_clone()?)
            .stderr(output)
            .process_group(0)
            .spawn()
            .map_err(cannot("start", Path::new(program)))?;
        Ok(Self {
            child,
            exit: None,
            pipe,
            log: log.to_owned(),
            log_start,
        })
    }

    /// The oldest report that has not been read yet, even if it has ended since. It never waits.
    pub fn next_status<Role: DeserializeOwned>(&self) -> Option<Status<Role>> {
        status::receive(&self.pipe)
    }

    /// The last line that it has written, which is where a server says why it stopped.
    pub fn last_words(&self) -> String {
        let mut written = Vec::new();
        let read = File::open(&self.log).and_then(|mut log| {
            log.seek(SeekFrom::Start(self.log_start))?;
            log.read_to_end(&mut written)
        });
        if let Err(error) = read {
            return cannot("read", &self.log)(error).to_string();
        }
        let written = String::from_utf8_lossy(&written);
        let last = written.trim_end().lines().next_back();
        last.unwrap_or_default().trim().to_owned()
    }

    /// Its process id.
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// How it ended, if it has.
    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        self.exit = self.exit.or_else(|| self.child.try_wait().ok().flatten());
        self.exit
    }

    /// Freezes it with SIGSTOP.
    pub fn pause(&self) {
        self.signal(Signal::STOP);
    }

    /// Lets it go on after [`pause`](Self::pause).
    pub fn resume(&self) {
        self.signal(Signal::CONT);
    }

    /// Asks it to stop, with SIGTERM.
    pub fn terminate(&self) {
        self.signal(Signal::TERM);
    }

    /// Ends it with SIGKILL, and waits until it is gone.
    pub fn kill(&mut self) {
        self.signal(Signal::KILL);
        self.exit = self.child.wait().ok();
    }

    /// Sends SIGTERM to all, and SIGKILL to those that are left after five seconds.
    pub fn stop_all(mut processes: Vec<Self>) {
        for process in &processes {
            process.signal(Signal::TERM);
            process.resume();
        }
        let deadline = Instant::now() + GRACE;
        while processes.iter_mut().any(|it| it.exit_status().is_none()) && Instant::now() < deadline
        {
            std::thread::sleep(Duration::from_millis(10));
        }
    }

    /// Once the child is reaped its id may be someone else's, so nothing is sent.
    fn signal(&self, signal: Signal) {
        if self.exit.is_none()
            && let Err(error) = kill_process_group(Pid::from_child(&self.child), signal)
        {
            tracing::debug!("cannot signal process {}: {error}", self.id());
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

fn cannot(verb: &str, path: &Path) -> impl FnOnce(io::Error) -> io::Error {
    move |cause| {
        let message = format!("cannot {verb} {}: {cause}", path.display());
        io::Error::new(cause.kind(), message)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn last_words_are_its_own_and_its_input_is_empty() {
        let log = tempfile::NamedTempFile::new().unwrap();
        let last_words = |script| {
            let command = ["sh", "-c", script].map(String::from);
            let mut process = Process::start(&command, log.path()).unwrap();
            assert!(process.child.wait().unwrap().success());
            process.last_words()
        };
        assert_eq!(last_words("cat && echo one && echo two >&2 && echo"), "two");
        assert_eq!(last_words("true"), "");
    }
}
