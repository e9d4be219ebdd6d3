//! The connections between nodes: one from this node to each peer, kept open, and theirs to it.
//!
//! Both ends of a connection greet, and greet again when their standing changes. Requests pass only
//! while [`Membership::works_with`] holds. Any other connection lasts a few seconds and is then made
//! anew, which keeps what we know of the peer fresh.

use std::{
    collections::{BTreeSet, VecDeque},
    io,
    rc::Rc,
    time::Duration,
};

use caplab_env::{
    ConnectionId, Connections, Env, Instant, Instruments, NetworkEvent,
    frame::{self, FrameError},
};
use caplab_journal::identity::ClusterId;
use rustc_hash::FxHashMap;

use super::{
    Config,
    membership::{Mark, Membership, Report, Standing},
    message::{Answer, Frame, Hello, PreviousHello, Request, Topic},
    peers::Peers,
    replica::MAX_OBJECT_BYTES,
    ring::NodeId,
};
use crate::instruments::BACKLOG_DROPPED;

const MAX_HELLO_BYTES: usize = 64;
/// How long a connection may take to open, to greet, or to give any answer that it owes.
const SILENCE: Duration = Duration::from_secs(3);
const RECONNECT: Duration = Duration::from_millis(500);
/// The most other clusters that are each warned of.
const MAX_STRANGERS: usize = 64;

pub(super) fn outdated_notice(peer: NodeId) -> String {
    format!(
        "node {} seems to run the previous release. All nodes must be upgraded together: stop \
         them all, upgrade them, and start them",
        peer + 1
    )
}

/// What the node must know of. There are none until its directory is open.
pub(super) enum Event {
    Link(NodeId, bool),
    /// A peer, in this incarnation, may have lost writes that it once acknowledged.
    Refilling(NodeId, u64),
    Request(ConnectionId, Topic, Request),
    Answer(NodeId, Topic, Answer),
}

#[derive(Clone, Copy)]
enum Link {
    Idle { retry: Instant },
    Greeting { id: ConnectionId, since: Instant },
    Open(ConnectionId),
}

#[derive(Clone, Copy)]
enum Purpose {
    To(NodeId),
    /// Somebody who may not send requests, since that time.
    Caller(Instant, Option<Hello>),
    From(Hello),
}

pub(super) struct Mesh {
    /// Call [`announce`](Self::announce) after changing it.
    pub(super) membership: Membership,
    pub(super) now: Instant,
    pub(super) incarnation: u64,
    pub(super) is_refilling: bool,
    config: Rc<Config>,
    links: Vec<Link>,
    purposes: FxHashMap<ConnectionId, Purpose>,
    events: VecDeque<Event>,
    /// The incarnation in which each peer last called.
    incarnations: Vec<Option<u64>>,
    announced: Standing,
    /// Also the most that may wait unsent on one connection.
    frame_limit: usize,
    has_warned: bool,
    strangers: BTreeSet<Option<ClusterId>>,
    /// The members that last greeted as the previous release does.
    pub(super) outdated: BTreeSet<NodeId>,
}

impl Mesh {
    pub(super) fn new(
        env: &Env,
        hub: &mut Connections,
        config: Rc<Config>,
        membership: Membership,
    ) -> io::Result<Self> {
        let nodes = config.members.len();
        hub.listen_for_peers(config.peer_address(), 4 * nodes + 16)?;
        let retry = Instant::ZERO;
        Ok(Self {
            // Every node can add siblings to a key up to the limit before any two merge.
            frame_limit: (nodes + 1) * MAX_OBJECT_BYTES + config.batch_bytes,
            announced: membership.own,
            membership,
            now: env.now(),
            incarnation: env.random(),
            is_refilling: false,
            config,
            links: vec![Link::Idle { retry }; nodes],
            purposes: FxHashMap::default(),
            events: VecDeque::new(),
            incarnations: vec![None; nodes],
            has_warned: false,
            strangers: BTreeSet::new(),
            outdated: BTreeSet::new(),
        })
    }

