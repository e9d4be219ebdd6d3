//! The primary mode: one master orders all writes in the replicated store's log.
//!
//! A write is answered once it is committed and applied. What a read costs is a setting: see
//! [`Reads`]. Every replica listens, and one that cannot serve a command redirects it to the
//! master as Redis Cluster does. All data is held in memory.

mod data;
mod tally;
mod watches;

use std::{
    collections::VecDeque,
    future::poll_fn,
    pin::pin,
    task::{Context, Poll, Waker, ready},
    time::Duration,
};

use caplab_env::{Address, Env, Probe, Reactor, Role};
use caplab_store::{Event, Report, StorePart};
use futures::future::{Either, LocalBoxFuture, select};

use self::data::Data;
use crate::{
    Error,
    batch::{Action, Batch},
    command::{Atomic, Command, Form},
    front::{Caller, Front},
    instruments::INTERRUPTED,
    resp::Reply,
};

/// The writes that one connection may have in flight.
const WRITE_WINDOW: usize = 256;
/// A coordinator that cannot be reached holds up a stop no longer than this.
const CLOSE_LIMIT: Duration = Duration::from_secs(3);

/// This mode's rare paths. The store and the journal have their own.
pub static PROBES: &[&Probe] = &[&INTERRUPTED];

/// Who may answer a read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reads {
    /// The master, after a quorum has confirmed that it still is.
    Linearizable,
    /// Whoever believes itself master. One that was deposed, and does not know yet, is stale.
    Leader,
    /// Any replica, from what it has applied.
    Local,
}

impl Reads {
    /// Each value, with its name in settings.
    pub const NAMES: &[(&str, Self)] = &[
        ("linearizable", Self::Linearizable),
        ("leader", Self::Leader),
        ("local", Self::Local),
    ];
}

/// A replica's settings.
#[derive(Clone, Debug)]
pub struct Config {
    /// Where it listens for clients.
    pub listen: Address,
    /// Whether it takes clients on 127.0.0.1 as well.
    pub also_on_loopback: bool,
    /// Who may answer a read.
    pub reads: Reads,
    /// The most client connections.
    pub max_clients: usize,
    /// Its store. The store's `name` is where clients are redirected to; by default `listen`.
    pub store: caplab_store::Config,
}

impl Config {
    /// A replica with linearizable reads.
    pub fn new(listen: Address, store: caplab_store::Config) -> Self {
        Self {
            listen,
            also_on_loopback: false,
            reads: Reads::Linearizable,
            max_clients: 1000,
            store,
        }
    }
}

/// Runs a replica until its store fails or it is [asked to stop](Env::terminated). Then it gives up
/// its place in the election, so that a successor need not wait for its session to expire.
pub fn run(env: Env, config: Config) -> LocalBoxFuture<'static, Result<(), Error>> {
    Box::pin(drive(env, config))
}

async fn drive(env: Env, config: Config) -> Result<(), Error> {
    let Config {
        listen,
        also_on_loopback,
        reads,
        max_clients,
        mut store,
    } = config;
    store.name.get_or_insert_with(|| listen.to_string());
    let (mut data, mut stop) = (Data::default(), env.terminated()?);
    let mut reactor = Reactor::new(&env);
    let opening = StorePart::open(&env, &mut reactor, store, &mut data);
    let store = match select(pin!(opening), &mut stop).await {
        Either::Left((store, _)) => store?,
        Either::Right(_) => return Ok(()),
    };
    let mut replica = Replica {
        store,
        front: Front::new(
            reactor.sockets(Source::Clients),
            (&listen, also_on_loopback),
            max_clients,
            WRITE_WINDOW,
        )?,
        stop: (stop, reactor.waker(Source::Stop)),
        reactor,
        env,
        data,
        reads,
        is_master: false,
        unconfirmed: VecDeque::new(),
    };
    poll_fn(|context| replica.poll(context)).await?;
    // Clients go and look for the successor meanwhile.
    replica.reactor.close_sockets(Source::Clients);
    let closing = replica.store.close(&mut replica.reactor);
    let closed = replica.env.timeout(CLOSE_LIMIT, closing);
    Ok(closed.await.unwrap_or(Ok(()))?)
}

#[derive(Clone, Copy, PartialEq)]
enum Source {
    Store(caplab_store::Source),
    Clients,
    Stop,
}

impl From<caplab_store::Source> for Source {
    fn from(source: caplab_store::Source) -> Self {
        Self::Store(source)
    }
}

