//! Maelstrom's workloads: what is asked, what a reply means, and what must hold.
//!
//! Nothing here knows a process. A client's requests come out of a queue of jobs, and whatever
//! carries them says how each ended.

mod body;
mod caller;
mod common;
mod counters;
mod echo;
mod finals;
mod job;
mod kafka;
mod keys;
mod lin_kv;
mod message;
mod services;
mod sets;
#[cfg(test)]
mod tests;
mod topology;
mod txn;
mod unique_ids;

use std::{rc::Rc, time::Duration};

use caplab_core::{Evidence, Invariant, Operation, ScenarioError, Seat, Table};
use caplab_faults::Kind;
use caplab_history::{Check, Completion, Value};
use futures::future::LocalBoxFuture;

use self::{
    caller::Caller,
    common::Common,
    counters::Counter,
    echo::Echo,
    kafka::Kafka,
    lin_kv::LinKv,
    sets::Set,
    txn::{Datum, Transactions},
    unique_ids::UniqueIds,
};
pub(crate) use self::{
    caller::clients,
    job::Jobs,
    message::{Reply, envelope, quoted},
    services::Services,
};

/// Who gets a workload's requests.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Audience {
    /// `[node]` programs, which are asked just as Maelstrom asks them.
    Nodes,
    /// `[client]` programs, before servers that may take a while to serve or to agree.
    Clients,
}

/// Reads a workload's settings from the top table of a scenario file.
type Reader = fn(&Table, Audience) -> Result<Box<dyn Rules>, ScenarioError>;

/// Every workload, by its `kind`.
pub(crate) const WORKLOADS: &[(&str, Reader)] = &[
    ("echo", |top, to| Common::read(top, to, Echo)),
    ("unique-ids", |top, to| Common::read(top, to, UniqueIds)),
    ("broadcast", |top, to| {
        Common::read(top, to, Set::broadcast(top, to)?)
    }),
    ("g-set", |top, to| {
        Common::read(top, to, Set::grow_only(top, to)?)
    }),
    ("g-counter", |top, to| {
        Common::read(top, to, Counter::grow_only(top, to)?)
    }),
    ("pn-counter", |top, to| {
        Common::read(top, to, Counter::up_and_down(top, to)?)
    }),
    ("lin-kv", |top, to| Common::read(top, to, LinKv::read(top)?)),
    ("kafka", |top, to| {
        Common::read(top, to, Kafka::read(top, to)?)
    }),
    ("txn-list-append", |top, to| {
        Common::read(top, to, Transactions::read(top, to, Datum::List)?)
    }),
    ("txn-rw-register", |top, to| {
        Common::read(top, to, Transactions::read(top, to, Datum::Register)?)
    }),
];

/// A workload with its settings.
pub(crate) trait Rules: Send + Sync + 'static {
    /// What the clients of one run share.
    fn load(&self) -> Rc<dyn Load>;

    fn invariants(&self) -> Vec<Invariant>;

    /// Whether `check` is promised under these kinds of fault.
    fn promises(&self, _check: Check, _faults: &[Kind]) -> bool {
        true
    }

    /// Whether a node needs no other to serve, and so must serve all requests while it runs.
    fn is_local(&self) -> bool {
        false
    }

    /// Who gets its requests.
    fn audience(&self) -> Audience {
        Audience::Clients
    }

    /// How long [`Load::finish`] may wait on purpose.
    fn settling_time(&self) -> Duration {
        Duration::ZERO
    }

    /// Whether clients write again after the faults. Nodes that must agree by themselves get no
    /// such write, since it could make them spread what they would otherwise have kept.
    fn is_probed(&self) -> bool {
        true
    }

    /// The body of the request that each of `nodes` gets after `init`, at every start.
    fn setup(&self, _nodes: &[String]) -> Option<serde_json::Value> {
        None
    }

    /// Further figures for the result, by field name.
    fn measures(&self, _evidence: &Evidence<'_>) -> Vec<(&'static str, serde_json::Value)> {
        Vec::new()
    }
}

/// A workload in one run.
pub(crate) trait Load {
    /// The request of `operation`, made when its turn has come. That of a probe is a write.
    fn request(&self, seat: &Seat, operation: Operation) -> Request;

    /// A request that changes nothing, and shows that the system serves.
    fn greeting(&self) -> Request;

    /// What `reply` says of `request`, or else what is wrong with it, in a clause.
    fn understand(&self, seat: &Seat, request: &Request, reply: Reply) -> Result<Answer, String>;

    /// Makes one client's final requests. No request of the load is under way by then.
    fn finish<'a>(&'a self, _caller: &'a Caller) -> LocalBoxFuture<'a, ()> {
        Box::pin(async {})
    }
}

/// A request, as it is sent and as the history has it.
#[derive(Clone)]
pub(crate) struct Request {
    f: &'static str,
    key: Value,
    argument: Value,
    /// Without its `msg_id`.
    body: serde_json::Value,
}

impl Request {
    /// One that the history has with no key.
    fn new(f: &'static str, argument: impl Into<Value>, body: serde_json::Value) -> Self {
        Self {
            f,
            key: Value::Nil,
            argument: argument.into(),
            body,
        }
    }
}

/// What a reply means.
pub(crate) enum Answer {
    /// It was done, with this result if it has one.
    Done(Option<Value>),
    /// It was done with this result, and its operation goes on with this request.
    Continued(Value, Request),
    /// The system rightly said no, as to a compare-and-set. That is service too.
    Declined(&'static str),
    /// It was not served.
    Unserved(message::Error),
}

impl Answer {
    fn completion(&self) -> Completion {
        match self {
            Self::Done(None) => Completion::ok(),
            Self::Done(Some(value)) | Self::Continued(value, _) => {
                Completion::ok().value(value.clone())
            }
            Self::Declined(reason) => Completion::fail(*reason),
            Self::Unserved(error) if error.is_definite() => Completion::fail(error.to_string()),
            Self::Unserved(error) => Completion::info(error.to_string()),
        }
    }
}
