//! The master's client ports: moves bytes between sockets, sessions and the exchange, and keeps the pulse.

use std::collections::BTreeMap;
use std::io;
use std::time::Duration;

use bytes::Buf;
use caplab_env::summary::TO_PREFETCH;
use caplab_env::{
    ConnectionId, Connections, Event, Instant, Instruments, ListenerId, NetworkEvent, Step,
};

use crate::config::{Config, Connector, Protocol};
use crate::delivery::Output;
use crate::exchange::Exchange;
use crate::message;
use crate::openwire::OpenWireSession;
use crate::probes;
use crate::record::RecordError;
use crate::reports::Report;
use crate::session::{GREETING_TIMEOUT, Session, Turn};
use crate::stomp::StompSession;

/// Pulses are checked no more often than this, however many clients have one.
const CHECK_SPACING: Duration = Duration::from_millis(5);
/// A client is closed that leaves this many bytes of notices unread, since nothing can slow those down.
const NOTICE_LIMIT: usize = 16 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Input {
    Open,
    /// The client has sent its last byte. Requests may still wait in the inbox.
    Ended,
    /// They have all been read, and only their answers remain.
    Done,
}

struct Link {
    session: Box<dyn Session>,
    input: Input,
    heard: Instant,
    spoke: Instant,
    /// At most this much of the socket's backlog is answers and notices.
    unread: usize,
    paused: bool,
    /// Output was queued since the last flush.
    written: bool,
}

impl Link {
    /// When the client counts as gone, and when it is owed a heart-beat.
    fn deadlines(&self) -> (Instant, Instant) {
        let after = |start: Instant, period: Option<Duration>| {
            period.map_or(Instant::NEVER, |it| start + it)
        };
        match self.session.pulse() {
            None => (self.heard + GREETING_TIMEOUT, Instant::NEVER),
            Some(pulse) => (
                after(
                    self.heard,
                    pulse.expect_within.filter(|_| self.input == Input::Open),
                ),
                after(self.spoke, pulse.send_every),
            ),
        }
    }

    fn deadline(&self) -> Instant {
        let (silent, owed) = self.deadlines();
        silent.min(owed)
    }
}

/// Lives for one term as master.
pub(crate) struct Gateway {
    instruments: Instruments,
    ports: Vec<(ListenerId, Connector)>,
    links: BTreeMap<ConnectionId, Link>,
    /// Starts the name of each session. Random, since an epoch can repeat once a cluster is rebuilt.
    term: u64,
    paused: Vec<ConnectionId>,
    written: Vec<ConnectionId>,
    next_check: Instant,
}

/// What the gateway works with in one round of the driver.
pub(crate) struct Round<'a> {
    pub(crate) hub: &'a mut Connections,
    pub(crate) exchange: &'a mut Exchange,
    pub(crate) config: &'a Config,
    pub(crate) now: Instant,
    pub(crate) wall_millis: u64,
}

impl Gateway {
    pub(crate) fn open(
        hub: &mut Connections,
        config: &Config,
        term: u64,
        instruments: Instruments,
    ) -> io::Result<Self> {
        let listen =
            |it: &Connector| Ok((hub.listen(&it.address, it.max_connections)?, it.clone()));
        let ports = config
            .connectors
            .iter()
            .map(listen)
            .collect::<io::Result<_>>()?;
        Ok(Gateway {
            instruments,
            ports,
            links: BTreeMap::new(),
            term,
            paused: Vec::new(),
            written: Vec::new(),
            next_check: Instant::NEVER,
        })
    }

    pub(crate) fn deadline(&self) -> Instant {
        self.next_check
    }

    pub(crate) fn connections(&self) -> usize {
        self.links.len()
    }

    pub(crate) fn handle(&mut self, event: Event, round: &mut Round<'_>) {
        match event {
            Event::Network(NetworkEvent::Accepted(port, id)) => self.accept(port, id, round),
            Event::Network(NetworkEvent::Received(id)) => self.read(id, round),
            Event::Network(NetworkEvent::Drained(id)) => self.note_backlog(id, round),
            Event::Network(NetworkEvent::Ended(id)) => self.end_input(id, round),
            Event::Deadline => self.check_pulses(round),
            Event::Network(_) | Event::Woken => {}
        }
    }

    fn accept(&mut self, port: ListenerId, id: ConnectionId, round: &mut Round<'_>) {
        let now = round.now;
        let (_, connector) = self
            .ports
            .iter()
            .find(|(it, _)| *it == port)
            .expect("it is one of ours");
        let name = format!("ID:caplab-{:x}-{}", self.term, id.number());
        let limit = connector.max_frame_bytes.min(Connector::FRAME_BYTES_LIMIT);
        let session: Box<dyn Session> = match connector.protocol {
            Protocol::Stomp => Box::new(StompSession::new(&name, limit)),
            Protocol::OpenWire => Box::new(OpenWireSession::new(&name, limit)),
        };
        let link = Link {
            session,
            input: Input::Open,
            heard: now,
            spoke: now,
            unread: 0,
            paused: false,
            written: false,
        };
        self.next_check = self.next_check.min(link.deadline());
        self.links.insert(id, link);
        round.hub.allow_half_close(id);
    }

    /// However a client goes, all that it has sent is still applied, and answered if it listens.
    fn end_input(&mut self, id: ConnectionId, round: &mut Round<'_>) {
        if let Some(link) = self.links.get_mut(&id) {
            link.input = Input::Ended;
            round.exchange.note_leaving(id);
            self.note_backlog(id, round);
            self.read(id, round);
        }
    }