struct Replica {
    env: Env,
    reactor: Reactor<Source>,
    stop: (LocalBoxFuture<'static, ()>, Waker),
    store: StorePart,
    front: Front,
    data: Data,
    reads: Reads,
    is_master: bool,
    /// Reads that wait for a round of confirmation, in order.
    unconfirmed: VecDeque<(u64, Caller, Batch)>,
}

impl Replica {
    /// Ready when the replica is told to stop.
    fn poll(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Error>> {
        loop {
            ready!(self.reactor.poll_round(context));
            while let Some((source, event)) = self.reactor.next_event() {
                match source {
                    Source::Store(source) => self.store.handle(source, event, &mut self.reactor)?,
                    Source::Clients => self.front.handle(event, self.reactor.sockets(source)),
                    Source::Stop => {
                        let (stop, waker) = &mut self.stop;
                        if stop
                            .as_mut()
                            .poll(&mut Context::from_waker(waker))
                            .is_ready()
                        {
                            return Poll::Ready(Ok(()));
                        }
                    }
                }
            }
            while self.act()? {}
            self.store.end_round(&mut self.reactor)?;
        }
    }

    /// Acts on all that has happened. True if that has given the store work.
    fn act(&mut self) -> Result<bool, Error> {
        while let Some(event) = self.store.next_event(&mut self.reactor, &mut self.data)? {
            self.handle_event(event);
        }
        for (caller, reply) in self.data.replies.drain(..) {
            self.front.reply(caller, reply);
        }
        let mut has_store_work = false;
        while let Some((caller, command)) = self.next_command() {
            match self.handle_command(caller, command) {
                Some(reply) => self.front.reply(caller, reply),
                None => has_store_work = true,
            }
        }
        Ok(has_store_work)
    }

    fn next_command(&mut self) -> Option<(Caller, Command)> {
        // Writes wait while replication is behind. Off the master they are only redirected.
        self.front
            .hold_writes(self.is_master && !self.store.has_room());
        self.front
            .next_command(self.reactor.sockets(Source::Clients))
    }

    fn handle_event(&mut self, event: Event) {
        match event {
            Event::Promoted { .. } => self.is_master = true,
            Event::Confirmed { round } => {
                while let Some((_, caller, read)) =
                    self.unconfirmed.pop_front_if(|(it, ..)| *it <= round)
                {
                    let reply = self.answer(caller, read);
                    self.front.reply(caller, reply);
                }
            }
            Event::Demoted => {
                self.is_master = false;
                self.data.watches.break_all();
                if !self.data.waiting.is_empty() || !self.unconfirmed.is_empty() {
                    self.env.instruments().probe(&INTERRUPTED);
                }
                let cause = "this replica is no longer master";
                for (_, caller, _) in self.data.waiting.drain(..) {
                    self.front.reply(caller, Reply::unknown(cause));
                }
                for (_, caller, ..) in self.unconfirmed.drain(..) {
                    self.front.reply(caller, Reply::try_again(cause));
                }
            }
            _ => {}
        }
    }

    /// Gives the reply, unless it has to wait for the store.
    fn handle_command(&mut self, caller: Caller, command: Command) -> Option<Reply> {
        Some(match command {
            Command::Info => self.info(),
            Command::Peek(key) => self.data.read(&key, Form::Versions),
            Command::Supersede { .. } => {
                Reply::invalid("VSET needs mode = \"leaderless\"; use SET with IFEQ here")
            }
            Command::Read(key, form) => self.read(caller, Action::Read(key, form).into())?,
            Command::Tally(key, query) => self.read(caller, Action::Tally(key, query).into())?,
            Command::Atomic(Atomic::Run(batch)) if batch.writes().next().is_none() => {
                self.read(caller, batch)?
            }
            _ if !self.is_master => self.redirect(),
            Command::Write(key, write) => self.write(caller, Action::Write(key, write).into())?,
            Command::Atomic(Atomic::Run(batch)) => self.write(caller, batch)?,
            Command::Atomic(Atomic::Begin) => Reply::OK,
            Command::Atomic(Atomic::Watch(watch)) => {
                self.data.watches.add(watch);
                Reply::OK
            }
        })
    }

    /// Only the master knows of watches, so it decides on them before the log sees the batch.
    fn write(&mut self, caller: Caller, batch: Batch) -> Option<Reply> {
        if batch
            .watch
            .as_ref()
            .is_some_and(|it| self.data.conflicts_with(it))
        {
            return Some(Reply::NoArray);
        }
        let Some(index) = self.store.append([data::record(&batch)]) else {
            return Some(Reply::try_again("this replica is no longer master"));
        };
        self.data.waiting.push_back((index, caller, batch));
        None
    }

    fn read(&mut self, caller: Caller, read: Batch) -> Option<Reply> {
        if self.is_master {
            (self.env.instruments()).state(|| Report::ReadAsked(caller.into()));
        }
        match self.reads {
            Reads::Local => Some(self.answer(caller, read)),
            _ if !self.is_master => Some(self.redirect()),
            Reads::Leader => Some(self.answer(caller, read)),
            Reads::Linearizable => {
                let round = self.store.confirm();
                self.unconfirmed.push_back((round, caller, read));
                None
            }
        }
    }

    fn answer(&mut self, caller: Caller, read: Batch) -> Reply {
        (self.env.instruments()).state(|| Report::ReadAnswered(caller.into()));
        match &read.watch {
            Some(watch) if watch.is_broken() => Reply::NoArray,
            _ => self.data.run(read),
        }
    }

    fn redirect(&self) -> Reply {
        match self.store.master_name() {
            Some(master) if self.store.status().role != Role::Preparing => {
                Reply::Error(format!("MOVED 0 {master}"))
            }
            _ => Reply::try_again("there is no master yet"),
        }
    }

    fn info(&self) -> Reply {
        let status = self.store.status();
        let text = format!(
            "mode:primary\r\nrole:{}\r\nepoch:{}\r\napplied:{}\r\nkeys:{}\r\n",
            status.role,
            status.epoch,
            status.applied,
            self.data.len()
        );
        Reply::text(text)
    }
}
