//! The client that calls a [`Test`](super::Test)'s closures, and records what they do.

use std::{
    any::Any,
    cell::{Cell, RefCell},
    collections::BTreeSet,
    fmt, io,
    rc::Rc,
    sync::Arc,
    time::Duration,
};

use caplab_history::{Completion, Value};
use futures::future::{LocalBoxFuture, join_all};

use super::Parts;
use crate::{Client, Invariant, Operation, Outcome, Seat};

/// How long a healed system may keep an acknowledged value out of sight before it counts as lost.
pub(super) const SETTLING: Duration = Duration::from_secs(30);
/// The pause between two tries at the final state.
pub(super) const RETRY: Duration = Duration::from_millis(250);

const FIRST_PATIENCE: Duration = Duration::from_secs(5);
const LONGEST_PATIENCE: Duration = Duration::from_secs(40);

/// An error for a client closure to return when its operation certainly had no effect, as when a
/// server answered "not the leader". Checks then catch it if it shows up after all.
pub fn refused(reason: impl fmt::Display) -> io::Error {
    io::Error::other(Refused(reason.to_string()))
}

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Refused(String);

/// How an operation that changes something ends after `error`.
pub(super) fn after(error: &io::Error) -> Completion {
    match error.get_ref().is_some_and(|it| it.is::<Refused>()) {
        true => Completion::fail(error.to_string()),
        false => Completion::info(error.to_string()),
    }
}

/// Makes a client's own state.
pub(super) type Connect = Arc<dyn Fn(Seat) -> Rc<dyn Any> + Send + Sync>;

/// A user's closure, without the type of its client.
pub(super) type Step<A, T> =
    Arc<dyn for<'a> Fn(&'a Session, A) -> LocalBoxFuture<'a, io::Result<T>> + Send + Sync>;

pub(super) fn erase<C: 'static, A: 'static, T>(
    step: impl AsyncFn(&C, A) -> io::Result<T> + Send + Sync + 'static,
) -> Step<A, T> {
    let step = Arc::new(step);
    Arc::new(move |session, argument| {
        let step = step.clone();
        // A closure that was added before `Test::client` gets the seat.
        let client = (session.state.downcast_ref()).or((&session.seat as &dyn Any).downcast_ref());
        let client = client.expect("a closure takes the seat or the client's own state");
        Box::pin(async move { step(client, argument).await })
    })
}

/// An operation of the user's own.
#[derive(Clone)]
pub(super) struct Custom {
    pub(super) name: &'static str,
    pub(super) perform: Step<u64, Value>,
}

/// A workload that comes ready: its operations, its final reads and its checks.
pub(super) trait Ready: Any + Send + Sync {
    /// How many kinds of operation it has. The first is a write.
    fn kinds(&self) -> u64;

    /// Does and records one operation of a `kind`, which may write `number`.
    fn perform<'a>(
        &'a self,
        session: &'a Session,
        kind: u64,
        key: u64,
        number: u64,
    ) -> LocalBoxFuture<'a, Outcome>;

    /// Reads or drains `key` once all has healed.
    fn finish<'a>(&'a self, session: &'a Session, key: u64) -> LocalBoxFuture<'a, ()>;

    fn invariants(&self) -> Vec<Invariant>;
}

type Shared = Rc<RefCell<BTreeSet<(u64, u64)>>>;

/// One client.
pub(super) struct Session {
    pub(super) seat: Seat,
    state: Rc<dyn Any>,
    /// The keys and values of all clients' acknowledged writes.
    pub(super) acknowledged: Shared,
    /// Those that any client has taken from a queue.
    pub(super) received: Shared,
    patience: Cell<Duration>,
    parts: Rc<Parts>,
    clients: usize,
}

pub(super) fn all(parts: &Parts, seats: Vec<Seat>) -> Vec<Rc<dyn Client>> {
    let (parts, clients) = (Rc::new(parts.clone()), seats.len());
    let (acknowledged, received) = (Shared::default(), Shared::default());
    let session = |seat: Seat| {
        Rc::new(Session {
            state: (parts.connect)(seat.clone()),
            seat,
            acknowledged: acknowledged.clone(),
            received: received.clone(),
            patience: Cell::new(FIRST_PATIENCE),
            parts: parts.clone(),
            clients,
        }) as _
    };
    seats.into_iter().map(session).collect()
}

impl Session {
    /// The values that were acknowledged under `key`, in rising order.
    pub(super) fn acknowledged_of(&self, key: u64) -> Vec<u64> {
        let all = self.acknowledged.borrow();
        all.range((key, 0)..=(key, u64::MAX))
            .map(|it| it.1)
            .collect()
    }

    /// Does and records a step that puts `value` under `key`, and remembers it if that succeeds.
    pub(super) async fn put(
        &self,
        f: &str,
        step: &Step<(u64, u64), ()>,
        key: u64,
        value: u64,
    ) -> Outcome {
        let call = self.seat.recorder.invoke(f, key, value);
        call.complete(match step(self, (key, value)).await {
            Ok(()) => {
                self.acknowledged.borrow_mut().insert((key, value));
                Completion::ok()
            }
            Err(error) => after(&error),
        })
    }

    /// Gives a final read its own time, whatever the load's timeout is. Nothing tells a call that
    /// hangs from a slow one, so each that is given up doubles the time of the next.
    pub(super) async fn in_time<T>(&self, work: impl Future<Output = Option<T>>) -> Option<T> {
        let outcome = self.seat.env.timeout(self.patience.get(), work).await;
        outcome
            .inspect_err(|_| self.patience.update(|it| LONGEST_PATIENCE.min(2 * it)))
            .ok()?
    }

    async fn perform(&self, custom: &Custom, number: u64) -> Outcome {
        let call = self.seat.recorder.invoke(custom.name, (), number);
        call.complete(match (custom.perform)(self, number).await {
            Ok(value) => Completion::ok().value(value),
            Err(error) => after(&error),
        })
    }
}

impl Client for Session {
    fn operation(&self, operation: Operation) -> LocalBoxFuture<'_, Outcome> {
        let (
            Parts {
                ready,
                customs,
                keys,
                ..
            },
            env,
        ) = (&*self.parts, &self.seat.env);
        let ready_kinds = ready.as_ref().map_or(0, |it| it.kinds());
        let kind = match operation.is_probe {
            true => 0,
            false => env.random_below(ready_kinds + customs.len() as u64),
        };
        match ready.as_ref().filter(|_| kind < ready_kinds) {
            Some(ready) => ready.perform(self, kind, env.random_below(*keys), operation.number),
            None => {
                Box::pin(self.perform(&customs[(kind - ready_kinds) as usize], operation.number))
            }
        }
    }

    fn finish(&self) -> LocalBoxFuture<'_, ()> {
        Box::pin(async {
            let Some(ready) = &self.parts.ready else {
                return;
            };
            // Each key has a client, and each client has a key, so that every server is asked.
            let (keys, turns) = (self.parts.keys, self.parts.keys.max(self.clients as u64));
            let own = (self.seat.number as u64..turns).step_by(self.clients);
            join_all(own.map(|it| ready.finish(self, it % keys))).await;
        })
    }
}
