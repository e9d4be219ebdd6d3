//! A partition's leader: how far each follower has come, and what follows from that.
//!
//! The leader cannot change the in-sync set by itself. It proposes, and until it sees the outcome
//! it waits for the members of both the old set and the new: the controller may elect from either.

use std::{collections::BTreeMap, time::Duration};

use caplab_env::{Instant, Instruments};

use super::message::{Fetch, Verdict};
use crate::{
    cluster::{Amendment, BrokerId, Cluster, Epoch, Key, Partition, Position, Proposal},
    instruments::{GROWN, OFFSET_WITHOUT_EPOCH, REJOIN_AT_STALE_WATERMARK, RESIGNED, SHRUNK},
    log::Ledger,
    reports::Report,
};

struct Progress {
    /// That of the follower's latest start. The rest is about the time since.
    epoch: Epoch,
    stored: u64,
    /// The last moment at which the leader had nothing that the follower has not stored by now.
    caught_up_at: Instant,
    fetched_at: Instant,
    /// The leader's last batch at that fetch.
    end_at_fetch: u64,
}

pub(crate) struct Leader {
    id: BrokerId,
    key: Key,
    instruments: Instruments,
    /// The last batch from before this epoch.
    inherited: u64,
    followers: BTreeMap<BrokerId, Progress>,
    /// When it was elected, or last heard from any follower.
    heard_at: Instant,
    pub(crate) proposal: Option<Proposal>,
    /// The watermark that it wants the cluster's state to show.
    pub(crate) noted: u64,
}

/// What a follower whose log ends at `end` must do before it can be sent batches, if anything.
pub(crate) fn compare(
    ledger: &Ledger,
    end: Position,
    instruments: &Instruments,
) -> Option<Verdict> {
    let start_over = || Verdict::StartOver(ledger.checkpoint());
    let Some(mut own) = ledger.end_of(end.epoch).map(|it| it.position()) else {
        return Some(start_over());
    };
    if instruments.planted(&OFFSET_WITHOUT_EPOCH) {
        own.epoch = end.epoch;
    }
    if own.epoch != end.epoch || own.index < end.index {
        return Some(Verdict::Diverged(own));
    }
    (end.index < ledger.start().index).then(start_over)
}

/// Where a follower cuts its log on hearing that the leader's last batch of an epoch is `theirs`.
/// The logs may part earlier still, which the next fetch shows.
pub(crate) fn common_prefix(ledger: &Ledger, theirs: Position) -> u64 {
    let own = ledger.end_of(theirs.epoch);
    own.map_or(0, |own| own.index.min(theirs.index))
}

impl Leader {
    pub(crate) fn new(
        id: BrokerId,
        (key, epoch): (Key, Epoch),
        ledger: &Ledger,
        now: Instant,
        instruments: Instruments,
    ) -> Self {
        instruments.state(|| Report::Leads {
            key,
            epoch,
            end: ledger.end().position(),
            now,
        });
        instruments.state(|| ledger.report(key));
        Self {
            id,
            key,
            instruments,
            inherited: ledger.end().index,
            followers: BTreeMap::new(),
            heard_at: now,
            proposal: None,
            noted: 0,
        }
    }

    /// Whether the watermark is as high as any earlier leader's can have been.
    pub(crate) fn knows_watermark(&self, ledger: &Ledger) -> bool {
        ledger.committed().index >= self.inherited
    }

    /// Takes in a new state of the cluster, in which it still leads.
    pub(crate) fn see(&mut self, state: &Partition, cluster: &Cluster, now: Instant) {
        self.proposal.take_if(|it| it.version != state.version);
        for &id in state.replicas.iter().filter(|it| **it != self.id) {
            let epoch = cluster.brokers.get(&id).map_or(0, |it| it.epoch);
            let known = self.followers.get(&id);
            if known.is_none_or(|it| it.epoch != epoch) {
                let progress = Progress {
                    epoch,
                    stored: 0,
                    // Starting again and again must not keep a follower in sync.
                    caught_up_at: known.map_or(now, |it| it.caught_up_at),
                    fetched_at: now,
                    end_at_fetch: u64::MAX,
                };
                self.followers.insert(id, progress);
            }
        }
    }

