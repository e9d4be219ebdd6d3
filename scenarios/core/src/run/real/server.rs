//! One real process: starting it, signalling it, and learning its role.

use std::{
    cell::{Cell, RefCell},
    fs::{self, File},
    io,
    path::PathBuf,
    process::ExitStatus,
    rc::Rc,
    sync::Arc,
    time::Duration,
};

use caplab_env::{Env, Role};
use caplab_faults::Place;
use caplab_process::{Process, Status};
use caplab_sim::Monitor;

use super::{RealError, RealServers};
use crate::{Service, Site};

const STATUS_INTERVAL: Duration = Duration::from_millis(10);
const QUESTION_INTERVAL: Duration = Duration::from_millis(50);
const RESTART_DELAY: Duration = Duration::from_millis(600);

/// Ends another implementation's process group if `caplab` is killed outright. `kill -0` would
/// take it for alive until it is reaped.
const WATCHDOG: &str =
    "(while grep -qa . /proc/$CAPLAB_LAUNCHER/cmdline; do sleep 1; done; kill -9 0) 2>/dev/null &";

pub(super) struct Server {
    pub(super) place: Place,
    service: Arc<dyn Service>,
    site: Site,
    command: Vec<String>,
    /// Another implementation reports no roles, and must be asked.
    pub(super) is_ours: bool,
    log_path: PathBuf,
    monitor: Rc<Monitor>,
    process: RefCell<Option<Process>>,
    holds: Cell<u32>,
    /// Whether its process was asked to stop, so that its end is no failure.
    is_stopping: Cell<bool>,
    pauses: Cell<u32>,
}

impl Server {
    /// Writes its files. [`supervise`](Self::supervise) starts it.
    pub(super) fn prepare(
        service: Arc<dyn Service>,
        place: Place,
        site: Site,
        commands: &RealServers,
        monitor: Rc<Monitor>,
    ) -> Result<Self, RealError> {
        let name = service.name();
        let home = site.directory().parent().unwrap_or(site.directory());
        fs::create_dir_all(site.directory())?;
        let files = service.files(&site).map_err(RealError::Unsupported)?;
        for (file, text) in &files {
            fs::write(home.join(file), text)?;
        }
        let Some(config) = files
            .first()
            .map(|(file, _)| home.join(file).display().to_string())
        else {
            return Err(RealError::Unsupported(format!(
                "the service {name} has no real server"
            )));
        };
        let command = match commands.commands.get(name) {
            Some(command) => {
                let command =
                    command.replace("{config}", &shell_escape::unix::escape(config.into()));
                vec![
                    "sh".to_owned(),
                    "-c".to_owned(),
                    format!("{WATCHDOG}\n{command}"),
                ]
            }
            None if !commands.caplabd.exists() => {
                let path = commands.caplabd.display();
                let advice = "--real needs this program; `cargo build` makes both";
                return Err(RealError::Unsupported(format!("{path}: {advice}")));
            }
            None => vec![
                commands.caplabd.display().to_string(),
                name.to_owned(),
                "--config".to_owned(),
                config,
            ],
        };
        let log_path = home.join("log");
        File::create(&log_path)?;
        Ok(Self {
            place,
            command,
            is_ours: !commands.commands.contains_key(name),
            log_path,
            monitor,
            process: RefCell::default(),
            holds: Cell::new(0),
            is_stopping: Cell::new(false),
            pauses: Cell::new(0),
            service,
            site,
        })
    }

    /// Keeps it running, except under a crash, and follows its role. It ends only if the server
    /// cannot start at all.
    pub(super) async fn supervise(&self, env: &Env) -> RealError {
        loop {
            if self.holds.get() == 0
                && self.process.borrow().is_none()
                && let Err(error) = self.start()
            {
                return RealError::Server(error.to_string());
            }
            env.sleep(if self.is_ours {
                STATUS_INTERVAL
            } else {
                QUESTION_INTERVAL
            })
            .await;
            if let Some((status, why)) = self.look() {
                self.kill();
                let name = self.name();
                if self.monitor.now() == 0 && !self.is_stopping.get() {
                    return RealError::Server(format!(
                        "{name} stopped at its start ({status}): {why}"
                    ));
                }
                self.monitor
                    .note(self.place, || format!("stopped ({status}): {why}"));
                env.sleep(RESTART_DELAY).await;
            } else if !self.is_ours && self.is_awake() {
                let answer = env
                    .timeout(
                        10 * QUESTION_INTERVAL,
                        self.service.ask_role(env, &self.site),
                    )
                    .await;
                if let Ok(Some((role, epoch))) = answer
                    && self.is_awake()
                {
                    self.monitor.report_role(self.place, role, epoch);
                }
            }
        }
    }

    /// Its name, and all that it has written in all its lives.
    pub(super) fn whole_log(&self) -> io::Result<(String, Vec<u8>)> {
        Ok((self.name(), fs::read(&self.log_path)?))
    }

    fn name(&self) -> String {
        self.monitor.topology().name(self.place)
    }

    fn is_awake(&self) -> bool {
        self.pauses.get() == 0 && self.process.borrow().is_some()
    }

    fn start(&self) -> io::Result<()> {
        let process = Process::start(&self.command, &self.log_path)?;
        if self.pauses.get() > 0 {
            process.pause();
        }
        self.process.replace(Some(process));
        self.is_stopping.set(false);
        let role = if self.service.has_leader() || self.is_ours {
            Role::Electing
        } else {
            Role::Peer
        };
        self.monitor.report_role(self.place, role, 0);
        Ok(())
    }

    fn read_status(&self, process: &Process) {
        while let Some(status) = process.next_status() {
            match status {
                Status::Role { role, epoch } => self.monitor.report_role(self.place, role, epoch),
                Status::Panic(text) => self.monitor.halt(format!("{}: {text}", self.name())),
            }
        }
    }

    /// How the process ended and its last words, if it has ended.
    fn look(&self) -> Option<(ExitStatus, String)> {
        let mut process = self.process.borrow_mut();
        let process = process.as_mut()?;
        self.read_status(process);
        Some((process.exit_status()?, process.last_words()))
    }

    pub(super) fn kill(&self) {
        if let Some(mut process) = self.process.take() {
            // Killed first, so that no report comes after the last one that is read.
            process.kill();
            self.read_status(&process);
            self.monitor.report_role(self.place, Role::Down, 0);
        }
    }

    pub(super) fn hold(&self, on: bool) {
        self.holds.update(|it| if on { it + 1 } else { it - 1 });
        if on {
            self.kill();
        }
    }

    pub(super) fn shut_down(&self, on: bool) {
        self.holds.update(|it| if on { it + 1 } else { it - 1 });
        if let Some(process) = self.process.borrow().as_ref().filter(|_| on) {
            self.is_stopping.set(true);
            process.terminate();
        }
    }

    pub(super) fn pause(&self, on: bool) {
        self.pauses.update(|it| if on { it + 1 } else { it - 1 });
        match (&*self.process.borrow(), self.pauses.get()) {
            (Some(process), 0) => process.resume(),
            (Some(process), _) => process.pause(),
            (None, _) => {}
        }
    }

    /// The id of its process, while it runs.
    pub(super) fn process_id(&self) -> Option<u32> {
        self.process.borrow().as_ref().map(Process::id)
    }
}
