//! The connections that a master has accepted, and what each has said.

use std::time::Duration;

use caplab_env::{ConnectionId, Connections, Instant};

use super::door::{Answer, Door};
use crate::{
    Report,
    ballot::{Ballot, Cast},
    feed::Feed,
    message::{Breach, Card, Hello, TO_MASTER_LIMIT, ToMaster, ToSlave},
    registry::Claim,
    store::Node,
};

/// A slave whose disk takes nothing for this many heartbeats stops holding back clean-up.
pub(super) const STALLED_HEARTBEATS: u32 = 60;

pub(super) enum Stage {
    /// No ballot has come.
    Promising,
    Voted(Ballot),
    Fed(Feed),
}

pub(super) struct Peer {
    pub(super) link: ConnectionId,
    /// Set once the door has let it in.
    pub(super) card: Option<Card>,
    pub(super) stage: Stage,
    pub(super) heard: Instant,
    /// The last round that it has answered.
    pub(super) round: u64,
    pub(super) told_round: u64,
    pub(super) told_commit: u64,
}

impl Peer {
    pub(super) fn feed(&self) -> Option<&Feed> {
        match &self.stage {
            Stage::Fed(feed) => Some(feed),
            _ => None,
        }
    }

    pub(super) fn cast(&self) -> Option<Cast<'_>> {
        let (Some(card), Stage::Voted(ballot)) = (&self.card, &self.stage) else {
            return None;
        };
        Some(Cast {
            identity: card.identity,
            weight: card.weight,
            ballot,
        })
    }
}

pub(super) struct Peers {
    all: Vec<Peer>,
    door: Door,
}

