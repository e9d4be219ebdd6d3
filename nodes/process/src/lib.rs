//! Child processes that do not outlive their launcher.

use std::{
    fs::File,
    io::{self, Read, Seek, SeekFrom},
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Stdio},
    time::{Duration, Instant},
};

use rustix::process::{Pid, Signal, kill_process_group};

/// Holds the launcher's process id in a child's environment.
const LAUNCHER_VARIABLE: &str = "CAPLAB_LAUNCHER";
/// How long processes get between SIGTERM and SIGKILL.
const GRACE: Duration = Duration::from_secs(5);

/// A running child, in a process group of its own. Dropping it kills the group.
#[derive(Debug)]
pub struct Process {
    child: Child,
    status: Option<ExitStatus>,
    log: PathBuf,
    /// What comes before this offset is from an earlier process.
    log_start: u64,
}

impl Process {
    /// Starts `command` with more `variables`, and appends its output to `log`. On Linux, a child
    /// that calls [`end_with_launcher`] also ends when the calling thread does, even by SIGKILL.
    pub fn start(command: &[String], variables: &[(&str, &str)], log: &Path) -> io::Result<Self> {
        let Some((program, arguments)) = command.split_first() else {
            return Err(io::Error::other("a server's command is empty"));
        };
        let output = File::options().create(true).append(true).open(log);
        let output = output.map_err(cannot("open", log))?;
        let log_start = output.metadata()?.len();
        let child = Command::new(program)
            .args(arguments)
            .envs(variables.iter().copied())
            .env(LAUNCHER_VARIABLE, std::process::id().to_string())
            .stdin(Stdio::null())
            .stdout(output.try_clone()?)
            .stderr(output)
            .process_group(0)
            .spawn()
            .map_err(cannot("start", Path::new(program)))?;
        Ok(Self {
            child,
            status: None,
            log: log.to_owned(),
            log_start,
        })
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

fn cannot(verb: &str, path: &Path) -> impl FnOnce(io::Error) -> io::Error {
    move |cause| {
        let message = format!("cannot {verb} {}: {cause}", path.display());
        io::Error::new(cause.kind(), message)
    }
}

/// The child's half of the promise in [`Process::start`].
pub fn end_with_launcher() {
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
