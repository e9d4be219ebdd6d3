//! Sets that only grow.

use std::{collections::BTreeSet, io};

use caplab_history::{Check, Completion, Finding, Value, set};
use futures::future::LocalBoxFuture;

use super::{
    Test,
    client::{RETRY, Ready, SETTLING, Session, Step, erase},
};
use crate::{Evidence, Invariant, Outcome};

struct Set {
    add: Step<(u64, u64), ()>,
    read: Step<u64, Vec<u64>>,
}

impl<C: 'static> Test<C> {
    /// Clients `add(client, key, element)` and `read(client, key)`. It promises `no-phantom`, and
    /// `no-loss`: within 30 s of recovery, every client reads every acknowledged element. Reads
    /// before then may be stale.
    #[must_use]
    #[track_caller]
    pub fn set(
        self,
        add: impl AsyncFn(&C, u64, u64) -> io::Result<()> + Send + Sync + 'static,
        read: impl AsyncFn(&C, u64) -> io::Result<Vec<u64>> + Send + Sync + 'static,
    ) -> Self {
        self.with_ready(Set {
            add: erase(async move |client, (key, element)| add(client, key, element).await),
            read: erase(read),
        })
    }
}

impl Set {
    async fn read(&self, session: &Session, key: u64) -> Option<Vec<u64>> {
        let call = session.seat.recorder.invoke("read", key, ());
        let outcome = (self.read)(session, key).await;
        call.complete(match &outcome {
            Ok(elements) => Completion::ok().value(Value::from_iter(elements.iter().copied())),
            Err(error) => Completion::fail(error.to_string()),
        });
        outcome.ok()
    }
}

impl Ready for Set {
    fn kinds(&self) -> u64 {
        2
    }

    fn perform<'a>(
        &'a self,
        session: &'a Session,
        kind: u64,
        key: u64,
        number: u64,
    ) -> LocalBoxFuture<'a, Outcome> {
        match kind {
            0 => Box::pin(session.put("add", &self.add, key, number)),
            _ => Box::pin(async move {
                self.read(session, key)
                    .await
                    .map_or(Outcome::Failed, |_| Outcome::Ok)
            }),
        }
    }

    fn finish<'a>(&'a self, session: &'a Session, key: u64) -> LocalBoxFuture<'a, ()> {
        Box::pin(async move {
            let env = &session.seat.env;
            let (end, wanted) = (env.now() + SETTLING, session.acknowledged_of(key));
            loop {
                let is_last = env.now() >= end;
                let read = session
                    .in_time(self.read(session, key))
                    .await
                    .map(BTreeSet::from_iter);
                if read.is_some_and(|read| is_last || wanted.iter().all(|it| read.contains(it))) {
                    return;
                }
                env.sleep(4 * RETRY).await;
            }
        })
    }

    fn invariants(&self) -> Vec<Invariant> {
        Invariant::of_sets()
    }
}

impl Invariant {
    /// `no-loss` and `no-phantom`, for a history of `add` and `read` that ends with final reads.
    pub fn of_sets() -> Vec<Self> {
        vec![
            Self::of_history(Check::NoLoss, no_loss),
            Self::of_history(Check::NoPhantom, |it| set::no_phantom(it.history)),
        ]
    }
}

/// A client stops reading once it has seen everything, so one that never does has the last read.
fn no_loss(evidence: &Evidence<'_>) -> Finding {
    match set::no_loss(evidence.history) {
        Finding::Violated(_) if !evidence.finished => {
            Finding::Unknown("the final reads did not finish".to_owned())
        }
        finding => finding,
    }
}