    pub(super) fn send_request(
        &mut self,
        hub: &mut Connections,
        to: NodeId,
        topic: Topic,
        request: Request,
    ) {
        if let Link::Open(id) = self.links[usize::from(to)] {
            let name = request.name(topic);
            hub.send_frame_with(id, name, &Frame::Message(topic, &request), || {
                request.summary()
            });
            self.bound_backlog(hub, id);
        }
    }

    pub(super) fn send_answer(
        &mut self,
        hub: &mut Connections,
        id: ConnectionId,
        topic: Topic,
        answer: Answer,
    ) {
        let name = answer.name();
        hub.send_frame_with(id, name, &Frame::Message(topic, &answer), || {
            answer.summary()
        });
        self.bound_backlog(hub, id);
    }

    fn send_hello(&mut self, hub: &mut Connections, id: ConnectionId, to: NodeId) {
        let hello = Hello {
            from: self.config.me(),
            to,
            layout: self.config.layout(),
            members: self.config.members_digest(),
            incarnation: self.incarnation,
            refilling: self.is_refilling,
            standing: self.membership.own,
        };
        hub.send_frame(id, "hello", &Frame::<()>::Hello(hello));
    }

    fn bound_backlog(&mut self, hub: &mut Connections, id: ConnectionId) {
        if hub.backlog(id) > 2 * self.frame_limit {
            self.close(hub, id);
        }
    }

    /// Connects where that is due, and drops connections that have gone silent: a host that loses
    /// power, or is cut off, closes nothing. `peers` is there once the node asks anything.
    pub(super) fn maintain(
        &mut self,
        hub: &mut Connections,
        peers: Option<&Peers>,
        instruments: &Instruments,
    ) {
        let (now, me) = (self.now, self.config.me());
        for peer in (0..self.links.len() as NodeId).filter(|&it| it != me) {
            let (silence, lag) =
                (peers.map(|it| (it.silence(peer), it.lag(peer)))).unwrap_or_default();
            match self.links[usize::from(peer)] {
                Link::Idle { retry } if retry <= now => self.reconnect(hub, peer),
                Link::Greeting { since, .. } if now - since > SILENCE => self.reconnect(hub, peer),
                Link::Open(id) if silence > SILENCE => self.close(hub, id),
                // It is full of work for commands that have timed out, and that holds up all else.
                Link::Open(id) if lag > SILENCE + self.config.timeout => {
                    instruments.probe(&BACKLOG_DROPPED);
                    self.close(hub, id);
                }
                _ => {}
            }
        }
        // Later than the other end would give up, so that it need not wait to try again.
        self.close_where(
            hub,
            |it| matches!(it, Purpose::Caller(since, _) if now - since > 2 * SILENCE),
        );
    }

    /// Connects to `peer`, in place of any connection that there is.
    pub(super) fn reconnect(&mut self, hub: &mut Connections, peer: NodeId) {
        if let Link::Greeting { id, .. } | Link::Open(id) = self.links[usize::from(peer)] {
            self.close(hub, id);
        }
        let id = hub.connect(&self.config.members[usize::from(peer)]);
        let since = self.now;
        self.purposes.insert(id, Purpose::To(peer));
        self.links[usize::from(peer)] = Link::Greeting { id, since };
        self.membership.set_report(peer, Report::Awaited);
    }

    fn close(&mut self, hub: &mut Connections, id: ConnectionId) {
        hub.close(id);
        if let Some(Purpose::To(peer)) = self.purposes.remove(&id) {
            let retry = self.now + RECONNECT;
            let link = std::mem::replace(&mut self.links[usize::from(peer)], Link::Idle { retry });
            self.membership.set_report(peer, Report::Unreachable);
            if let Link::Open(_) = link {
                self.events.push_back(Event::Link(peer, false));
            }
        }
    }

    fn close_where(&mut self, hub: &mut Connections, is_doomed: impl Fn(Purpose) -> bool) {
        let doomed = self.purposes.iter().filter(|(_, it)| is_doomed(**it));
        for id in doomed.map(|(id, _)| *id).collect::<Vec<_>>() {
            self.close(hub, id);
        }
    }

