//! Finding a leader, or deciding to stand.
//!
//! A server without a leader asks every other for its status, and is told of each change. It follows
//! an established leader, or a candidate at least as fresh as itself. It stands once it could lead
//! a quorum of the servers that are looking, after giving better ones time to stand first.
//!
//! Only answers count, so a peer is seen only if the link works both ways. Nothing here is needed
//! for safety: a candidate still has to win promises.

use caplab_env::{ConnectionId, Instant};

use super::{Credentials, Epoch, Message, Outside, Port, Stance, Status, Step};
use crate::ServerId;

pub(super) enum Choice {
    Stand,
    Follow(ServerId),
}

struct Peer {
    id: ServerId,
    link: Option<ConnectionId>,
    /// When it last answered, or was dialled.
    heard: Instant,
    status: Option<Status>,
    /// It has failed us already, so its answer is not worth waiting for.
    excused: bool,
}

impl Peer {
    fn ask(&mut self, step: &mut Step) {
        let link = *self.link.get_or_insert_with(|| {
            self.heard = step.now;
            step.outside.dial(self.id, Port::Election)
        });
        step.outside.send(
            link,
            &Message::Ask {
                from: step.replica.config.id,
            },
        );
    }

    fn hang_up(&mut self, outside: &mut dyn Outside) {
        if let Some(link) = self.link.take() {
            outside.close(link);
        }
        (self.status, self.excused) = (None, true);
    }
}

/// One server's view of the others, while it has no established leader.
pub(super) struct Canvass {
    peers: Vec<Peer>,
    next_round: Instant,
    /// No choice is made before this.
    rest_until: Instant,
    /// Since when it could have led a quorum.
    able_since: Option<Instant>,
    /// When the choice may change without any news.
    reconsider_at: Instant,
}

impl Canvass {
    pub(super) fn new(lost_leader: Option<ServerId>, rest_until: Instant, step: &mut Step) -> Self {
        let peer = |id| Peer {
            id,
            link: None,
            heard: step.now,
            status: None,
            excused: lost_leader == Some(id),
        };
        let mut canvass = Self {
            peers: step.replica.config.peers().map(peer).collect(),
            next_round: step.now,
            rest_until,
            able_since: None,
            reconsider_at: Instant::NEVER,
        };
        canvass.handle_time(step);
        canvass
    }

    pub(super) fn end(mut self, outside: &mut dyn Outside) {
        self.peers.iter_mut().for_each(|peer| peer.hang_up(outside));
    }

    pub(super) fn deadline(&self) -> Instant {
        self.next_round.min(self.reconsider_at)
    }

    pub(super) fn owns(&self, link: ConnectionId) -> bool {
        self.peers.iter().any(|peer| peer.link == Some(link))
    }

    pub(super) fn handle_time(&mut self, step: &mut Step) {
        if step.now < self.next_round {
            return;
        }
        self.next_round = step.now + step.replica.config.tick_time / 4;
        for peer in &mut self.peers {
            if step.now - peer.heard > step.replica.config.election_timeout() {
                peer.hang_up(step.outside);
            }
            peer.ask(step);
        }
    }

    /// A peer that asks us is up, so there is no need to wait for the next round.
    pub(super) fn handle_asked(&mut self, from: ServerId, step: &mut Step) {
        let unlinked = |peer: &&mut Peer| peer.id == from && peer.link.is_none();
        if let Some(peer) = self.peers.iter_mut().find(unlinked) {
            peer.ask(step);
        }
    }

    /// Takes what arrived on one of our links: `None` if it was closed.
    pub(super) fn handle_answer(
        &mut self,
        link: ConnectionId,
        answer: Option<Message>,
        step: &mut Step,
    ) {
        let Some(peer) = self.peers.iter_mut().find(|peer| peer.link == Some(link)) else {
            return;
        };
        match answer {
            Some(Message::Status(status)) if status.credentials.id == peer.id => {
                (peer.status, peer.heard) = (Some(status), step.now);
            }
            _ => peer.hang_up(step.outside),
        }
    }

    pub(super) fn choose(&mut self, step: &Step) -> Option<Choice> {
        self.reconsider_at = Instant::NEVER;
        if step.now < self.rest_until {
            self.reconsider_at = self.rest_until;
            return None;
        }
        let (own, config) = (step.replica.credentials(), &step.replica.config);
        let candidate = self
            .with(Stance::Standing)
            .filter(|it| !own.is_fresher_than(*it))
            .max();
        if let Some(leader) = self
            .leader()
            .map(|(_, id)| id)
            .or(candidate.map(|it| it.id))
        {
            return Some(Choice::Follow(leader));
        }
        let supporters = self
            .with(Stance::Looking)
            .filter(|it| !it.is_fresher_than(own));
        let tally = step.replica.tally(supporters.chain([own]));
        if !tally.elects(own) {
            self.able_since = None;
            return None;
        }
        // A better server may be unable to reach a quorum, so it is not waited for without end.
        let betters = self.with(Stance::Looking).filter(|it| *it > own).count() as u32;
        let unheard = self
            .peers
            .iter()
            .any(|peer| peer.status.is_none() && !peer.excused);
        let patience = config.tick_time / 4 * betters + config.tick_time / 10 * u32::from(unheard);
        let stand_at = *self.able_since.get_or_insert(step.now) + patience;
        if step.now < stand_at {
            self.reconsider_at = stand_at;
            return None;
        }
        Some(Choice::Stand)
    }

    /// Whether a candidate should give way. Once it has an `epoch`, only a later one beats it.
    pub(super) fn has_rival(&self, own: Credentials, epoch: Option<Epoch>) -> bool {
        let outranked = epoch.is_none() && self.with(Stance::Standing).any(|it| it > own);
        outranked
            || self
                .leader()
                .is_some_and(|(established, _)| Some(established) > epoch)
    }

    fn with(&self, stance: Stance) -> impl Iterator<Item = Credentials> {
        let statuses = self.peers.iter().filter_map(|peer| peer.status);
        statuses
            .filter(move |it| it.stance == stance)
            .map(|it| it.credentials)
    }

    /// The established leader with the latest epoch.
    fn leader(&self) -> Option<(Epoch, ServerId)> {
        let leaders = self
            .peers
            .iter()
            .filter_map(|peer| match peer.status?.stance {
                Stance::Leading(epoch) => Some((epoch, peer.id)),
                _ => None,
            });
        leaders.max()
    }
}
