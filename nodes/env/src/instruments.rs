//! What a node tells the testbed about itself, and how it learns of a planted bug.

use std::{any::Any, fmt, rc::Rc};

use serde::{Deserialize, Serialize};

use crate::backend::Observer;

/// What a process is to its peers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Role {
    /// Not running. Reported by the testbed, not by nodes.
    Down,
    /// Running, with no leader.
    Electing,
    /// Fetching what it lacks from a leader or peers.
    CatchingUp,
    /// Following a leader.
    Follower,
    /// Elected, but not serving yet.
    Preparing,
    /// Serving as leader. No two processes may ever report this for one epoch.
    Leader,
    /// Serving in a system without leaders.
    Peer,
}

impl fmt::Display for Role {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(match self {
            Self::Down => "down",
            Self::Electing => "electing",
            Self::CatchingUp => "catching up",
            Self::Follower => "follower",
            Self::Preparing => "preparing",
            Self::Leader => "leader",
            Self::Peer => "peer",
        })
    }
}

/// A rare path whose visits a sweep counts. Declare it as a `static`.
#[derive(Debug)]
pub struct Probe {
    /// Such as `store.tail-cut`.
    pub name: &'static str,
    /// What happened, as a clause with the process as its subject: "cut a diverged tail".
    pub description: &'static str,
}

impl Probe {
    /// A probe with these fields.
    pub const fn new(name: &'static str, description: &'static str) -> Self {
        Self { name, description }
    }
}

/// A mistake that `--plant` switches on in simulation. Declare it as a `static`.
#[derive(Debug)]
pub struct Bug {
    /// Such as `acknowledge-before-sync`.
    pub name: &'static str,
    /// The failure that it is modelled on, such as `ZOOKEEPER-4643`.
    pub source: &'static str,
    /// The chaos scenario that finds it.
    pub scenario: &'static str,
    /// The mistake, in one sentence.
    pub description: &'static str,
    /// The check that must catch it, if one is named.
    pub check: Option<&'static str>,
}

impl Bug {
    /// A bug with these fields.
    pub const fn new(
        name: &'static str,
        source: &'static str,
        scenario: &'static str,
        description: &'static str,
    ) -> Self {
        Self {
            name,
            source,
            scenario,
            description,
            check: None,
        }
    }

    /// Names the check that must catch it. To fail another alone is to be found by luck.
    #[must_use]
    pub const fn caught_by(self, check: &'static str) -> Self {
        let check = Some(check);
        Self { check, ..self }
    }
}

/// A process's line to the testbed. It does no I/O, so state machines may hold a clone. The
/// default reports to nobody and has no bug planted.
#[derive(Clone, Default)]
pub struct Instruments(Option<Rc<dyn Observer>>);

impl Instruments {
    /// Instruments that report to `observer`.
    pub fn new(observer: Rc<dyn Observer>) -> Self {
        Self(Some(observer))
    }

    /// Reports a change of role. Fault targets such as `broker:leader`, the `single-leader`
    /// check and failover times all come from this. Repeating the last one does nothing.
    pub fn role(&self, role: Role, epoch: u64) {
        if let Some(observer) = &self.0 {
            observer.role(role, epoch);
        }
    }

    /// Reports that the replica's state now reflects its log up to `index`, whether by applying
    /// an entry or by loading a snapshot. `digest` covers all of that state or history.
    ///
    /// `replicas-agree` demands one digest per `settled` index, over all replicas and restarts.
    /// An index that a failover may rightly undo is not settled; it is compared only at the end,
    /// when every replica must have caught up with the leader.
    #[inline]
    pub fn applied(&self, index: u64, digest: u64, settled: bool) {
        if let Some(observer) = &self.0 {
            observer.applied(index, digest, settled);
        }
    }

    /// Reports that a peer has been told that this process refuses leaders older than `epoch`.
    pub fn promised(&self, epoch: u64) {
        if let Some(observer) = &self.0 {
            observer.promised(epoch);
        }
    }

    /// Reports, at a start, the promise that the disk holds: `None` if the process knows that it
    /// has lost data. `single-leader` demands at least what was [`promised`](Self::promised).
    pub fn remembers(&self, promise: Option<u64>) {
        if let Some(observer) = &self.0 {
            observer.remembers(promise);
        }
    }

    /// Reports this process's state, for the test's own invariants to judge. Call it after each
    /// change that they care about. `state` is called only if some invariant looks at states, so
    /// never in a real server.
    #[inline]
    pub fn state<S: Any + fmt::Debug>(&self, state: impl FnOnce() -> S) {
        if let Some(observer) = self.0.as_ref().filter(|it| it.wants_state()) {
            observer.state(Rc::new(state()));
        }
    }

    /// Whether this run keeps the [summaries](crate::summary) of messages. A sweep and a real
    /// server do not. Ask before gathering anything that only a later summary needs.
    #[inline]
    pub fn keeps_summaries(&self) -> bool {
        self.0.as_ref().is_some_and(|it| it.keeps_summaries())
    }

    /// Reports that a rare path ran.
    pub fn probe(&self, probe: &'static Probe) {
        if let Some(observer) = &self.0 {
            observer.probe(probe);
        }
    }

    /// Whether `bug` is switched on. Never in a real server.
    #[inline]
    pub fn planted(&self, bug: &Bug) -> bool {
        self.0
            .as_ref()
            .is_some_and(|observer| observer.planted(bug))
    }
}

impl fmt::Debug for Instruments {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("Instruments")
    }
}
