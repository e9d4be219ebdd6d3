//! Maelstrom's workloads: what is asked, what a reply means, and what must hold.
//!
//! Nothing here knows a process. A client's requests come out of a queue of jobs, and whatever
//! carries them says how each ended.

mod caller;
mod g_set;
mod job;
mod lin_kv;
mod message;
mod services;

use std::{rc::Rc, time::Duration};

use caplab_core::{Evidence, Invariant, Operation, ScenarioError, Table};
use caplab_env::Env;
use caplab_history::{Completion, Value};
use futures::future::LocalBoxFuture;

use self::caller::Caller;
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
    ("lin-kv", |top, _| Ok(Box::new(lin_kv::LinKv::read(top)?))),
    ("g-set", |top, _| Ok(Box::new(g_set::GSet::read(top)?))),
];

/// A workload with its settings.
pub(crate) trait Rules: Send + Sync + 'static {
    /// What the clients of one run share.
    fn load(&self) -> Rc<dyn Load>;

    fn invariants(&self) -> Vec<Invariant>;

    /// How long [`Load::finish`] may wait on purpose.
    fn settling_time(&self) -> Duration {
        Duration::ZERO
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
    fn request(&self, env: &Env, operation: Operation) -> Request;

    /// A request that changes nothing, and shows that the system serves.
    fn greeting(&self) -> Request;

    /// What `reply` says of `request`, or else what is wrong with it, in a clause.
    fn understand(&self, request: &Request, reply: Reply) -> Result<Answer, String>;

    /// Makes one client's final requests. No request of the load is under way by then.
    fn finish<'a>(&'a self, caller: &'a Caller) -> LocalBoxFuture<'a, ()>;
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

/// What a reply means.
pub(crate) enum Answer {
    /// It was done, with this result if it has one.
    Done(Option<Value>),
    /// The system rightly said no, as to a compare-and-set. That is service too.
    Declined(&'static str),
    /// It was not served.
    Unserved(message::Error),
}

impl Answer {
    fn completion(&self) -> Completion {
        match self {
            Self::Done(None) => Completion::ok(),
            Self::Done(Some(value)) => Completion::ok().value(value.clone()),
            Self::Declined(reason) => Completion::fail(*reason),
            Self::Unserved(error) if error.is_definite() => Completion::fail(error.to_string()),
            Self::Unserved(error) => Completion::info(error.to_string()),
        }
    }
}
