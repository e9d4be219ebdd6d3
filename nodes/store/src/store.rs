//! The driver: it polls the disk, the peers, the coordinator and one timer, and hands what happens
//! to the role that the replica has.

use std::{
    collections::VecDeque,
    io, mem,
    task::{Context, Poll},
};

use bytes::Bytes;
use caplab_env::{Address, Connections, Env, Instant, NetworkEvent, Role, Timer};
use caplab_journal::{
    self as journal,
    identity::{self, ClusterId},
};

use crate::{
    Application, Config, Error, Event, ReplicaStatus, Report, Status,
    admission::{self, Applicant, Origin, Start},
    election::{Election, Succession},
    instruments::{DEPOSED, TRUST_ANY_CLUSTER, WIPED},
    marks::Marks,
    master::{Master, Warned},
    message::Card,
    replica::Replica,
    session::Session,
    slave::Slave,
    stored::{self, Standing},
};

/// Connections to the replication port beyond one for each replica: stale ones, and strangers.
const SPARE_CONNECTIONS: usize = 64;

/// What outlasts a role.
pub(crate) struct Node {
    pub(crate) env: Env,
    pub(crate) config: Config,
    pub(crate) card: Card,
    pub(crate) replica: Replica,
    pub(crate) election: Election,
    pub(crate) hub: Connections,
    pub(crate) events: VecDeque<Event>,
    pub(crate) warned: Warned,
    /// Whether the role may no longer be the one that the election gives.
    unsettled: bool,
}

impl Node {
    /// Ends the candidacy or the reign. No replica has promised an epoch after `floor`.
    pub(crate) fn resign(&mut self, heir: Option<u64>, floor: u64) {
        if let Some(heir) = heir {
            self.env.instruments().state(|| Report::Yielded { heir });
        }
        self.election.resign(heir, floor);
        self.unsettled = true;
    }

    /// Has the election write a change of members.
    pub(crate) fn propose(&mut self, succession: Succession) {
        self.election.succession = Some(succession);
        self.unsettled = true;
    }
}

enum Part {
    Idle,
    Master(Box<Master>),
    Slave(Box<Slave>),
}

/// One replica. See the [crate's documentation](crate).
pub struct Store {
    node: Node,
    part: Part,
    timer: Timer,
    reported: (Role, u64),
    kind: &'static str,
}

impl Store {
    /// Opens or creates the replica's directory, restores `application` from its checkpoint, and
    /// listens for peers. The records after the checkpoint are applied once they are known to be
    /// committed.
    ///
    /// It first waits, however long that takes, for the coordinator to admit the directory, so that
    /// another cluster's is refused untouched. It is safe to cancel.
    pub async fn open(
        env: &Env,
        config: Config,
        application: &mut dyn Application,
    ) -> Result<Self, Error> {
        config.check()?;
        let mut hub = Connections::new(env);
        let address = match config.is_standalone() {
            true => config.bind.clone(),
            false => listen(&mut hub, &config).map_err(Error::Listen)?,
        };
        let card = Card {
            identity: config.identity(),
            name: config.name.clone().unwrap_or_else(|| address.to_string()),
            address,
            weight: config.weight,
        };
        (env.instruments()).state(|| Report::Starting {
            identity: card.identity,
        });
        let (directory, kind) = (&config.directory, application.kind());
        let marks = Marks::read(env, directory).await?;
        let origin = stored::origin(env, directory, &marks).await?;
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
        stored::claim(env, directory).await?;
        if origin == Origin::Empty {
            marks.set_kind(kind).await?;
        }
        // Before the cluster's mark, with which a new directory that had no token would be refused.
        // A standalone store takes the token away, so that its epochs never reach a cluster.
        marks.set_start(own.member.start).await?;
        if let Some(cluster) = mark {
            identity::write(env, directory, cluster).await?;
        }
        let replica = Replica::open(env, &config, application).await?;
        env.instruments().state(|| Report::Opened);
        own.member.incarnation = Some(replica.vote.incarnation);
        let reported = (Role::Electing, replica.vote.epoch);
        env.instruments().role(reported.0, reported.1);
        let node = Node {
            env: env.clone(),
            election: Election::new(env, &config, card.clone(), own, session),
            config,
            card,
            replica,
            hub,
            events: VecDeque::new(),
            warned: Warned::default(),
            unsettled: true,
        };
        Ok(Self {
            node,
            part: Part::Idle,
            timer: env.timer(),
            reported,
            kind,
        })
    }

