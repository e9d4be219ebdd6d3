//! The driver: one task that joins the protocol, the clients, the sockets and the journal.
//!
//! Each round takes the events that are ready, and only then acts on them. So under load many
//! requests share one write to each socket, and one sync of the log.

mod admission;
mod clients;
mod connection;
mod expiry;
mod greeter;
mod outside;
mod traffic;
mod watches;
mod words;

use std::{
    future::poll_fn,
    io,
    path::PathBuf,
    rc::Rc,
    task::{Context, Poll, Waker, ready},
};

use caplab_env::{self as env, ConnectionId, Env, Instant, NetworkEvent, Reactor, Role};
use caplab_journal::identity::{self, ClusterId, Stranger};
use futures::future::LocalBoxFuture;

use self::{
    admission::Admission,
    clients::{Clients, Turn},
    expiry::Expiry,
    greeter::{Greeter, HungUp},
    outside::{Machine, Source},
    words::Overview,
};
use crate::{
    Config,
    database::{Action, Notice, Outcome, Transaction},
    identity::{Roll, Verdict},
    report::{self, tell},
    storage,
    zab::{Event, Zab},
};

/// Why a server stopped.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The settings contradict each other, or one is out of range.
    #[error("{0}")]
    Config(String),
    /// A port cannot be listened on.
    #[error(transparent)]
    Listen(#[from] io::Error),
    /// The disk failed, or the directory is not this server's to use.
    #[error(transparent)]
    Storage(#[from] caplab_journal::Error),
    /// A standalone server's data is damaged, and it has no peer to repair it from.
    #[error("{} is damaged or missing: restore the data directory from a backup", path.display())]
    Damaged {
        /// The file at fault.
        path: PathBuf,
    },
    /// The data directory is another ensemble's, or the listed servers are.
    #[error(transparent)]
    Stranger(#[from] Stranger),
    /// The same, for a directory from before identities.
    #[error(
        "{} has no identity yet, and its history is not that of cluster {met}, to which the other \
         servers belong. Nothing was changed. Give this server its own directory back, or correct \
         dataDir and the server.N lines; to join cluster {met}, start it with an empty directory",
        directory.display()
    )]
    OtherHistory {
        /// The data directory.
        directory: PathBuf,
        /// The cluster of the listed servers.
        met: ClusterId,
    },
}

impl Error {
    /// Whether the server and its ensemble belong to different clusters.
    pub fn is_stranger(&self) -> bool {
        matches!(self, Self::Stranger(_) | Self::OtherHistory { .. })
    }
}

/// Runs one server until it fails. Starting it again is always safe.
pub fn run(env: Env, config: Config) -> LocalBoxFuture<'static, Result<(), Error>> {
    Box::pin(drive(env, config))
}

async fn drive(env: Env, config: Config) -> Result<(), Error> {
    config.validate().map_err(Error::Config)?;
    let mut server = Server::start(env, Rc::new(config)).await?;
    loop {
        let cluster = poll_fn(|context| server.poll(context)).await?;
        server.mark_directory(cluster).await?;
    }
}

struct Server {
    env: Env,
    journal_waker: Waker,
    machine: Machine,
    zab: Zab,
    clients: Clients,
    /// What [`Zab::serving`] said when the clients were last told.
    serving: Option<u64>,
    /// Kept by a leader only.
    expiry: Option<Expiry>,
    next_heartbeat: Instant,
    notices: Vec<Notice>,
}

impl Server {
    async fn start(env: Env, config: Rc<Config>) -> Result<Self, Error> {
        tell(&env, || report::Event::Started);
        let survey = storage::survey(&env, &config).await?;
        let mut reactor = Reactor::new(&env);
        let hub = reactor.sockets(Source::Sockets);
        let client_port = hub.listen(&config.client_address, config.max_connections)?;
        if config.client_loopback {
            hub.add_loopback(client_port)?;
        }
        for address in config.peer_addresses() {
            // Each peer needs one connection, but its earlier ones may not have timed out yet.
            hub.listen_for_peers(&address, 16 * config.ensemble_size())?;
        }
        let mut clients = Clients::new(&env, config.clone(), client_port);

        let (epochs, lineage) = (survey.epochs, survey.ancestry.lineage);
        env.instruments()
            .role(Role::Electing, epochs.promise.epoch.into());
        let roll = Roll::new(config.clone(), survey.mark, epochs, survey.ancestry);
        let mut greeter = Greeter::new(config.clone(), roll);
        let admission = Admission::new(&config, &mut reactor, &mut greeter, &mut clients);
        let trusted = admission.wait().await? == Verdict::Member;
        let (journal, replica) = storage::open(&env, &config, lineage, trusted).await?;

        let mut machine = Machine {
            env: env.clone(),
            config,
            reactor,
            greeter,
            journal,
            unacknowledged: Default::default(),
        };
        let now = env.now();
        let zab = Zab::new(replica, &mut machine, now);
        machine.greeter.roll.update(zab.cluster(), zab.epochs());
        machine.reactor.set_deadline(Source::Sockets, now);
        Ok(Self {
            journal_waker: machine.reactor.waker(Source::Journal),
            zab,
            machine,
            clients,
            serving: None,
            expiry: None,
            next_heartbeat: now,
            notices: Vec::new(),
            env,
        })
    }