impl Peers {
    pub(super) fn new(now: Instant) -> Self {
        Self {
            all: Vec::new(),
            door: Door::new(now),
        }
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Peer> {
        self.all.iter()
    }

    pub(super) fn iter_mut(&mut self) -> impl Iterator<Item = &mut Peer> {
        self.all.iter_mut()
    }

    pub(super) fn accept(&mut self, link: ConnectionId, now: Instant) {
        self.all.push(Peer {
            link,
            card: None,
            stage: Stage::Promising,
            heard: now,
            round: 0,
            told_round: 0,
            told_commit: 0,
        });
    }

    pub(super) fn forget(&mut self, link: ConnectionId) {
        self.all.retain(|peer| peer.link != link);
    }

    fn close_if(&mut self, hub: &mut Connections, doomed: impl FnMut(&mut Peer) -> bool) {
        self.all
            .extract_if(.., doomed)
            .for_each(|peer| hub.close(peer.link));
    }

    pub(super) fn report(&self, at: Instant) -> Report {
        let let_in = |peer: &Peer| Some((peer.link, peer.card.as_ref()?.identity));
        let links = self.iter().filter_map(let_in).collect();
        Report::Heartbeat { links, at }
    }

    /// Call this at each heartbeat.
    pub(super) fn drop_silent(&mut self, now: Instant, timeout: Duration, hub: &mut Connections) {
        for peer in &self.all {
            if let Some(card) = &peer.card {
                self.door.saw(card.identity, peer.heard);
            }
        }
        self.close_if(hub, |peer| match &mut peer.stage {
            _ if now - peer.heard >= timeout => true,
            Stage::Fed(feed) if feed.is_waiting() => {
                feed.stalled += 1;
                feed.stalled > STALLED_HEARTBEATS
            }
            _ => false,
        });
    }

    /// The highest value that `count` peers have reached.
    pub(super) fn reached_by(&self, count: usize, value: impl Fn(&Peer) -> u64) -> u64 {
        if count == 0 {
            return u64::MAX;
        }
        let values = self.all.iter().map(&value);
        let reached = |goal: &u64| values.clone().filter(|it| it >= goal).count() >= count;
        values.clone().filter(reached).max().unwrap_or(0)
    }

    pub(super) fn receive(
        &mut self,
        link: ConnectionId,
        claim: &Claim,
        serves: bool,
        node: &mut Node,
    ) {
        if let Err(breach) = self.read(link, claim, serves, node) {
            node.env.instruments().state(|| breach.report());
            if let Some(address) = node.hub.peer(link) {
                tracing::warn!("dropped the replication link from {address}: {breach}");
            }
            self.close_if(&mut node.hub, |peer| peer.link == link);
        }
    }

    fn read(
        &mut self,
        link: ConnectionId,
        claim: &Claim,
        serves: bool,
        node: &mut Node,
    ) -> Result<(), Breach> {
        while let Some(message) = node.hub.receive_frame(link, TO_MASTER_LIMIT)? {
            let Some(peer) = self.all.iter_mut().find(|peer| peer.link == link) else {
                break;
            };
            let at = node.env.now();
            node.env.instruments().state(|| Report::Heard { link, at });
            peer.heard = at;
            match (message, &mut peer.stage, peer.card.is_some()) {
                (ToMaster::Hello(hello), _, false) => match self.answer(link, &hello, serves, node)
                {
                    Answer::Welcome => self.greet(link, *hello, claim, node),
                    _ => self.close_if(&mut node.hub, |peer| peer.link == link),
                },
                (ToMaster::Knock(hello), _, false) => {
                    if let Answer::Refusal(cause) = self.answer(link, &hello, serves, node) {
                        ToSlave::Refusal(cause).send(&mut node.hub, link, "refusal");
                    }
                    node.hub.close_after_flush(link);
                    self.forget(link);
                }
                (ToMaster::Ballot(ballot), Stage::Promising, true) => {
                    peer.stage = Stage::Voted(ballot);
                }
                (ToMaster::Ack(ack), stage, true) if ack.round <= peer.told_round => {
                    peer.round = ack.round;
                    if let Stage::Fed(feed) = stage {
                        feed.acknowledged(ack)?;
                    }
                }
                _ => return Err(Breach::Rule("it spoke out of turn")),
            }
        }
        Ok(())
    }

    fn answer(
        &mut self,
        link: ConnectionId,
        hello: &Hello,
        serves: bool,
        node: &mut Node,
    ) -> Answer {
        // One that has lost its place must not count beside its successor.
        if let Some(cluster) = node.election.cluster() {
            let is_out = |peer: &mut Peer| {
                peer.card
                    .as_ref()
                    .is_some_and(|it| !cluster.has(it.identity))
            };
            self.close_if(&mut node.hub, is_out);
        }
        let cards = self.iter().filter_map(|peer| peer.card.as_ref());
        let present: Vec<_> = cards.map(|card| card.identity).collect();
        let answer = self.door.answer(hello, &present, serves, node);
        if let (Answer::Refusal(cause), Some(address)) = (&answer, node.hub.peer(link))
            && node.warned.is_news(hello.card.identity, cause)
        {
            let (name, host) = (&hello.card.name, address.host());
            tracing::warn!("turned away the replica {name:?} from {host}: {cause}");
        }
        answer
    }

    fn greet(&mut self, link: ConnectionId, hello: Hello, claim: &Claim, node: &mut Node) {
        if (hello.epoch, hello.claim) != (claim.epoch, claim.token) {
            if hello.epoch > claim.epoch {
                node.resign(None, hello.epoch);
            }
            return self.close_if(&mut node.hub, |peer| peer.link == link);
        }
        // Its earlier connection may linger, and must not count as a second replica.
        let identity = hello.card.identity;
        let same = |peer: &mut Peer| peer.card.as_ref().is_some_and(|it| it.identity == identity);
        self.close_if(&mut node.hub, same);
        self.door.saw(identity, node.env.now());
        if let Some(peer) = self.iter_mut().find(|peer| peer.link == link) {
            peer.card = Some(hello.card);
        }
    }
}