    /// Makes the journal durable and leaves the election, so that a successor need not wait for
    /// the session to expire.
    pub async fn close(mut self) -> Result<(), Error> {
        self.node.env.instruments().state(|| Report::Closing);
        self.take_part(Part::Idle);
        self.node.election.close().await;
        let node = &mut self.node;
        node.replica.log.journal.flush().await?;
        // A directory that does not name its kind has shown it, once all of it was applied.
        if node.replica.applied == node.replica.log.last() {
            let marks = Marks::read(&node.env, &node.config.directory).await?;
            marks.set_kind(self.kind).await?;
        }
        Ok(())
    }

    /// Where other replicas reach this one.
    pub fn address(&self) -> &Address {
        &self.node.card.address
    }

    /// The replica's role and position.
    pub fn status(&self) -> Status {
        Status {
            role: self.role(),
            epoch: self.node.replica.vote.epoch,
            master: self.master().map(|card| card.address.clone()),
            applied: self.node.replica.applied,
            last: self.node.replica.log.last(),
        }
    }

    /// The [name](Config::name) of the master that this replica is or follows.
    pub fn master_name(&self) -> Option<&str> {
        self.master().map(|card| card.name.as_str())
    }

    /// A master's slaves.
    pub fn replicas(&self) -> Vec<ReplicaStatus> {
        match &self.part {
            Part::Master(master) => master.replicas(self.node.replica.log.last()),
            _ => Vec::new(),
        }
    }

    /// Whether this is the master, and little enough is uncommitted to append more. Room comes
    /// back with [`Event::Committed`].
    pub fn has_room(&self) -> bool {
        matches!(&self.part, Part::Master(it) if it.is_serving() && it.has_room(&self.node))
    }

    /// Adds records that are applied together or not at all, and gives the index of the last.
    /// `None` means that this replica is not the master, and nothing was added.
    ///
    /// # Panics
    /// If a record is longer than [`MAX_RECORD_BYTES`](crate::MAX_RECORD_BYTES).
    pub fn append(&mut self, unit: impl IntoIterator<Item = Bytes>) -> Option<u64> {
        let (master, node) = self.serving()?;
        let first = node.replica.log.last() + 1;
        let last = master.append(unit.into_iter(), node);
        if last > first {
            (node.env.instruments()).state(|| Report::Appended { first, last });
        }
        Some(last)
    }

    /// A master's applied record, if it is in memory. Otherwise [`Event::Read`] follows.
    ///
    /// # Panics
    /// If the record was cleaned up, being older than [`Application::oldest_needed`].
    pub fn read(&mut self, index: u64) -> Option<Bytes> {
        let (master, node) = self.serving()?;
        master.bodies.read(index, &mut node.replica)
    }

    /// Asks a quorum whether this replica is still master, with no disk involved. Once
    /// [`Event::Confirmed`] has the round that this gives, or a later one, the application's state
    /// holds all that was acknowledged before this call.
    pub fn confirm(&mut self) -> u64 {
        self.serving()
            .map_or(u64::MAX, |(master, node)| master.confirm(node))
    }

    /// Does the store's work, and gives the next event. Call it until it is `Pending`, and again
    /// after asking for anything. After an error, drop the store.
    pub fn poll(
        &mut self,
        context: &mut Context<'_>,
        application: &mut dyn Application,
    ) -> Poll<Result<Event, Error>> {
        loop {
            // Nothing is applied while an event waits: the owner must learn of a demotion before
            // it sees the next master's records.
            if self.node.events.is_empty() {
                self.advance(application)?;
            }
            if let Some(event) = self.node.events.pop_front() {
                let instruments = self.node.env.instruments();
                match event {
                    Event::Promoted { .. } => instruments.state(|| Report::Promoted),
                    Event::Demoted => instruments.state(|| Report::Demoted),
                    _ => {}
                }
                return Poll::Ready(Ok(event));
            }
            if !self.node.unsettled && !self.poll_world(context)? {
                return Poll::Pending;
            }
        }
    }

