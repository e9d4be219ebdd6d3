//! A replica as one part of a process: it turns a reactor's events into the protocol's inputs.

use std::{
    io,
    task::{Context, Poll, Waker},
};

use bytes::Bytes;
use caplab_env::{self as env, Address, ConnectionId, Connections, Env, NetworkEvent, Reactor};
use caplab_journal::{
    LogFiles,
    identity::{self, ClusterId},
};

use super::{
    admission, directory, effects::Effects, marks::Marks, session::Session, summaries::Summaries,
};
use crate::{
    application::{Application, Event, ReplicaStatus, Status},
    config::Config,
    error::Error,
    instruments::TRUST_ANY_CLUSTER,
    protocol::{Input, Node, Sender, TO_MASTER_LIMIT, TO_SLAVE_LIMIT},
    registry::{Applicant, Card, Origin, Start},
    report::Report,
};

/// Connections to the replication port beyond one for each replica: stale ones, and strangers.
const SPARE_CONNECTIONS: usize = 64;

/// One of a store's sources on a [`Reactor`]. The owner's own type of source wraps it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// The links to other replicas, and the deadline.
    Peers,
    /// One of its two journals.
    Journal(u8),
    /// Its session.
    Coordinator,
}

struct Slot {
    files: LogFiles,
    waker: Waker,
    /// Its last poll gave an event, so the next may give another.
    may_have_more: bool,
}

/// One replica, on its owner's [`Reactor`]. In each round the owner gives it its events with
/// [`handle`](Self::handle), takes all of its own with [`next_event`](Self::next_event), and calls
/// [`end_round`](Self::end_round). After an error, drop it.
pub struct StorePart {
    env: Env,
    node: Node,
    slots: [Slot; 2],
    session: Option<Session>,
    session_waker: Waker,
    kind: &'static str,
    summaries: Option<Summaries>,
}

impl StorePart {
    /// Opens or creates the replica's directory, restores `application` from its checkpoint, and
    /// listens for peers. The records after the checkpoint are applied once they are known to be
    /// committed.
    ///
    /// It first waits, however long that takes, for the coordinator to admit the directory, so that
    /// another cluster's is refused untouched. It is safe to cancel.
    pub async fn open<S: Copy + PartialEq + From<Source>>(
        env: &Env,
        reactor: &mut Reactor<S>,
        config: Config,
        application: &mut dyn Application,
    ) -> Result<Self, Error> {
        config.check()?;
        let address = match config.is_standalone() {
            true => config.bind.clone(),
            false => {
                listen(reactor.sockets(Source::Peers.into()), &config).map_err(Error::Listen)?
            }
        };
        let sources = [Source::Journal(0), Source::Journal(1), Source::Coordinator];
        let wakers = sources.map(|it| reactor.waker(it.into()));
        let part = Self::start(env, config, address, wakers, application).await;
        reactor.read_clock();
        part
    }

    async fn start(
        env: &Env,
        config: Config,
        address: Address,
        [first, second, session_waker]: [Waker; 3],
        application: &mut dyn Application,
    ) -> Result<Self, Error> {
        let card = Card {
            identity: config.identity(),
            name: config.name.clone().unwrap_or_else(|| address.to_string()),
            address,
            weight: config.weight,
        };
        (env.instruments()).state(|| Report::Starting {
            identity: card.identity,
        });
        let (path, kind) = (&config.directory, application.kind());
        let marks = Marks::read(env, path).await?;
        let origin = directory::origin(env, path, &marks).await?;
        marks.check_kind(kind)?;
        let mut own = Applicant::new(&config, kind, origin);
        let mut session = (!config.is_standalone()).then(|| Session::new(env, &config));
        let mut mark = None;
        match (&mut session, origin) {
            (None, Origin::Marked(cluster)) => return Err(runaway(&config, cluster)),
            (None, _) => {}
            (Some(session), _) => {
                if env.instruments().planted(&TRUST_ANY_CLUSTER) {
                    own.origin = Origin::Empty;
                }
                let (last, fresh) = (marks.start(), env.random());
                let start = Start { last, fresh };
                let cluster = admission::admit(env, &config, &card, &own, start, session).await?;
                (own.origin, own.member.start) = (Origin::Marked(cluster), Some(fresh));
                mark = (!matches!(origin, Origin::Marked(_))).then_some(cluster);
            }
        }
        directory::claim(env, path).await?;
        if origin == Origin::Empty {
            marks.set_kind(kind).await?;
        }
        // Before the cluster's mark, with which a new directory that had no token would be refused.
        // A standalone store takes the token away, so that its epochs never reach a cluster.
        marks.set_start(own.member.start).await?;
        if let Some(cluster) = mark {
            identity::write(env, path, cluster).await?;
        }
        let (recovered, [one, other]) =
            directory::open(env, path, config.sizes.usable(), application).await?;
        let instruments = env.instruments().clone();
        let node = Node::new(config, (card, own), recovered, application, instruments)?;
        session.iter_mut().for_each(Session::forget);
        let slot = |(files, waker)| Slot {
            files,
            waker,
            may_have_more: false,
        };
        Ok(Self {
            env: env.clone(),
            node,
            slots: [(one, first), (other, second)].map(slot),
            session,
            session_waker,
            kind,
            summaries: (env.instruments().keeps_summaries())
                .then(|| Summaries::new(application.summarizer())),
        })
    }

