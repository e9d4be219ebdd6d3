//! Where each server stands in the protocol, going by what it has sent, received and saved.

use caplab_coordinator::{
    report::{
        self, Credentials, Epoch, Epochs, Event, Memory, Message, Port, Promise, Report, Status,
    },
    wire::Zxid,
};
use caplab_env::{ConnectionId, Instant};

use super::{Settings, lineage::Lineage};

#[derive(Clone, Default)]
pub(super) struct Server {
    /// This and `last` are as it has queued them for its disk.
    pub(super) epochs: Epochs,
    pub(super) last: Zxid,
    pub(super) applied: Zxid,
    pub(super) following: Option<Following>,
    pub(super) reign: Option<Reign>,
    /// The latest answer on each open link on which it has asked.
    pub(super) statuses: Vec<(ConnectionId, Status, Instant)>,
    /// The links of its last role that it has not closed.
    pub(super) abandoned: Vec<ConnectionId>,
    pub(super) last_beat: Instant,
    pub(super) served_at_last_beat: bool,
}

/// A follower's side of its link.
#[derive(Clone)]
pub(super) struct Following {
    pub(super) leader: u8,
    pub(super) link: ConnectionId,
    pub(super) pulse: Pulse,
    /// The epoch that it was asked to promise, and whether the ensemble was said to be new.
    pub(super) invitation: Option<(Epoch, bool)>,
    /// How far the leader's messages have brought it.
    pub(super) received: Zxid,
    /// The same when the leader said that its history was sent.
    pub(super) history: Option<Zxid>,
    /// The last entry that it has acknowledged, or that the catch-up began from.
    pub(super) acknowledged: Zxid,
    pub(super) is_serving: bool,
    pub(super) is_restored: bool,
    pub(super) is_closed: bool,
}

/// The times of one end of a link between a leader and a follower.
#[derive(Clone, Copy)]
pub(super) struct Pulse {
    pub(super) opened: Instant,
    pub(super) heard: Instant,
    pub(super) heartbeat_sent: Instant,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Phase {
    Standing,
    /// It has promised itself an epoch.
    Pledged,
    /// It has taken that epoch as its current one.
    Syncing,
    Established,
}

/// A candidacy, and the leadership that may follow.
#[derive(Clone)]
pub(super) struct Reign {
    pub(super) phase: Phase,
    /// When it stood, and later when it pledged.
    pub(super) since: Instant,
    /// Whether every server had joined without a history when it pledged, until it syncs them.
    pub(super) is_founding: bool,
    pub(super) peers: Vec<Peer>,
    pub(super) lacked_quorum_at_last_beat: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Stage {
    Joined,
    Invited,
    Promised,
    CatchingUp,
    Synced,
}

/// A leader's side of an open link.
#[derive(Clone)]
pub(super) struct Peer {
    pub(super) link: ConnectionId,
    pub(super) credentials: Credentials,
    pub(super) promise: Promise,
    pub(super) votes: bool,
    pub(super) stage: Stage,
    pub(super) pulse: Pulse,
    /// The end of the leader's log when the catch-up began.
    pub(super) history: Zxid,
    pub(super) sent: Zxid,
    pub(super) commit_sent: Zxid,
    pub(super) acknowledged: Zxid,
    /// Since when it has owed an acknowledgement, and given none.
    pub(super) owes_since: Instant,
    /// Without a vote: the first entry whose commit could give it back.
    pub(super) barrier: Option<Zxid>,
    /// Without a vote: the heartbeats at which nothing stood in the way of it.
    pub(super) idle_beats: u32,
}

/// What decides who may lead whom.
pub(super) fn freshness(server: Credentials) -> (Epoch, Zxid) {
    (server.current, server.last)
}

impl Pulse {
    fn new(opened: Instant) -> Self {
        Self {
            opened,
            heard: opened,
            heartbeat_sent: opened,
        }
    }
}

impl Server {
    pub(super) fn votes(&self) -> bool {
        self.epochs.memory == Memory::Intact
    }

    /// What it may claim. Without its data that is nothing.
    pub(super) fn freshness(&self) -> (Epoch, Zxid) {
        match self.votes() {
            true => (self.epochs.current, self.last),
            false => (0, 0),
        }
    }

    pub(super) fn leads(&self) -> bool {
        (self.reign.as_ref()).is_some_and(|it| it.phase == Phase::Established)
    }

    pub(super) fn serves(&self) -> bool {
        self.leads() || self.following.as_ref().is_some_and(|it| it.is_serving)
    }

    pub(super) fn peers(&self) -> &[Peer] {
        self.reign.as_ref().map_or(&[], |it| &it.peers)
    }

    pub(super) fn peer(&self, link: ConnectionId) -> Option<&Peer> {
        self.peers().iter().find(|it| it.link == link)
    }