    /// Greets everyone again if our standing has changed.
    pub(super) fn announce(&mut self, hub: &mut Connections) {
        if std::mem::replace(&mut self.announced, self.membership.own) == self.membership.own {
            return;
        }
        let mut all: Vec<_> = self.purposes.iter().map(|(id, it)| (*id, *it)).collect();
        all.sort_unstable_by_key(|(id, _)| *id);
        for (id, purpose) in all {
            match purpose {
                Purpose::To(peer) => self.send_hello(hub, id, peer),
                Purpose::Caller(_, Some(it)) | Purpose::From(it) => {
                    self.send_hello(hub, id, it.from)
                }
                Purpose::Caller(_, None) => {}
            }
            self.review(hub, id);
        }
    }

    /// Lets requests pass on a connection, or stops them, by the latest greetings of both ends.
    fn review(&mut self, hub: &mut Connections, id: ConnectionId) {
        match self.purposes.get(&id).copied() {
            Some(Purpose::To(peer)) => {
                let hello = self.membership.heard_from(peer);
                let works = hello.is_some_and(|it| self.membership.works_with(peer, it));
                match self.links[usize::from(peer)] {
                    Link::Greeting { .. } if works => {
                        self.links[usize::from(peer)] = Link::Open(id);
                        self.events.push_back(Event::Link(peer, true));
                    }
                    Link::Open(_) if !works => self.reconnect(hub, peer),
                    _ => {}
                }
            }
            Some(Purpose::Caller(_, Some(it))) if self.membership.works_with(it.from, &it) => {
                self.close_where(
                    hub,
                    |old| matches!(old, Purpose::From(old) if old.from == it.from),
                );
                self.purposes.insert(id, Purpose::From(it));
                let refilling = Event::Refilling(it.from, it.incarnation);
                self.events.extend(it.refilling.then_some(refilling));
            }
            Some(Purpose::From(it)) if !self.membership.works_with(it.from, &it) => {
                self.purposes
                    .insert(id, Purpose::Caller(self.now, Some(it)));
            }
            _ => {}
        }
    }

    pub(super) fn next_event(&mut self) -> Option<Event> {
        self.events.pop_front()
    }

    pub(super) fn handle(&mut self, hub: &mut Connections, event: NetworkEvent) {
        match event {
            NetworkEvent::Accepted(_, id) => {
                self.purposes.insert(id, Purpose::Caller(self.now, None));
            }
            NetworkEvent::Connected(id) => {
                if let Some(&Purpose::To(peer)) = self.purposes.get(&id) {
                    self.send_hello(hub, id, peer);
                }
            }
            NetworkEvent::Received(id) => {
                if let Some(peer) = self.outdated_caller(hub, id) {
                    if self.outdated.insert(peer) {
                        tracing::warn!("{}", outdated_notice(peer));
                    }
                    self.close(hub, id);
                } else if let Err(error) = self.receive(hub, id) {
                    tracing::warn!("closing a connection on the peer port: {error}");
                    self.close(hub, id);
                }
            }
            NetworkEvent::Closed(id, _) => self.close(hub, id),
            _ => {}
        }
    }

    /// The member that has opened this connection with the previous release's greeting, if any.
    /// A [`Hello`] never passes for one: its `to` would be read as the number of members.
    fn outdated_caller(&mut self, hub: &mut Connections, id: ConnectionId) -> Option<NodeId> {
        let Purpose::Caller(_, None) = self.purposes.get(&id)? else {
            return None;
        };
        let mut inbox = hub.inbox(id)?.clone();
        let (from, _, layout, ..): PreviousHello =
            frame::decode(&mut inbox, MAX_HELLO_BYTES).ok()??;
        (layout == self.config.layout() && usize::from(from) < layout.nodes).then_some(from)
    }