    /// Makes the journal durable and leaves the election, so that a successor need not wait for
    /// the session to expire.
    pub async fn close<S: Copy + PartialEq + From<Source>>(
        mut self,
        reactor: &mut Reactor<S>,
    ) -> Result<(), Error> {
        self.env.instruments().state(|| Report::Closing);
        let (node, mut effects) = self.parts(reactor.sockets(Source::Peers.into()));
        node.leave_role(&mut effects);
        if let Some(session) = &mut self.session {
            session.close().await;
        }
        let slot = self.node.log_slot();
        self.slots[slot]
            .files
            .flush(self.node.journal_in(slot))
            .await?;
        // A directory that does not name its kind has shown it, once all of it was applied.
        let Status { applied, last, .. } = self.status();
        if applied == last {
            let marks = Marks::read(&self.env, &self.node.config().directory).await?;
            marks.set_kind(self.kind).await?;
        }
        Ok(())
    }

    /// Where other replicas reach this one.
    pub fn address(&self) -> &Address {
        &self.node.card().address
    }

    /// The replica's role and position.
    pub fn status(&self) -> Status {
        self.node.status()
    }

    /// The [name](Config::name) of the master that this replica is or follows.
    pub fn master_name(&self) -> Option<&str> {
        self.node.master().map(|card| card.name.as_str())
    }

    /// Tells the other replicas, whenever this one is master, where its web console listens.
    pub fn advertise_console(&mut self, address: Address) {
        self.node.advertise_console(address);
    }

    /// Where the console of the master that this replica is or follows listens, if it has said.
    pub fn master_console(&self) -> Option<&Address> {
        self.node.master_claim()?.console.as_ref()
    }

    /// A master's slaves.
    pub fn replicas(&self) -> Vec<ReplicaStatus> {
        self.node.replicas()
    }

    /// Whether this is the master, and little enough is uncommitted to append more. Room comes
    /// back with [`Event::Committed`].
    pub fn has_room(&self) -> bool {
        self.node.has_room()
    }

    /// Adds records that are applied together or not at all, and gives the index of the last.
    /// `None` means that this replica is not the master, and nothing was added.
    ///
    /// # Panics
    /// If a record is longer than [`MAX_RECORD_BYTES`](crate::MAX_RECORD_BYTES).
    pub fn append(&mut self, unit: impl IntoIterator<Item = Bytes>) -> Option<u64> {
        self.node.append(unit.into_iter())
    }

    /// A master's applied record, if it is in memory. Otherwise [`Event::Read`] follows.
    ///
    /// # Panics
    /// If the record was cleaned up, being older than [`Application::oldest_needed`].
    pub fn read(&mut self, index: u64) -> Option<Bytes> {
        self.node.read(index)
    }

    /// Asks a quorum whether this replica is still master, with no disk involved. Once
    /// [`Event::Confirmed`] has the round that this gives, or a later one, the application's state
    /// holds all that was acknowledged before this call.
    pub fn confirm(&mut self) -> u64 {
        self.node.confirm().unwrap_or(u64::MAX)
    }

    /// Takes an event of one of its sources.
    pub fn handle<S: Copy + PartialEq + From<Source>>(
        &mut self,
        source: Source,
        event: env::Event,
        reactor: &mut Reactor<S>,
    ) -> Result<(), Error> {
        let mut turn = self.turn(reactor);
        match (source, event) {
            // Only once, since the next write should wait for all that this round brings.
            (Source::Journal(slot), _) => turn.poll_journal(slot.into()),
            (Source::Coordinator, _) => turn.poll_session(),
            (Source::Peers, env::Event::Network(event)) => turn.handle_network(event),
            (Source::Peers, _) => turn.give(Input::Deadline),
        }
    }

    /// Acts on all that it has heard and been asked, and gives what it has to tell.
    #[inline]
    pub fn next_event<S: Copy + PartialEq + From<Source>>(
        &mut self,
        reactor: &mut Reactor<S>,
        application: &mut dyn Application,
    ) -> Result<Option<Event>, Error> {
        if !self.node.is_stirred() {
            return Ok(None);
        }
        let now = reactor.now();
        let (node, mut effects) = self.parts(reactor.sockets(Source::Peers.into()));
        node.next_event(application, now, &mut effects)
    }