    /// How many different servers its `chosen` peers are.
    pub(super) fn count(&self, chosen: impl Fn(&Peer) -> bool) -> usize {
        let peers = self.peers().iter().filter(|it| chosen(it));
        let ids = peers.fold(0u128, |ids, it| ids | 1 << (it.credentials.id % 128));
        ids.count_ones() as usize
    }

    /// Whether every other server has joined it, and none has a history.
    pub(super) fn could_found(&self, settings: &Settings) -> bool {
        let newcomers = self.count(|it| it.credentials.current == 0);
        self.epochs.current == 0 && newcomers + 1 == settings.hosts
    }

    /// Whether it and the peers that have reached `stage` can decide for the ensemble.
    pub(super) fn has_quorum(&self, stage: Stage, settings: &Settings) -> bool {
        if self.reign.as_ref().is_some_and(|it| it.is_founding) {
            return self.count(|it| it.stage >= stage) + 1 == settings.hosts;
        }
        self.votes() && settings.is_majority(self.count(|it| it.stage >= stage && it.votes) + 1)
    }

    pub(super) fn see(&mut self, report: &Report, settings: &Settings, lineage: &mut Lineage) {
        let at = report.at;
        match report.event {
            Event::Started => *self = Self::default(),
            Event::Opened {
                epochs,
                snapshot,
                last,
            } => (self.epochs, self.applied, self.last) = (epochs, snapshot, last),
            Event::Beat => self.beat(at, settings),
            Event::Stood => {
                self.reign = Some(Reign {
                    phase: Phase::Standing,
                    since: at,
                    is_founding: false,
                    peers: Vec::new(),
                    lacked_quorum_at_last_beat: false,
                });
            }
            Event::Established => {
                (self.reign.iter_mut()).for_each(|it| it.phase = Phase::Established)
            }
            Event::Parted(_) => {
                let to_leader = self.following.take().filter(|it| !it.is_closed);
                let to_followers = self.reign.take().into_iter().flat_map(|it| it.peers);
                self.abandoned = Vec::from_iter(to_followers.map(|it| it.link));
                self.abandoned.extend(to_leader.map(|it| it.link));
            }
            Event::Dialled(link, leader, Port::Quorum) => {
                self.following = Some(Following {
                    leader,
                    link,
                    pulse: Pulse::new(at),
                    invitation: None,
                    received: 0,
                    history: None,
                    acknowledged: 0,
                    is_serving: false,
                    is_restored: false,
                    is_closed: false,
                });
            }
            Event::Sent(link, ref message) => self.sent(link, message, at),
            Event::Received(link, ref message) => self.received(link, message, at),
            Event::Lost(link) | Event::HungUp(link) => self.closed(link),
            Event::Appended(zxid, ref body) => {
                self.last = zxid;
                if let Some(reign) = &mut self.reign {
                    lineage.extend(zxid, body);
                    for peer in reign.peers.iter_mut().filter(|it| it.is_ripe(at, settings)) {
                        peer.barrier.get_or_insert(zxid);
                    }
                }
            }
            Event::CutAfter(index) => self.last = lineage.entry_at(self.last, index),
            Event::SavedEpochs(epochs) => self.saved(epochs, at, settings, lineage),
            Event::InstalledSnapshot(ref snapshot) => {
                let zxid = report::snapshot_end(snapshot.clone()).map_or(0, |it| it.1);
                (self.applied, self.last) = (zxid, zxid);
                if let Some(following) = &mut self.following {
                    (following.received, following.acknowledged) = (zxid, zxid);
                }
            }
            Event::Applied(zxid, _) => self.applied = zxid,
            _ => {}
        }
    }

    fn beat(&mut self, at: Instant, settings: &Settings) {
        (self.last_beat, self.served_at_last_beat) = (at, self.serves());
        let has_quorum = self.has_quorum(Stage::Joined, settings);
        let is_idle = self.leads() && self.applied == self.last;
        if let Some(reign) = &mut self.reign {
            reign.lacked_quorum_at_last_beat = !has_quorum && reign.phase > Phase::Standing;
            for peer in reign.peers.iter_mut().filter(|it| it.is_ripe(at, settings)) {
                peer.idle_beats += u32::from(is_idle && peer.acknowledged == self.last);
            }
        }
    }

    fn saved(&mut self, epochs: Epochs, at: Instant, settings: &Settings, lineage: &mut Lineage) {
        let could_found = self.could_found(settings);
        let before = std::mem::replace(&mut self.epochs, epochs);
        let Some(reign) = &mut self.reign else {
            return;
        };
        if reign.phase == Phase::Standing {
            (reign.phase, reign.since, reign.is_founding) = (Phase::Pledged, at, could_found);
        }
        if epochs.current > before.current {
            reign.phase = reign.phase.max(Phase::Syncing);
            lineage.begin(epochs.current, self.last);
            if std::mem::take(&mut reign.is_founding) {
                let peers = reign.peers.iter_mut();
                peers.for_each(|it| it.votes = it.credentials.memory != Memory::Lost);
            }
        }
    }