    fn receive(&mut self, hub: &mut Connections, id: ConnectionId) -> Result<(), FrameError> {
        while let Some(&purpose) = self.purposes.get(&id) {
            let is_open = match purpose {
                Purpose::To(peer) => matches!(self.links[usize::from(peer)], Link::Open(_)),
                Purpose::Caller(..) => false,
                Purpose::From(_) => true,
            };
            let limit = match is_open {
                true => self.frame_limit,
                false => MAX_HELLO_BYTES,
            };
            let event = match purpose {
                Purpose::To(peer) => match hub.receive_frame(id, limit)? {
                    Some(Frame::Message(topic, answer)) => Event::Answer(peer, topic, answer),
                    Some(Frame::Hello(hello)) => {
                        self.handle_report(hub, id, peer, hello);
                        continue;
                    }
                    None => break,
                },
                _ => match hub.receive_frame(id, limit)? {
                    Some(Frame::Message(topic, request)) => Event::Request(id, topic, request),
                    Some(Frame::Hello(hello)) => {
                        self.handle_call(hub, id, purpose, hello);
                        continue;
                    }
                    None => break,
                },
            };
            match is_open {
                true => self.events.push_back(event),
                false => self.close(hub, id),
            }
        }
        Ok(())
    }

    /// A greeting from a member's address.
    fn handle_report(
        &mut self,
        hub: &mut Connections,
        id: ConnectionId,
        peer: NodeId,
        hello: Hello,
    ) {
        self.membership.set_report(peer, Report::Heard(hello));
        self.outdated.remove(&peer);
        self.warn_of(peer, &hello);
        self.announce(hub);
        self.review(hub, id);
    }

    /// A greeting from whoever has connected to us.
    fn handle_call(
        &mut self,
        hub: &mut Connections,
        id: ConnectionId,
        purpose: Purpose,
        hello: Hello,
    ) {
        if let Purpose::Caller(_, None) = purpose {
            self.send_hello(hub, id, hello.from);
            self.call_back(hub, &hello);
        }
        self.warn_of(hello.from, &hello);
        let purpose = match purpose {
            Purpose::Caller(since, _) => Purpose::Caller(since, Some(hello)),
            _ => Purpose::From(hello),
        };
        self.purposes.insert(id, purpose);
        self.review(hub, id);
    }

    /// A peer that calls is up. If it has restarted, what its last run told us no longer holds.
    fn call_back(&mut self, hub: &mut Connections, hello: &Hello) {
        let (peer, incarnation) = (hello.from, Some(hello.incarnation));
        if !self.membership.fits(peer, hello) {
            return;
        }
        let link = self.links[usize::from(peer)];
        let is_kin = self.membership.own.mark.is_kin(hello.standing.mark);
        // A stranger that gives a member's number must not cost us the connection to that member.
        if !is_kin && matches!(link, Link::Open(_)) {
            return;
        }
        let before = std::mem::replace(&mut self.incarnations[usize::from(peer)], incarnation);
        let reported = self.membership.heard_from(peer).map(|it| it.incarnation);
        if matches!(link, Link::Idle { .. }) || ![before, reported].contains(&incarnation) {
            self.reconnect(hub, peer);
        }
    }

    fn warn_of(&mut self, peer: NodeId, hello: &Hello) {
        let [from, to] = [hello.from, hello.to].map(|node| u32::from(node) + 1);
        let other = hello.standing.mark;
        if let Mark::Agreed(own) = self.membership.own.mark
            && other.is_bound()
            && other != Mark::Agreed(own)
        {
            if self.strangers.len() < MAX_STRANGERS && self.strangers.insert(other.agreed()) {
                let theirs = match other.agreed() {
                    Some(id) => format!("belongs to cluster {id}"),
                    None => "is from before any cluster had an identity".to_owned(),
                };
                tracing::warn!(
                    "refusing node {from}, whose directory {theirs}: this is cluster {own}"
                );
            }
        } else if !self.membership.fits(peer, hello)
            && !std::mem::replace(&mut self.has_warned, true)
        {
            let (layout, me, own) = (hello.layout, self.config.id, self.config.layout());
            tracing::warn!(
                "refusing node {from}, which has {layout} and takes us for node {to}: this is \
                 node {me}, with {own}. Give all nodes the same members and each its own id"
            );
        }
    }
}