    /// Begins the work that is queued for the disk and the coordinator, and sets its deadline.
    pub fn end_round<S: Copy + PartialEq + From<Source>>(
        &mut self,
        reactor: &mut Reactor<S>,
    ) -> Result<(), Error> {
        for slot in 0..2 {
            while self.slots[slot].may_have_more || self.node.journal_in(slot).has_new_work() {
                self.turn(reactor).poll_journal(slot)?;
            }
        }
        if self.session.as_ref().is_some_and(|it| it.has_requests) {
            self.turn(reactor).poll_session()?;
        }
        if self.node.is_stirred() {
            reactor.ask_for_round();
        }
        reactor.set_deadline(Source::Peers.into(), self.node.deadline());
        Ok(())
    }

    #[inline]
    fn parts<'a>(&'a mut self, sockets: &'a mut Connections) -> (&'a mut Node, Effects<'a>) {
        let effects = Effects {
            env: &self.env,
            sockets,
            session: self.session.as_mut(),
            summaries: self.summaries.as_mut(),
        };
        (&mut self.node, effects)
    }

    #[inline]
    fn turn<'a, S: Copy + PartialEq + From<Source>>(
        &'a mut self,
        reactor: &'a mut Reactor<S>,
    ) -> Turn<'a> {
        Turn {
            now: reactor.now(),
            sockets: reactor.sockets(Source::Peers.into()),
            part: self,
        }
    }
}

/// What it takes to give the protocol an input.
struct Turn<'a> {
    part: &'a mut StorePart,
    sockets: &'a mut Connections,
    now: env::Instant,
}

impl Turn<'_> {
    fn give(&mut self, input: Input) -> Result<(), Error> {
        let (node, mut effects) = self.part.parts(self.sockets);
        node.handle(input, self.now, &mut effects)
    }

    fn poll_journal(&mut self, number: usize) -> Result<(), Error> {
        let (slot, state) = (
            &mut self.part.slots[number],
            self.part.node.journal_in(number),
        );
        let outcome = slot
            .files
            .poll(state, &mut Context::from_waker(&slot.waker));
        slot.may_have_more = outcome.is_ready();
        match outcome {
            Poll::Ready(event) => self.give(Input::Journal(number, event)),
            Poll::Pending => Ok(()),
        }
    }

    fn poll_session(&mut self) -> Result<(), Error> {
        while let Some(session) = &mut self.part.session
            && let Poll::Ready(news) =
                session.poll(&mut Context::from_waker(&self.part.session_waker))
        {
            self.give(Input::Coordinator(news?))?;
        }
        Ok(())
    }

    fn handle_network(&mut self, event: NetworkEvent) -> Result<(), Error> {
        match event {
            NetworkEvent::Accepted(_, link) => self.give(Input::Accepted(link)),
            NetworkEvent::Received(link) => self.receive(link),
            NetworkEvent::Drained(_) => self.give(Input::Drained),
            NetworkEvent::Closed(link, _) => self.give(Input::Closed(link)),
            NetworkEvent::Connected(_) | NetworkEvent::Ended(_) => Ok(()),
        }
    }

    fn receive(&mut self, link: ConnectionId) -> Result<(), Error> {
        self.give(Input::Receiving(link))?;
        while let Some(sender) = self.part.node.sender_on(link) {
            let input = match sender {
                Sender::Master => (self.sockets.receive_frame(link, TO_SLAVE_LIMIT))
                    .map(|it| it.map(|message| Input::FromMaster(link, message))),
                Sender::Slave => (self.sockets.receive_frame(link, TO_MASTER_LIMIT))
                    .map(|it| it.map(|message| Input::FromSlave(link, message))),
            };
            if let Some(summaries) = &mut self.part.summaries
                && let Ok(Some(Input::FromMaster(_, message))) = &input
            {
                summaries.received_from_master(message);
            }
            match input {
                Ok(Some(input)) => self.give(input)?,
                Ok(None) => break,
                Err(error) => self.give(Input::Garbled(link, error))?,
            }
        }
        Ok(())
    }
}

/// Opens the replication port, and gives the address at which peers dial it.
fn listen(sockets: &mut Connections, config: &Config) -> io::Result<Address> {
    let listener = sockets.listen_for_peers(&config.bind, config.replicas + SPARE_CONNECTIONS)?;
    if config.also_on_loopback {
        sockets.add_loopback(listener)?;
    }
    let bound = sockets.local_address(listener).expect("it listens");
    Ok(Address::new(config.host(), bound.port()))
}

/// A replica that took epochs on its own, and then went back, would outrank its cluster.
fn runaway(config: &Config, cluster: ClusterId) -> Error {
    Error::Unwelcome(format!(
        "{} belongs to cluster {cluster}, but this server has no coordinator. Nothing was changed. \
         Give it another directory; or, to take this one out of that cluster for good, delete its \
         file cluster-{cluster}",
        config.directory.display()
    ))
}