    fn serving(&mut self) -> Option<(&mut Master, &mut Node)> {
        match &mut self.part {
            Part::Master(master) if master.is_serving() => Some((master, &mut self.node)),
            _ => None,
        }
    }

    fn role(&self) -> Role {
        match &self.part {
            Part::Idle => Role::Electing,
            Part::Master(master) => master.role(),
            Part::Slave(slave) => slave.role(),
        }
    }

    fn master(&self) -> Option<&Card> {
        match &self.part {
            Part::Master(master) if master.is_serving() => Some(&master.claim.card),
            Part::Slave(slave) if slave.role() != Role::Electing => Some(&slave.claim.card),
            _ => None,
        }
    }

    fn advance(&mut self, application: &mut dyn Application) -> Result<(), Error> {
        if mem::take(&mut self.node.unsettled) {
            self.settle();
        }
        let node = &mut self.node;
        let before = (node.replica.commit, node.replica.applied);
        match &mut self.part {
            _ if !node.events.is_empty() => {}
            Part::Idle => {}
            Part::Master(master) => master.advance(node, application),
            Part::Slave(slave) => slave.advance(node, application)?,
        }
        if node.events.is_empty() && node.replica.apply(application)? {
            let index = node.replica.applied;
            node.events.push_back(Event::Committed { index });
        }
        let (commit, applied) = (node.replica.commit, node.replica.applied);
        if (commit, applied) != before {
            (node.env.instruments()).state(|| Report::Advanced { commit, applied });
        }
        let current = (self.role(), self.node.replica.vote.epoch);
        if mem::replace(&mut self.reported, current) != current {
            self.node.env.instruments().role(current.0, current.1);
        }
        Ok(())
    }

    /// Takes the role that the election gives.
    fn settle(&mut self) {
        let (election, replica) = (&self.node.election, &mut self.node.replica);
        if replica.vote.standing == Standing::New
            && let Some(standing) = election.standing()
        {
            if standing == Standing::Wiped {
                tracing::warn!(
                    "this directory replaces another: it has no vote until it catches up"
                );
                replica.instruments.probe(&WIPED);
            }
            // The coordinator would say the same again, so this is saved with the first promise.
            replica.vote.standing = standing;
        }
        if replica.vote.standing == Standing::Voter && election.is_left_out() {
            tracing::warn!("another replica has this one's place: it waits for one to be absent");
            replica.set_standing(Standing::Wiped);
        }
        let rival = election
            .rival()
            .filter(|_| replica.vote.standing != Standing::New);
        match (&self.part, election.mandate(), rival) {
            (Part::Master(master), Some(claim), _) if master.claim.token == claim.token => {}
            (_, Some(claim), _) => {
                let claim = claim.clone();
                self.take_part(Part::Idle);
                let replica = &mut self.node.replica;
                let intact = replica.vote.standing != Standing::Damaged;
                if intact && replica.promise(claim.epoch, claim.token) {
                    self.part = Part::Master(Box::new(Master::new(claim, &self.node)));
                } else {
                    self.node.resign(None, 0);
                }
            }
            (Part::Slave(slave), None, Some(claim)) if slave.claim.token == claim.token => {}
            (_, None, Some(claim)) => {
                let claim = claim.clone();
                // The old master must hear nothing more once the next epoch is promised.
                self.take_part(Part::Idle);
                self.part = Part::Slave(Box::new(Slave::new(claim, &mut self.node)));
            }
            (Part::Slave(slave), None, None) if slave.role() != Role::Electing => {}
            (_, None, None) => self.take_part(Part::Idle),
        }
        self.node.election.act(&self.node.replica.vote);
    }

