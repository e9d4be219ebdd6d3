//! The connections that a master has accepted, and what each has said.

use std::time::Duration;

use caplab_env::{ConnectionId, Instant};

use super::{
    door::{Answer, Door},
    feed::Feed,
};
use crate::{
    protocol::{
        ballot::{Ballot, Cast},
        common::Common,
        election::Resignation,
        message::{Breach, Hello, ToMaster, ToSlave},
        outside::Outside,
    },
    registry::{Card, Claim},
    report::Report,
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

    fn close_if(&mut self, outside: &mut dyn Outside, doomed: impl FnMut(&mut Peer) -> bool) {
        self.all
            .extract_if(.., doomed)
            .for_each(|peer| outside.close(peer.link));
    }

    pub(super) fn report(&self, at: Instant) -> Report {
        let let_in = |peer: &Peer| Some((peer.link, peer.card.as_ref()?.identity));
        let links = self.iter().filter_map(let_in).collect();
        Report::Heartbeat { links, at }
    }

    /// Call this at each heartbeat.
    pub(super) fn drop_silent(
        &mut self,
        now: Instant,
        timeout: Duration,
        outside: &mut dyn Outside,
    ) {
        for peer in &self.all {
            if let Some(card) = &peer.card {
                self.door.saw(card.identity, peer.heard);
            }
        }
        self.close_if(outside, |peer| match &mut peer.stage {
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

    pub(super) fn has(&self, link: ConnectionId) -> bool {
        self.iter().any(|peer| peer.link == link)
    }

    /// Drops a link whose other end has broken the protocol.
    pub(super) fn expel(
        &mut self,
        link: ConnectionId,
        breach: &Breach,
        common: &Common,
        outside: &mut dyn Outside,
    ) {
        common.instruments.state(|| breach.report());
        if let Some(address) = outside.peer(link) {
            tracing::warn!("dropped the replication link from {address}: {breach}");
        }
        self.close_if(outside, |peer| peer.link == link);
    }

    pub(super) fn receive(
        &mut self,
        (link, message): (ConnectionId, ToMaster),
        claim: &Claim,
        serves: bool,
        common: &mut Common,
        outside: &mut dyn Outside,
    ) -> Result<(), Breach> {
        let Some(peer) = self.all.iter_mut().find(|peer| peer.link == link) else {
            return Ok(());
        };
        let at = common.now;
        common.instruments.state(|| Report::Heard { link, at });
        peer.heard = at;
        match (message, &mut peer.stage, peer.card.is_some()) {
            (ToMaster::Hello(hello), _, false) => {
                match self.answer(link, &hello, serves, common, outside) {
                    Answer::Welcome => self.greet(link, *hello, claim, common, outside),
                    _ => self.close_if(outside, |peer| peer.link == link),
                }
            }
            (ToMaster::Knock(hello), _, false) => {
                if let Answer::Refusal(cause) = self.answer(link, &hello, serves, common, outside) {
                    outside.send_to_slave(link, &ToSlave::Refusal(cause));
                }
                outside.close_after_flush(link);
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
        Ok(())
    }

    fn answer(
        &mut self,
        link: ConnectionId,
        hello: &Hello,
        serves: bool,
        common: &mut Common,
        outside: &mut dyn Outside,
    ) -> Answer {
        // One that has lost its place must not count beside its successor.
        if let Some(cluster) = common.election.cluster() {
            let is_out = |peer: &mut Peer| {
                peer.card
                    .as_ref()
                    .is_some_and(|it| !cluster.has(it.identity))
            };
            self.close_if(outside, is_out);
        }
        let cards = self.iter().filter_map(|peer| peer.card.as_ref());
        let present: Vec<_> = cards.map(|card| card.identity).collect();
        let answer = self.door.answer(hello, &present, serves, common);
        if let (Answer::Refusal(cause), Some(address)) = (&answer, outside.peer(link))
            && common.is_new_refusal(hello.card.identity, cause)
        {
            let (name, host) = (&hello.card.name, address.host());
            tracing::warn!("turned away the replica {name:?} from {host}: {cause}");
        }
        answer
    }

    fn greet(
        &mut self,
        link: ConnectionId,
        hello: Hello,
        claim: &Claim,
        common: &mut Common,
        outside: &mut dyn Outside,
    ) {
        if (hello.epoch, hello.claim) != (claim.epoch, claim.token) {
            if hello.epoch > claim.epoch {
                common.resign(Resignation::Outdated(hello.epoch));
            }
            return self.close_if(outside, |peer| peer.link == link);
        }
        // Its earlier connection may linger, and must not count as a second replica.
        let identity = hello.card.identity;
        let same = |peer: &mut Peer| peer.card.as_ref().is_some_and(|it| it.identity == identity);
        self.close_if(outside, same);
        self.door.saw(identity, common.now);
        if let Some(peer) = self.iter_mut().find(|peer| peer.link == link) {
            peer.card = Some(hello.card);
        }
    }
}
