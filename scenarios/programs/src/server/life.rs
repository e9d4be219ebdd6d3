//! One life of a server: its start, how its role is learnt, and its end.
//!
//! | It has | Its role comes from | It has started when |
//! |---|---|---|
//! | `roles` | Its output, with no epoch | Its ports listen |
//! | Our status pipe, or an answer to `Service::ask_role` | There, with an epoch | It leads or follows |
//! | Neither | Nowhere, unless only a leader can be listening | Its ports listen |

use std::{
    cell::{Cell, RefCell},
    future::pending,
    path::Path,
    pin::pin,
    time::Duration,
};

use caplab_core::{Console, Service, Site};
use caplab_env::{Env, Role};
use caplab_guest::{Command, DIRECTORY, Ending, Event, Guest};
use caplab_process::{LAUNCHER_VARIABLE, Status};
use futures::future::{Either, select};

use super::{CONFIG, Server};
use crate::supervision;

/// Where the files of a replaced service put its data, within the program's directory.
const DATA: &str = "data";
/// Each question costs the server real time.
const QUESTION_INTERVAL: Duration = Duration::from_millis(250);
const QUESTION_TIMEOUT: Duration = Duration::from_secs(1);
/// How long a replacement may listen without telling its role, before it counts as one that cannot.
const SILENCE: Duration = Duration::from_secs(2);

/// The best source of its role so far.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Source {
    None,
    /// Its output or its ports.
    Guesses,
    Answers,
    Reports,
}

struct Life {
    server: Server,
    env: Env,
    site: Site,
    console: Console,
    source: Cell<Source>,
    listening: RefCell<Vec<u16>>,
}

pub(super) async fn live(
    server: Server,
    env: Env,
    site: Site,
    console: Console,
) -> Result<(), String> {
    let life = Life {
        server,
        env,
        site,
        console,
        source: Cell::new(Source::None),
        listening: RefCell::default(),
    };
    let command = match life.command() {
        Ok(command) => command,
        Err(cause) => {
            life.console.refuse(format!("has no {CONFIG}: {cause}"));
            return pending().await;
        }
    };
    if life.server.replaced.is_some() {
        // Durably, as an operator would.
        let data = life.site.directory().join(DATA);
        let made = life.env.disk().create_directory(data).await;
        made.map_err(|error| error.to_string())?;
    }
    let born = life.env.now();
    life.console.mark_start();
    let guest = Guest::start(&life.env, &command);
    let (Either::Left((ending, _)) | Either::Right((ending, _))) =
        select(pin!(life.follow(guest)), pin!(life.inquire())).await;
    let (age, unready) = (life.env.now() - born, !life.has_served());
    let unready = unready.then(|| "started".to_owned());
    supervision::end(&life.env, &life.console, ending, age, unready).await
}

impl Life {
    fn command(&self) -> Result<Command, String> {
        let mut command = self.server.command.clone();
        command.directory = Some(self.site.directory().to_owned());
        let Some(replaced) = &self.server.replaced else {
            return Ok(command);
        };
        (command.variables).push((LAUNCHER_VARIABLE.to_owned(), "1".to_owned()));
        let files = replaced.files(&self.site.with_directory(Path::new(DIRECTORY).join(DATA)));
        if self.server.reads_our_files() {
            let first = files.as_ref()?.first();
            let (config, _) = first.ok_or("the service has no configuration file")?;
            command.text = (command.text).replace(CONFIG, &format!("{DIRECTORY}/{config}"));
        }
        let files = files.unwrap_or_default().into_iter();
        command.provided = files.map(|(path, text)| (path.into(), text)).collect();
        Ok(command)
    }

    async fn follow(&self, mut guest: Guest) -> Ending {
        self.start_if_ready();
        loop {
            match guest.event().await {
                Event::Line(_, line) => {
                    self.console.print(&line);
                    if let Some(role) = self
                        .server
                        .patterns
                        .as_ref()
                        .and_then(|it| it.role_in(&line))
                    {
                        self.source.set(Source::Guesses);
                        self.console.guess_role(role);
                    }
                }
                Event::Report(datagram) => match Status::decode(&datagram) {
                    Some(Status::Role { role, epoch }) => self.learn(Source::Reports, role, epoch),
                    Some(Status::Panic(text)) => self.console.fail(text),
                    None => {}
                },
                Event::Remark(remark) => self.console.remark(remark),
                Event::Listening(port) => {
                    if !self.listening.borrow().contains(&port) {
                        self.listening.borrow_mut().push(port);
                        self.console.remark(format!("it listens on port {port}"));
                        self.start_if_ready();
                    }
                }
                Event::Ended(ending) => return ending,
            }
        }
    }

    /// The service that it replaces, if the program may tell its role as that one does.
    fn model(&self) -> Option<&dyn Service> {
        let replaced = self.server.replaced.as_deref();
        replaced.filter(|_| self.server.patterns.is_none())
    }

    fn listens(&self) -> bool {
        let (ports, listening) = (self.server.client_ports(), self.listening.borrow());
        let is_open = |it| listening.contains(it);
        match self.server.ports {
            Some(_) => ports.iter().all(is_open),
            None => ports.is_empty() || ports.iter().any(is_open),
        }
    }

    fn start_if_ready(&self) {
        let may_tell = self.model().is_some() && !self.console.is_known_silent();
        if !may_tell && self.listens() {
            self.start_without_epochs();
        }
    }

    fn start_without_epochs(&self) {
        self.console.set_started();
        if self.source.get() == Source::None {
            let is_sole_listener = self.site.hosts() == 1 || self.server.listens_only_as_leader();
            let leads = is_sole_listener && self.server.has_leader();
            self.source.set(Source::Guesses);
            (self.console).guess_role(if leads { Role::Leader } else { Role::Peer });
        }
    }

    fn learn(&self, source: Source, role: Role, epoch: u64) {
        if self.model().is_some() && source >= self.source.get() {
            self.source.set(source);
            self.console.report_role(role, epoch);
        }
    }

    /// Asks a replacement for its role, unless it reports that by itself. This never ends.
    async fn inquire(&self) -> Ending {
        let mut first_asked = None;
        while let Some(model) = self.model().filter(|_| self.source.get() < Source::Reports) {
            if self.listens() {
                let since = *first_asked.get_or_insert(self.env.now());
                let question = model.ask_role(&self.env, &self.site);
                if let Ok(Some((role, epoch))) = self.env.timeout(QUESTION_TIMEOUT, question).await
                {
                    self.learn(Source::Answers, role, epoch);
                } else if self.source.get() == Source::None && self.env.now() - since >= SILENCE {
                    self.start_without_epochs();
                }
            }
            self.env.sleep(QUESTION_INTERVAL).await;
        }
        pending().await
    }

    fn has_served(&self) -> bool {
        self.listens() && !self.listening.borrow().is_empty()
    }
}