    fn take_part(&mut self, part: Part) {
        let node = &mut self.node;
        match mem::replace(&mut self.part, part) {
            Part::Idle => {}
            Part::Master(master) => {
                node.env.instruments().state(|| Report::Left);
                if master.is_serving() {
                    node.events.push_back(Event::Demoted);
                    if node.election.is_willing() {
                        node.env.instruments().probe(&DEPOSED);
                    }
                }
                master.leave(node);
            }
            Part::Slave(mut slave) => slave.hang_up(node),
        }
    }

    /// Starts what is queued and takes what has come. Says whether anything happened.
    fn poll_world(&mut self, context: &mut Context<'_>) -> Result<bool, Error> {
        let mut happened = false;
        // All that the network has goes before the disk, so that it shares one write.
        while let Poll::Ready(event) = self.node.hub.poll_event(context) {
            self.network_event(event);
            happened = true;
        }
        while let Poll::Ready(event) = self.node.replica.log.journal.poll(context) {
            self.journal_event(event)?;
            self.node.env.instruments().state(|| Report::Wrote);
            happened = true;
        }
        while let Poll::Ready(event) = self.node.replica.spare.journal.poll(context) {
            // A read that the old log began is of no use to anyone now.
            if !matches!(event, Err(journal::Error::Damaged(_))) {
                event?;
            }
            self.node.env.instruments().state(|| Report::Wrote);
            happened = true;
        }
        if happened {
            return Ok(true);
        }

        let node = &mut self.node;
        while node.election.poll(context, &node.config)?.is_ready() {
            node.unsettled = true;
        }
        let deadline = match &self.part {
            Part::Idle => Instant::NEVER,
            Part::Master(master) => master.deadline(),
            Part::Slave(slave) => slave.deadline(),
        };
        if self
            .timer
            .poll_until(context, deadline.min(node.election.deadline))
            .is_ready()
        {
            match &mut self.part {
                Part::Idle => {}
                Part::Master(master) => master.tick(node),
                Part::Slave(slave) => slave.tick(node),
            }
            node.unsettled = true;
        }
        Ok(node.unsettled)
    }

    fn network_event(&mut self, event: NetworkEvent) {
        let node = &mut self.node;
        match (event, &mut self.part) {
            (NetworkEvent::Accepted(_, id), Part::Master(master)) => master.accepted(id, node),
            (NetworkEvent::Accepted(_, id), _) => node.hub.close(id),
            (NetworkEvent::Received(id), Part::Master(master)) => master.received(id, node),
            (NetworkEvent::Received(id), Part::Slave(slave)) => slave.received(id, node),
            (NetworkEvent::Closed(id, _), Part::Master(master)) => master.closed(id),
            (NetworkEvent::Closed(id, _), Part::Slave(slave)) => slave.closed(id, node),
            _ => {}
        }
    }

    fn journal_event(
        &mut self,
        event: Result<journal::Event, journal::Error>,
    ) -> Result<(), Error> {
        let node = &mut self.node;
        let master = match &mut self.part {
            Part::Master(master) => Some(master),
            _ => None,
        };
        match event {
            Ok(journal::Event::Done { ticket }) => {
                let wanted = master.and_then(|master| master.oldest_wanted());
                node.replica.saved(ticket, wanted.unwrap_or(u64::MAX));
            }
            Ok(journal::Event::Read {
                ticket,
                first,
                mut records,
            }) => {
                if !node.replica.take_replay(ticket, &mut records)
                    && let Some(master) = master
                {
                    master.take_read(ticket, first, records, node);
                }
            }
            Ok(_) => {}
            Err(journal::Error::Damaged(damage)) => {
                node.replica.found_damage(&damage.path)?;
                node.resign(None, 0);
                self.take_part(Part::Idle);
            }
            Err(error) => return Err(error.into()),
        }
        Ok(())
    }
}

/// Opens the replication port, and gives the address at which peers dial it.
fn listen(hub: &mut Connections, config: &Config) -> io::Result<Address> {
    let listener = hub.listen_for_peers(&config.bind, config.replicas + SPARE_CONNECTIONS)?;
    if config.also_on_loopback {
        hub.add_loopback(listener)?;
    }
    let bound = hub.local_address(listener).expect("it listens");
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
