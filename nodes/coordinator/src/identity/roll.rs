//! The answers of the listed servers, and what follows from them.
//!
//! Only answers count: anyone can call and claim an id, but only one server is at each address.

use std::{collections::BTreeMap, rc::Rc};

use caplab_env::Instant;
use caplab_journal::identity::ClusterId;
use xxhash_rust::xxh3::xxh3_64;

use super::{Ancestry, Card, Kinship};
use crate::{
    Config, ServerId,
    zab::{Epochs, majority, meets_every_majority},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    /// Too few have answered, or they are split.
    Undecided,
    Member,
    /// Nothing shows its history to be the ensemble's or another's, so it must not build on it.
    Unproven,
    /// The ensemble is this other cluster.
    Stranger(ClusterId),
}

struct Answer {
    card: Card,
    kinship: Kinship,
    heard: Instant,
}

pub(crate) struct Roll {
    config: Rc<Config>,
    own: Card,
    /// Empty once the server holds a naming.
    ancestry: Ancestry,
    /// Whether the server is part of a working quorum.
    pub(crate) serving: bool,
    answers: BTreeMap<ServerId, Answer>,
}

impl Roll {
    pub(crate) fn new(
        config: Rc<Config>,
        mark: Option<ClusterId>,
        epochs: Epochs,
        ancestry: Ancestry,
    ) -> Self {
        Self {
            own: Card::new(config.id, mark, epochs, ancestry.lineage),
            config,
            ancestry,
            serving: false,
            answers: BTreeMap::new(),
        }
    }

    pub(crate) fn own(&self) -> &Card {
        &self.own
    }

    /// The cluster that the directory is marked for.
    pub(crate) fn mark(&self) -> Option<ClusterId> {
        self.own.cluster.filter(|_| self.own.settled)
    }

    /// Follows a change to the directory.
    pub(crate) fn update(&mut self, mark: Option<ClusterId>, epochs: Epochs) {
        if epochs.naming.is_some() {
            self.ancestry = Ancestry::default();
        }
        self.own = Card::new(self.config.id, mark, epochs, self.ancestry.lineage);
    }

    pub(crate) fn card_for(&self, peer: ServerId) -> Card {
        let others = self.others(peer).filter(|_| self.serving);
        Card { others, ..self.own }
    }

    /// What this server can tell. The other may know more.
    pub(crate) fn judge(&self, other: &Card) -> Kinship {
        let own = &self.own;
        if own.cluster.is_some() && own.cluster == other.cluster {
            Kinship::Shared
        } else if (own.settled && other.settled) || own.excludes(other) || other.excludes(own) {
            Kinship::Foreign
        } else {
            let by_summary = own.lineage.compare(&other.lineage);
            by_summary.max(self.ancestry.compare(&other.lineage))
        }
    }

    /// Whether the two may run Zab together. On one settled server's word alone, an empty one
    /// would join a stranger.
    pub(crate) fn accepts(&self, other: &Card, kinship: Kinship) -> bool {
        match kinship {
            Kinship::Shared => true,
            Kinship::Foreign => false,
            Kinship::Unknown => !other.settled || self.prevailing() == other.cluster,
        }
    }

    pub(crate) fn record(&mut self, card: Card, kinship: Kinship, heard: Instant) {
        let answer = Answer {
            card,
            kinship,
            heard,
        };
        self.answers.insert(card.from, answer);
    }

    pub(crate) fn has_answer(&self, peer: ServerId) -> bool {
        self.answers.contains_key(&peer)
    }

    pub(crate) fn forget(&mut self, peer: ServerId) {
        self.answers.remove(&peer);
    }

    pub(crate) fn expire(&mut self, now: Instant) {
        let lifetime = self.config.election_timeout();
        self.answers.retain(|_, it| now - it.heard <= lifetime);
    }

    pub(crate) fn verdict(&self) -> Verdict {
        let own = &self.own;
        let is_unnamed_history = |card: &Card| !card.settled && !card.is_empty();
        let is_kin = |it: &Answer| match it.kinship {
            Kinship::Unknown => is_unnamed_history(own) && is_unnamed_history(&it.card),
            kinship => kinship == Kinship::Shared,
        };
        if own.is_empty() || self.suffice(true, is_kin) {
            return Verdict::Member;
        }
        let Some(cluster) = self.prevailing() else {
            return Verdict::Undecided;
        };
        let holders = self.answers.values();
        let holders = holders.filter(|it| it.card.cluster == Some(cluster));
        match holders.map(|it| it.kinship).max() {
            Some(Kinship::Shared) => Verdict::Member,
            Some(Kinship::Foreign) => Verdict::Stranger(cluster),
            _ => Verdict::Unproven,
        }
    }

    /// The identity of the ensemble at the listed addresses, where the peers' answers show it. One
    /// answer is enough if it comes from a working quorum of those very addresses.
    fn prevailing(&self) -> Option<ClusterId> {
        let mut cards = self.answers.values().map(|it| &it.card);
        let prevails = |card: &&Card| {
            let vouches = card.others.is_some() && card.others == self.others(card.from);
            card.settled && (vouches || self.suffice(false, |it| it.card.cluster == card.cluster))
        };
        cards.find(prevails)?.cluster
    }

    /// Whether the peers that `agree`, and perhaps this server, can speak for the ensemble. Like a
    /// quorum, half of it can if all the rest is empty.
    fn suffice(&self, with_own: bool, agrees: impl Fn(&Answer) -> bool) -> bool {
        let peers = self.answers.values().map(|it| (agrees(it), &it.card));
        let (mut agreeing, mut empty) = (0, 0);
        for (agrees, card) in peers.chain([(with_own, &self.own)]) {
            agreeing += usize::from(agrees);
            empty += usize::from(!agrees && card.is_empty());
        }
        let ensemble = self.config.ensemble_size();
        agreeing >= majority(ensemble)
            || (agreeing + empty == ensemble && meets_every_majority(agreeing, ensemble))
    }

    /// A server's own line is left out, since it may name a wildcard.
    fn others(&self, peer: ServerId) -> Option<u64> {
        let members = self.config.members.iter();
        let others = members.filter(|it| it.id != peer && it.id != self.config.id);
        let hashes = others.map(|it| xxh3_64(format!("{}={}", it.id, it.election).as_bytes()));
        hashes.reduce(u64::wrapping_add)
    }
}
