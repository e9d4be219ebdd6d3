//! The greeting that begins every connection between servers, on both ports.
//!
//! The caller sends `hello` and may go on at once. The other side answers `welcome`. Each hangs up
//! unless it accepts the other, so Zab never hears from another ensemble.

use std::{collections::BTreeMap, rc::Rc};

use caplab_env::{ConnectionId, Connections, Instant};
use caplab_journal::identity::{ClusterId, Stranger};

use super::Error;
use crate::{
    Config, ServerId,
    database::MAX_CALLER_BYTES,
    identity::{Card, Kinship, Roll, Verdict},
    zab::{Message, Port},
};

/// The longest message from a peer that is not our leader or follower.
const SHORT_FRAME: usize = 256;
/// Holds any request that any server takes, so that one with a lower limit can still follow.
const LONG_FRAME: usize = Config::MAX_FRAME + 2 * MAX_CALLER_BYTES;
/// A peer that asks for this many bytes of answers without reading them is hung up on.
const VISITOR_BACKLOG: usize = 64 << 10;

struct Link {
    /// Whom we called, unless the peer called us.
    dialled: Option<(ServerId, Port)>,
    /// Whether the peer has greeted, and is accepted.
    greeted: bool,
}

/// The connection has been closed.
pub(super) struct HungUp;

pub(super) struct Greeter {
    config: Rc<Config>,
    pub(super) roll: Roll,
    links: BTreeMap<ConnectionId, Link>,
    /// Whether a peer has called since this was last cleared.
    pub(super) called: bool,
    /// The strangers that the log has told of.
    reported: BTreeMap<ServerId, Option<ClusterId>>,
}

impl Greeter {
    pub(super) fn new(config: Rc<Config>, roll: Roll) -> Self {
        Self {
            config,
            roll,
            links: BTreeMap::new(),
            called: false,
            reported: BTreeMap::new(),
        }
    }

    /// The roll's verdict, with a stranger's as the error that stops it.
    pub(super) fn verdict(&self) -> Result<Verdict, Error> {
        let directory = || self.config.data_directory.clone();
        match (self.roll.verdict(), self.roll.own().cluster) {
            (Verdict::Stranger(met), Some(own)) => Err(Error::Stranger(Stranger {
                directory: directory(),
                own,
                met,
                witness: "the other servers belong".into(),
                settings: "dataDir and the server.N lines",
            })),
            (Verdict::Stranger(met), None) => Err(Error::OtherHistory {
                directory: directory(),
                met,
            }),
            (verdict, _) => Ok(verdict),
        }
    }

    pub(super) fn dial(
        &mut self,
        server: ServerId,
        port: Port,
        hub: &mut Connections,
    ) -> ConnectionId {
        let member = self.config.member(server);
        let member = member.expect("only members are dialled");
        let link = hub.connect(match port {
            Port::Election => &member.election,
            Port::Quorum => &member.quorum,
        });
        self.add(link, Some((server, port)));
        self.say_hello(link, server, hub);
        link
    }

    pub(super) fn accept(&mut self, link: ConnectionId) {
        self.add(link, None);
    }

    pub(super) fn is_calling(&self, server: ServerId) -> bool {
        let mut dialled = self.links.values().filter_map(|it| it.dialled);
        dialled.any(|(called, _)| called == server)
    }

    /// Drops the record of a connection. An address that gives no answer has no say.
    pub(super) fn forget(&mut self, link: ConnectionId) {
        if let Some(link) = self.links.remove(&link)
            && let Some((server, Port::Election)) = link.dialled
            && !link.greeted
        {
            self.roll.forget(server);
        }
    }

    /// Closes a connection, but lets the peer have its answer.
    pub(super) fn dismiss(&mut self, link: ConnectionId, hub: &mut Connections) {
        if self
            .links
            .remove(&link)
            .is_some_and(|it| it.dialled.is_none())
        {
            hub.close_after_flush(link);
        } else {
            hub.close(link);
        }
    }