    fn read(&mut self, id: ConnectionId, round: &mut Round<'_>) {
        let (Some(link), Some(inbox)) = (self.links.get_mut(&id), round.hub.inbox(id)) else {
            return;
        };
        let mut turn = Turn {
            client: id,
            exchange: round.exchange,
            config: round.config,
            now: round.now,
            wall_millis: round.wall_millis,
            evicted: None,
        };
        let mut evicted = Vec::new();
        let has_room = loop {
            if link.input != Input::Open && inbox.is_empty() {
                break true;
            }
            if link.unread >= round.config.limits.window_bytes || !turn.exchange.has_room_for(id) {
                break false;
            }
            let used = if inbox.is_empty() {
                0
            } else {
                link.session.receive(inbox, &mut turn)
            };
            if used == 0 {
                break true;
            }
            inbox.advance(used);
            evicted.extend(turn.evicted.take());
        };
        if has_room && link.input == Input::Ended {
            link.input = Input::Done;
            if !inbox.is_empty() {
                link.session.cut_short(&mut turn);
                inbox.clear();
            }
            turn.exchange.hang_up(id);
        }
        // A greeting that trickles in does not put off its own deadline.
        if link.session.pulse().is_some() {
            link.heard = round.now;
        }
        self.next_check = self.next_check.min(link.deadline());
        if link.paused == has_room {
            link.paused = !has_room;
            round.hub.set_reading(id, has_room);
        }
        if !has_room {
            self.instruments.probe(&probes::INPUT_PAUSED);
            self.paused.push(id);
        }
        for earlier in evicted {
            self.close(earlier, round);
        }
    }

    /// Reads on from clients that have room again. True if there were any.
    pub(crate) fn resume(&mut self, round: &mut Round<'_>) -> bool {
        if self.paused.is_empty() {
            return false;
        }
        let waits = |link: &Link| link.unread >= round.config.limits.window_bytes;
        let ready = |id: &mut ConnectionId| {
            !self.links.get(id).is_some_and(waits) && round.exchange.has_room_for(*id)
        };
        let ready: Vec<_> = self.paused.extract_if(.., ready).collect();
        for &id in &ready {
            self.read(id, round);
        }
        !ready.is_empty()
    }

    fn close(&mut self, id: ConnectionId, round: &mut Round<'_>) {
        round.hub.close(id);
        self.links.remove(&id);
        round.exchange.disconnect(id);
    }

    fn check_pulses(&mut self, round: &mut Round<'_>) {
        let now = round.now;
        if now < self.next_check {
            return;
        }
        let (mut silent, mut next) = (Vec::new(), Instant::NEVER);
        for (&id, link) in &mut self.links {
            if link.paused && link.unread == 0 {
                link.heard = now;
            }
            let (gone, owed) = link.deadlines();
            if gone <= now {
                silent.push(id);
                continue;
            }
            if owed <= now {
                link.spoke = now;
                if round.hub.backlog(id) == 0 {
                    round
                        .hub
                        .send(id, "heart-beat", |output| link.session.heart_beat(output));
                }
            }
            next = next.min(link.deadline());
        }
        self.next_check = next.max(now + CHECK_SPACING);
        round.hub.flush();
        for id in silent {
            self.instruments.probe(&probes::SILENT_CLIENT);
            self.close(id, round);
        }
    }

    /// Sends what the exchange has for clients. Answers for the console go to `other`.
    pub(crate) fn send(
        &mut self,
        round: &mut Round<'_>,
        mut other: impl FnMut(ConnectionId, Output, &mut Round<'_>),
    ) -> Result<(), RecordError> {
        while let Some((id, output)) = round.exchange.next_output() {
            let Some(link) = self.links.get_mut(&id) else {
                other(id, output, round);
                continue;
            };
            link.spoke = round.now;
            if !std::mem::replace(&mut link.written, true) {
                self.written.push(id);
            }
            let (session, mut outcome) = (&mut link.session, Ok(()));
            match output {
                Output::Delivery(delivery) => {
                    self.instruments.state(|| Report::delivered(&delivery));
                    self.instruments.step(|| {
                        let title = message::title(&delivery.message);
                        Step::routine(format!("sent {title} to the prefetch buffer of a consumer"))
                    });
                    round.hub.send_with(
                        id,
                        session.delivery_name(),
                        |out| outcome = session.deliver(&delivery, out),
                        || message::summary(&delivery.message) + TO_PREFETCH,
                    );
                }
                Output::Exhausted(consumer) => {
                    round.hub.send(id, session.delivery_name(), |out| {
                        session.exhausted(consumer, out)
                    });
                }
                Output::Answer(answer) => {
                    link.unread += answer.bytes.len();
                    if !answer.bytes.is_empty() {
                        round.hub.send_with(
                            id,
                            answer.name,
                            |out| out.extend_from_slice(&answer.bytes),
                            || &answer.summary,
                        );
                    }
                    if answer.last {
                        round.hub.close_after_flush(id);
                        self.links.remove(&id);
                        round.exchange.disconnect(id);
                    }
                }
                Output::Temporary { address, exists } => {
                    let before = round.hub.backlog(id);
                    round.hub.send(id, "advisory", |out| {
                        session.temporary(&address, exists, out)
                    });
                    link.unread += round.hub.backlog(id) - before;
                    if link.unread > NOTICE_LIMIT {
                        self.close(id, round);
                    }
                }
            }
            outcome?;
        }
        round.hub.flush();
        while let Some(id) = self.written.pop() {
            self.note_backlog(id, round);
        }
        Ok(())
    }

    fn note_backlog(&mut self, id: ConnectionId, round: &mut Round<'_>) {
        if let Some(link) = self.links.get_mut(&id) {
            let backlog = round.hub.backlog(id);
            (link.unread, link.written) = (link.unread.min(backlog), false);
            round.exchange.set_unsent(id, backlog);
        }
    }
}