    /// Whether `fetch` is from the run of a follower that the cluster's state shows.
    pub(crate) fn knows(&self, fetch: &Fetch) -> bool {
        let follower = self.followers.get(&fetch.follower);
        follower.is_some_and(|it| it.epoch == fetch.follower_epoch)
    }

    /// Notes a fetch from a log that is a prefix of the leader's.
    pub(crate) fn fetched(&mut self, fetch: &Fetch, ledger: &Ledger, now: Instant) {
        self.instruments.state(|| Report::Counts {
            key: self.key,
            epoch: fetch.leader_epoch,
            follower: fetch.follower,
            follower_epoch: fetch.follower_epoch,
            end: fetch.end,
            now,
        });
        let Some(follower) = self.followers.get_mut(&fetch.follower) else {
            return;
        };
        let (stored, end) = (fetch.end.index, ledger.end().index);
        assert!(
            stored <= end,
            "a follower that counts has no more than its leader"
        );
        if stored >= end {
            follower.caught_up_at = now;
        } else if stored >= follower.end_at_fetch {
            follower.caught_up_at = follower.caught_up_at.max(follower.fetched_at);
        }
        follower.stored = follower.stored.max(stored);
        (follower.fetched_at, follower.end_at_fetch, self.heard_at) = (now, end, now);
    }

    /// Proposes that a follower which has just fetched be in sync, if it is. Gives whether it did.
    pub(crate) fn admit(&mut self, id: BrokerId, state: &Partition, ledger: &Ledger) -> bool {
        let mut needed = ledger.committed().index;
        // A new leader's watermark lags the old leader's, which may have reached any inherited batch.
        if !self.instruments.planted(&REJOIN_AT_STALE_WATERMARK) {
            needed = needed.max(self.inherited);
        }
        let is_open = self.proposal.is_none() && !state.in_sync.contains(&id);
        let follower = self.followers.get_mut(&id);
        let Some(follower) = follower.filter(|it| is_open && it.stored >= needed) else {
            return false;
        };
        follower.caught_up_at = follower.fetched_at;
        let (amendment, now) = (Amendment::Admit(id, follower.epoch), follower.fetched_at);
        self.instruments.probe(&GROWN);
        self.propose(state, amendment, now)
    }

    /// Proposes to drop the followers that lag, or to resign. Gives whether it did.
    pub(crate) fn review(
        &mut self,
        state: &Partition,
        cluster: &Cluster,
        lag: Duration,
        now: Instant,
    ) -> bool {
        if self.proposal.is_some() {
            return false;
        }
        let lags =
            |id: &BrokerId| (self.followers.get(id)).is_some_and(|it| now - it.caught_up_at > lag);
        let lagging: Vec<_> = state.in_sync.iter().copied().filter(lags).collect();
        if !lagging.is_empty() {
            self.instruments.probe(&SHRUNK);
            return self.propose(state, Amendment::Expel(lagging), now);
        }
        // It cannot commit, and the fault may be in its own links. Kafka's leader would stay.
        let has_heir = state.eligible.iter().any(|it| cluster.is_live(*it));
        if has_heir && now - self.heard_at > lag {
            self.instruments.probe(&RESIGNED);
            return self.propose(state, Amendment::Resign, now);
        }
        false
    }

    fn propose(&mut self, state: &Partition, amendment: Amendment, now: Instant) -> bool {
        assert!(
            self.proposal.is_none(),
            "one change of the in-sync set is open at a time"
        );
        let version = state.version;
        self.instruments.state(|| Report::Proposes {
            key: self.key,
            version,
            amendment: amendment.clone(),
            now,
        });
        self.proposal = Some(Proposal { version, amendment });
        true
    }

    /// The last batch that is committed, given that the leader has `stored` its own log so far.
    pub(crate) fn watermark(&self, state: &Partition, stored: u64) -> u64 {
        if !state.can_commit() {
            return 0;
        }
        let joining = self.proposal.as_ref().and_then(|it| match &it.amendment {
            Amendment::Admit(id, _) => Some(id),
            _ => None,
        });
        let members = state.in_sync.iter().chain(joining);
        let followers = members.filter_map(|id| self.followers.get(id));
        followers.fold(stored, |least, it| least.min(it.stored))
    }
}