    /// Keeps the roll fresh: a peer's card changes when it is named.
    pub(super) fn greet_again(&mut self, hub: &mut Connections, now: Instant) {
        self.roll.expire(now);
        for (id, link) in self.links.iter().filter(|(_, it)| it.greeted) {
            if let Some((server, Port::Election)) = link.dialled {
                self.say_hello(*id, server, hub);
            }
        }
    }

    /// Takes the greetings that have arrived, up to the next message for Zab. Only a trunk, which
    /// joins a follower to its leader, may carry long ones.
    pub(super) fn receive(
        &mut self,
        link: ConnectionId,
        is_leader_link: bool,
        hub: &mut Connections,
        now: Instant,
    ) -> Result<Option<Message>, HungUp> {
        while let Some(&Link { dialled, greeted }) = self.links.get(&link) {
            let is_leader_link = is_leader_link && greeted;
            let limit = if is_leader_link {
                LONG_FRAME
            } else {
                SHORT_FRAME
            };
            let accepted = match (hub.receive_frame(link, limit), dialled) {
                (Ok(None), _) => break,
                (Err(error), _) => {
                    if let Some(peer) = hub.peer(link) {
                        tracing::warn!("closed the connection with {peer}: {error}");
                    }
                    false
                }
                _ if !is_leader_link && hub.backlog(link) >= VISITOR_BACKLOG => false,
                (Ok(Some(Message::Hello(card))), None) => self.welcome(link, &card, hub),
                (Ok(Some(Message::Welcome { card, kinship })), Some((server, _))) => {
                    self.take_answer(server, card, kinship, now)
                }
                (Ok(message), _) if greeted => return Ok(message),
                (Ok(_), _) => false,
            };
            if !accepted {
                self.dismiss(link, hub);
                return Err(HungUp);
            }
            self.links.entry(link).and_modify(|it| it.greeted = true);
        }
        Ok(None)
    }

    fn add(&mut self, link: ConnectionId, dialled: Option<(ServerId, Port)>) {
        let greeted = false;
        self.links.insert(link, Link { dialled, greeted });
    }

    fn say_hello(&self, link: ConnectionId, server: ServerId, hub: &mut Connections) {
        let hello = Message::Hello(self.roll.card_for(server));
        hub.send_frame(link, hello.name(), &hello);
    }

    fn welcome(&mut self, link: ConnectionId, caller: &Card, hub: &mut Connections) -> bool {
        self.called = true;
        let (card, kinship) = (self.roll.card_for(caller.from), self.roll.judge(caller));
        let welcome = Message::Welcome { card, kinship };
        hub.send_frame(link, welcome.name(), &welcome);
        self.accepts(caller, kinship)
    }

    fn take_answer(&mut self, listed: ServerId, card: Card, theirs: Kinship, now: Instant) -> bool {
        let (claimed, kinship) = (card.from, self.roll.judge(&card).max(theirs));
        if claimed == listed {
            self.roll.record(card, kinship, now);
        } else {
            tracing::warn!(
                "server.{listed} says that its id is {claimed}: correct its myid file, \
                 which is a duplicate if that machine is a clone"
            );
        }
        self.accepts(&card, kinship)
    }

    fn accepts(&mut self, card: &Card, kinship: Kinship) -> bool {
        if kinship == Kinship::Foreign
            && self.reported.insert(card.from, card.cluster) != Some(card.cluster)
        {
            let name = |card: &Card| match card.cluster {
                Some(cluster) => format!("cluster {cluster}"),
                None => "a cluster without an identity".into(),
            };
            tracing::warn!(
                "ignoring a server {} of another ensemble: it belongs to {}, and this one to {}",
                card.from,
                name(card),
                name(self.roll.own())
            );
        }
        self.roll.accepts(card, kinship)
    }
}
