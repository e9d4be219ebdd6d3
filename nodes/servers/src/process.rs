//! Child processes that do not outlive their launcher.

use std::{
    collections::BTreeMap,
    fs::File,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Stdio},
    time::{Duration, Instant},
};

use caplab_env::Address;
use rustix::process::{Pid, Signal, kill_process_group};
use serde::Serialize;

use crate::{Error, Role};

/// Holds the launcher's process id in a child's environment.
const LAUNCHER_VARIABLE: &str = "CAPLAB_LAUNCHER";
/// How long processes get between SIGTERM and SIGKILL.
const GRACE: Duration = Duration::from_secs(5);

/// How to start one process of a cluster.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Launch {
    /// Such as `broker-1`.
    pub name: String,
    /// What it runs.
    pub role: Role,
    /// The program and its arguments.
    pub command: Vec<String>,
    /// Its ports for clients, by protocol.
    pub listen: BTreeMap<&'static str, Address>,
    /// The file that its output is appended to.
    pub log: PathBuf,
}

/// A running child, in a process group of its own. Dropping it kills the group.
#[derive(Debug)]
pub struct Process {
    child: Child,
    status: Option<ExitStatus>,
}

impl Launch {
    /// Starts it. A `caplabd` child on Linux also ends when the calling thread does, even by SIGKILL.
    pub fn start(&self) -> Result<Process, Error> {
        Process::start(&self.command, &[], &self.log)
    }

    /// The last line of its log, which is where a server says why it stopped.
    pub fn last_words(&self) -> String {
        let log = std::fs::read_to_string(&self.log).unwrap_or_default();
        log.lines().next_back().unwrap_or_default().to_owned()
    }
}

impl Process {
    /// Starts `command` as [`Launch::start`] does, with more `variables`, appending its output to `log`.
    pub fn start(
        command: &[String],
        variables: &[(&str, &str)],
        log: &Path,
    ) -> Result<Self, Error> {
        let open = || File::options().create(true).append(true).open(log);
        let log = || open().map_err(Error::io("open", log));
        let Some((program, arguments)) = command.split_first() else {
            return Err(Error::Usage("a server's command is empty".to_owned()));
        };
        let child = Command::new(program)
            .args(arguments)
            .envs(variables.iter().copied())
            .env(LAUNCHER_VARIABLE, std::process::id().to_string())
            .stdin(Stdio::null())
            .stdout(log()?)
            .stderr(log()?)
            .process_group(0)
            .spawn()
            .map_err(Error::io("start", Path::new(program)))?;
        Ok(Self {
            child,
            status: None,
        })
    }

    /// Its process id.
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// How it ended, if it has.
    pub fn status(&mut self) -> Option<ExitStatus> {
        self.status = self.status.or_else(|| self.child.try_wait().ok().flatten());
        self.status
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

    /// Sends SIGTERM to all, and SIGKILL to those that are left after five seconds.
    pub fn stop_all(mut processes: Vec<Self>) {
        for process in &processes {
            process.signal(Signal::TERM);
            process.resume();
        }
        let deadline = Instant::now() + GRACE;
        while processes.iter_mut().any(|it| it.status().is_none()) && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(10));
        }
    }

    /// Once the child is reaped its id may be someone else's, so nothing is sent.
    fn signal(&self, signal: Signal) {
        if self.status.is_none()
            && let Err(error) = kill_process_group(Pid::from_child(&self.child), signal)
        {
            tracing::debug!("cannot signal process {}: {error}", self.id());
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.signal(Signal::KILL);
        drop(self.child.wait());
    }
}

/// The child's half of the promise in [`Launch::start`].
pub(crate) fn end_with_launcher() {
    #[cfg(target_os = "linux")]
    if let Ok(launcher) = std::env::var(LAUNCHER_VARIABLE) {
        if let Err(error) = rustix::process::set_parent_process_death_signal(Some(Signal::KILL)) {
            tracing::warn!("this process may outlive its launcher: {error}");
        }
        // The launcher may have ended before the signal was asked for. Until it is reaped it keeps
        // its entry here, but with an empty command line.
        let command_line = std::fs::read(format!("/proc/{launcher}/cmdline"));
        if command_line.unwrap_or_default().is_empty() {
            std::process::exit(1);
        }
    }
}
