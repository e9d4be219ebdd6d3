//! What outlasts a role, and what every role works on.

use std::collections::{BTreeSet, VecDeque};

use caplab_env::{Instant, Instruments};

use super::{
    election::{Election, Resignation},
    replica::Replica,
};
use crate::{application::Event, config::Config, registry::Card, report::Report};

/// How many refused replicas a process warns of.
const WARNING_LIMIT: usize = 1024;

pub(crate) struct Common {
    pub(super) config: Config,
    pub(super) card: Card,
    pub(super) instruments: Instruments,
    /// The time of this step.
    pub(super) now: Instant,
    pub(super) replica: Replica,
    pub(super) election: Election,
    /// What the owner has yet to be told.
    pub(super) events: VecDeque<Event>,
    /// The refusals that were logged. A supervisor starts a refused server again and again.
    pub(super) warned: BTreeSet<(u64, String)>,
}

impl Common {
    /// Ends the candidacy or the reign.
    pub(super) fn resign(&mut self, why: Resignation) {
        if let Resignation::InFavourOf(heir) = why {
            self.instruments.state(|| Report::Yielded { heir });
        }
        self.election.resign(why, self.now);
    }

    /// Whether a refusal is worth a warning.
    pub(super) fn is_new_refusal(&mut self, identity: u64, cause: &str) -> bool {
        self.warned.len() < WARNING_LIMIT && self.warned.insert((identity, cause.to_owned()))
    }
}
