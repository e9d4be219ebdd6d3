//! What a history is judged against.

use std::fmt;
use std::str::FromStr;

use caplab_settings::find_name;

use crate::linearizable::linearizable_from;
use crate::txn::{self, Consistency, Verdict};
use crate::{Finding, History, Kind, Limits, UnknownName, Value, bounds, queue, set};

/// The kind of object that a history operates on, one for each key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Model {
    /// A register that starts as nil: `read`, `write`, and `cas` with `[expected, new]`.
    CasRegister,
    /// A string that starts empty: `get` (or `read`), `put` (or `write`), `append` and `cas`.
    Kv,
    /// A set that only grows: `add` (or `broadcast`) and `read`.
    Set,
    /// A queue that delivers at least once: `enqueue`, `dequeue` and `drain`.
    Queue,
    /// A lock that starts free: `acquire` and `release`.
    Mutex,
    /// A number that starts at 0: `add` and `read`.
    Counter,
    /// Lists that start empty: `txn`, with the micro-operations `r` and `append`.
    ListAppend,
    /// Registers that start as nil: `txn`, with the micro-operations `r` and `w`.
    RwRegister,
}

impl Model {
    /// Every model.
    pub const ALL: &[Self] = &[
        Self::CasRegister,
        Self::Kv,
        Self::Set,
        Self::Queue,
        Self::Mutex,
        Self::Counter,
        Self::ListAppend,
        Self::RwRegister,
    ];

    /// Its name on the command line.
    pub fn name(self) -> &'static str {
        match self {
            Self::CasRegister => "cas-register",
            Self::Kv => "kv",
            Self::Set => "set",
            Self::Queue => "queue",
            Self::Mutex => "mutex",
            Self::Counter => "counter",
            Self::ListAppend => "list-append",
            Self::RwRegister => "rw-register",
        }
    }

    /// The names of its operations.
    pub fn operations(self) -> &'static [&'static str] {
        match self {
            Self::CasRegister => &["read", "write", "cas"],
            Self::Kv => &["get", "put", "append", "read", "write", "cas"],
            Self::Set => &["add", "broadcast", "read"],
            Self::Queue => &["enqueue", "dequeue", "drain"],
            Self::Mutex => &["acquire", "release"],
            Self::Counter => &["add", "read"],
            Self::ListAppend | Self::RwRegister => &["txn"],
        }
    }

    pub(crate) fn has(self, f: &str) -> bool {
        self.operations().contains(&f)
    }

    /// Whether its objects hold one value, which need not be nil at first.
    pub fn has_initial_value(self) -> bool {
        matches!(self, Self::CasRegister | Self::Kv)
    }

    pub(crate) fn is_judged_by_linearizability(self) -> bool {
        matches!(self, Self::CasRegister | Self::Kv | Self::Mutex)
    }

    /// Whether its operations are transactions, which a [`Consistency`] judges.
    pub fn has_transactions(self) -> bool {
        matches!(self, Self::ListAppend | Self::RwRegister)
    }

    /// Judges a whole history: sets and queues by `no-loss` and `no-phantom`, counters by the bounds
    /// of each read, transactions as strict-serializable, and the rest by `linearizable`. The
    /// finding is unknown if the history has nothing to judge.
    pub fn check(self, history: &History, limits: Limits) -> Finding {
        self.check_from(history, &Value::Nil, limits)
    }

    /// The same, where each key starts as `initial` if the model [has such a
    /// value](Self::has_initial_value).
    pub fn check_from(self, history: &History, initial: &Value, limits: Limits) -> Finding {
        self.check_under(history, initial, &[], limits)
    }

    /// The same, where [transactions](Self::has_transactions) are judged by each of `consistency`.
    pub fn check_under(
        self,
        history: &History,
        initial: &Value,
        consistency: &[Consistency],
        limits: Limits,
    ) -> Finding {
        self.judge(history, initial, consistency, limits).finding
    }

    /// The same, and also tells whether the order of some transactions' writes was left open.
    pub fn judge(
        self,
        history: &History,
        initial: &Value,
        consistency: &[Consistency],
        limits: Limits,
    ) -> Verdict {
        if let Some(lack) = self.lack(history) {
            return Finding::Unknown(format!("there is nothing to judge, since {lack}")).into();
        }
        let finding = match self {
            Self::Set => set::no_loss(history).and_then(|| set::no_phantom(history)),
            Self::Queue => {
                queue::no_loss_by_drains(history).and_then(|| queue::no_phantom(history))
            }
            Self::CasRegister | Self::Kv => linearizable_from(history, self, initial, limits),
            Self::Mutex => linearizable_from(history, self, &Value::Nil, limits),
            Self::Counter => bounds::reads_within_bounds(history),
            Self::ListAppend | Self::RwRegister => return txn::check(history, self, consistency),
        };
        finding.into()
    }

    /// Why no finding would say anything about the history.
    fn lack(self, history: &History) -> Option<&'static str> {
        let outcomes = (history.operations().filter(|it| self.has(it.f()))).map(|it| it.outcome());
        let has = |outcome| outcomes.clone().any(|it| it == outcome);
        match self {
            _ if has(Kind::Ok) => None,
            _ if outcomes.clone().next().is_none() => Some("no client invoked an operation"),
            _ if !self.is_judged_by_linearizability() => Some("no operation succeeded"),
            // Failures alone are linearizable, and Knossos publishes such histories as valid.
            _ if has(Kind::Fail) => None,
            _ => Some("no operation has a known outcome"),
        }
    }
}

impl FromStr for Model {
    type Err = UnknownName;

    fn from_str(name: &str) -> Result<Self, UnknownName> {
        find_name("model", name, Self::ALL.iter().map(|it| (it.name(), *it)))
    }
}

impl fmt::Display for Model {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(self.name())
    }
}