    fn closed(&mut self, link: ConnectionId) {
        self.abandoned.retain(|it| *it != link);
        self.statuses.retain(|it| it.0 != link);
        if let Some(reign) = &mut self.reign {
            reign.peers.retain(|it| it.link != link);
        }
        if let Some(following) = self.following.as_mut().filter(|it| it.link == link) {
            following.is_closed = true;
        }
    }

    fn peer_mut(&mut self, link: ConnectionId) -> Option<&mut Peer> {
        (self.reign.as_mut()?.peers.iter_mut()).find(|it| it.link == link)
    }

    fn sent(&mut self, link: ConnectionId, message: &Message, at: Instant) {
        let (applied, last) = (self.applied, self.last);
        match (&mut self.following, message) {
            (Some(following), Message::Heartbeat(_)) => following.pulse.heartbeat_sent = at,
            (Some(following), Message::Ack(zxid)) => following.acknowledged = *zxid,
            _ => {}
        }
        let Some(peer) = self.peer_mut(link) else {
            return;
        };
        match *message {
            Message::NewEpoch { .. } => peer.stage = Stage::Invited,
            Message::Diff { after, .. } => peer.begin_catch_up(after, last),
            Message::Snapshot { .. } => peer.begin_catch_up(applied, last),
            Message::Propose { zxid, .. } => {
                if peer.acknowledged >= peer.sent {
                    peer.owes_since = at;
                }
                peer.sent = zxid;
            }
            Message::Commit(zxid) => peer.commit_sent = zxid,
            Message::Restored => peer.votes = true,
            Message::Heartbeat(_) => peer.pulse.heartbeat_sent = at,
            _ => {}
        }
    }

    fn received(&mut self, link: ConnectionId, message: &Message, at: Instant) {
        if let Some(following) = self.following.as_mut().filter(|it| it.link == link) {
            following.received(message, at);
        } else if let Some(peer) = self.peer_mut(link) {
            peer.received(message, at);
        } else if let Message::Status(status) = *message {
            self.statuses.retain(|it| it.0 != link);
            self.statuses.push((link, status, at));
        } else if let Message::Join {
            credentials,
            promise,
        } = *message
            && let Some(reign) = &mut self.reign
        {
            reign.peers.push(Peer::new(link, credentials, promise, at));
        }
    }
}

impl Following {
    fn received(&mut self, message: &Message, at: Instant) {
        self.pulse.heard = at;
        match *message {
            Message::NewEpoch {
                epoch, founding, ..
            } => self.invitation = Some((epoch, founding)),
            Message::Diff { after, .. } => (self.received, self.acknowledged) = (after, after),
            Message::Propose { zxid, .. } => self.received = zxid,
            Message::NewLeader => self.history = Some(self.received),
            Message::UpToDate => self.is_serving = true,
            Message::Restored => self.is_restored = true,
            _ => {}
        }
    }
}

impl Peer {
    fn new(link: ConnectionId, credentials: Credentials, promise: Promise, at: Instant) -> Self {
        Self {
            link,
            credentials,
            promise,
            votes: credentials.memory == Memory::Intact,
            stage: Stage::Joined,
            pulse: Pulse::new(at),
            history: 0,
            sent: 0,
            commit_sent: 0,
            acknowledged: 0,
            owes_since: at,
            barrier: None,
            idle_beats: 0,
        }
    }

    /// Whether it lacks its vote, and has waited out any candidate that holds a promise which it
    /// forgot. Among three, such a candidate needs no other, so there is nothing to wait for.
    fn is_ripe(&self, at: Instant, settings: &Settings) -> bool {
        let has_waited = || settings.hosts <= 3 || at - self.pulse.opened >= settings.init_timeout;
        !self.votes && self.stage == Stage::Synced && has_waited()
    }

    fn begin_catch_up(&mut self, after: Zxid, history: Zxid) {
        (self.stage, self.history) = (Stage::CatchingUp, history);
        (self.sent, self.acknowledged) = (after, after);
    }

    fn received(&mut self, message: &Message, at: Instant) {
        self.pulse.heard = at;
        let through = match *message {
            Message::Promised { .. } => return self.stage = Stage::Promised,
            Message::Ack(zxid) => zxid,
            Message::Synced => {
                self.stage = Stage::Synced;
                self.history
            }
            _ => return,
        };
        (self.acknowledged, self.owes_since) = (self.acknowledged.max(through), at);
    }
}