    /// This holds the server up, once in the life of a directory.
    async fn mark_directory(&mut self, cluster: ClusterId) -> Result<(), Error> {
        identity::write(&self.env, &self.machine.config.data_directory, cluster).await?;
        tracing::info!("the data directory belongs to cluster {cluster}");
        let roll = &mut self.machine.greeter.roll;
        roll.update(Some(cluster), self.zab.epochs());
        self.settle(self.env.now());
        self.machine.reactor.ask_for_round();
        Ok(())
    }

    /// The identity, if it is final and the directory is not marked with it yet.
    fn unmarked_cluster(&self) -> Option<ClusterId> {
        let is_marked = self.machine.greeter.roll.mark().is_some();
        self.zab.cluster().filter(|_| !is_marked)
    }

    /// Runs until the directory is to be marked.
    fn poll(&mut self, context: &mut Context<'_>) -> Poll<Result<ClusterId, Error>> {
        loop {
            if let Some(cluster) = self.unmarked_cluster() {
                return Poll::Ready(Ok(cluster));
            }
            ready!(self.machine.reactor.poll_round(context));
            let now = self.machine.reactor.now();
            let (mut has_news, mut is_journal_woken) = (false, false);
            while let Some((source, event)) = self.machine.reactor.next_event() {
                is_journal_woken |= source == Source::Journal;
                has_news |= source != Source::Journal;
                if let env::Event::Network(event) = event {
                    self.handle_network(event, now);
                }
            }
            if has_news {
                if self.serving.is_none() {
                    self.machine.greeter.verdict()?;
                }
                self.settle(now);
                // The followers can write while this server does.
                self.machine.reactor.sockets(Source::Sockets).flush();
            }
            while (is_journal_woken || self.machine.journal.has_new_work())
                && self.poll_journal(now)?
            {
                is_journal_woken = false;
                self.settle(now);
            }
            let deadline = self.zab.deadline().min(self.clients.deadline());
            (self.machine.reactor).set_deadline(Source::Sockets, deadline.min(self.next_heartbeat));
        }
    }

    /// Gives whether the journal has finished anything.
    fn poll_journal(&mut self, now: Instant) -> Result<bool, Error> {
        let (context, mut has_finished) = (&mut Context::from_waker(&self.journal_waker), false);
        while let Poll::Ready(event) = self.machine.journal.poll(context)? {
            has_finished = true;
            if let caplab_journal::Event::Done { ticket } = event {
                self.zab
                    .handle(Event::Saved(ticket), &mut self.machine, now);
            }
        }
        Ok(has_finished)
    }

    fn handle_network(&mut self, event: NetworkEvent, now: Instant) {
        match event {
            _ if self.clients.claims(&event) => {
                self.with_clients(now, |clients, turn| clients.handle(&event, turn));
            }
            NetworkEvent::Accepted(_, link) => {
                self.machine.greeter.accept(link);
                self.zab
                    .handle(Event::Accepted(link), &mut self.machine, now)
            }
            NetworkEvent::Received(link) => self.read_peer(link, now),
            NetworkEvent::Closed(link, _) => {
                self.machine.greeter.forget(link);
                self.handle_peer(Event::Closed(link), now)
            }
            _ => {}
        }
    }

    fn read_peer(&mut self, link: ConnectionId, now: Instant) {
        loop {
            let Machine {
                reactor, greeter, ..
            } = &mut self.machine;
            let hub = reactor.sockets(Source::Sockets);
            let event = match greeter.receive(link, self.zab.is_leader_link(link), hub, now) {
                Ok(None) => return,
                Ok(Some(message)) => {
                    self.machine.note_received(&message);
                    Event::Received(link, message)
                }
                Err(HungUp) => Event::Closed(link),
            };
            self.handle_peer(event, now);
        }
    }

    fn handle_peer(&mut self, event: Event, now: Instant) {
        match &event {
            Event::Received(link, message) => tell(&self.env, || {
                report::Event::Received(*link, message.clone())
            }),
            Event::Closed(link) => tell(&self.env, || report::Event::Lost(*link)),
            _ => {}
        }
        self.zab.handle(event, &mut self.machine, now);
    }

    /// Acts on all that has happened.
    fn settle(&mut self, now: Instant) {
        if now >= self.next_heartbeat {
            self.heartbeat(now);
        }
        loop {
            self.zab.advance(&mut self.machine, now);
            if self
                .serving
                .take_if(|term| Some(*term) != self.zab.serving())
                .is_some()
            {
                self.expiry = None;
                self.clients
                    .suspend(self.machine.reactor.sockets(Source::Sockets));
            }
            while let Some((ticket, outcome)) = self.zab.apply_next(&mut self.notices) {
                if let (Some(expiry), Outcome::Attached(session)) = (&mut self.expiry, &outcome) {
                    expiry.touch(*session);
                }
                let (hub, database) = (
                    self.machine.reactor.sockets(Source::Sockets),
                    self.zab.database(),
                );
                tell(&self.env, || {
                    report::Event::Applied(database.zxid(), outcome.clone())
                });
                self.clients
                    .applied(ticket, outcome, &mut self.notices, hub, database, now);
            }
            if self.serving.is_none()
                && self.zab.serving().is_some()
                && self.unmarked_cluster().is_none()
            {
                self.begin_serving(now);
                continue;
            }
            self.machine.greeter.roll.serving = self.serving.is_some();
            if !self.with_clients(now, Clients::resume) {
                return self.zab.compact(&mut self.machine);
            }
        }
    }

    fn begin_serving(&mut self, now: Instant) {
        self.serving = self.zab.serving();
        if self.zab.followers().is_none() {
            return;
        }
        self.expiry = Some(Expiry::new(&self.env, &self.machine.config));
        // Ahead of every session of this epoch, so that no client sees an older one.
        let text = self.machine.config.published();
        if !self.zab.database().is_configured(&text) {
            let time_ms = self.env.wall_clock().as_millis() as i64;
            self.submit(Action::Configure { text }, time_ms, now);
        }
    }

    /// Orders a transaction that no client waits for.
    fn submit(&mut self, action: Action, time_ms: i64, now: Instant) {
        let transaction = Transaction {
            time_ms,
            ticket: 0,
            action,
        };
        let event = Event::Submit(transaction.encode());
        self.zab.handle(event, &mut self.machine, now);
    }

    fn heartbeat(&mut self, now: Instant) {
        tell(&self.env, || report::Event::Beat);
        self.machine
            .greeter
            .greet_again(self.machine.reactor.sockets(Source::Sockets), now);
        self.next_heartbeat = now + self.machine.config.heartbeat_interval();
        let sessions = self
            .clients
            .heartbeat(self.machine.reactor.sockets(Source::Sockets), now);
        self.zab
            .handle(Event::Heartbeat(sessions), &mut self.machine, now);
        let live = self.zab.take_live_sessions();
        let Some(expiry) = &mut self.expiry else {
            return;
        };
        live.into_iter().for_each(|session| expiry.touch(session));
        for action in expiry.overdue(self.zab.database()) {
            self.submit(action, 0, now);
        }
    }

    /// Lets the clients act, and submits the transactions that they ask for. Says if there were any.
    fn with_clients(&mut self, now: Instant, act: impl FnOnce(&mut Clients, &mut Turn)) -> bool {
        let overview = Overview {
            serving: self.serving.is_some() && self.serving == self.zab.serving(),
            followers: self.zab.followers(),
        };
        let (hub, database) = (
            self.machine.reactor.sockets(Source::Sockets),
            self.zab.database(),
        );
        act(
            &mut self.clients,
            &mut Turn {
                hub,
                database,
                overview,
                now,
            },
        );
        let mut any = false;
        for body in self.clients.take_submissions() {
            any = true;
            self.zab.handle(Event::Submit(body), &mut self.machine, now);
        }
        any
    }
}
