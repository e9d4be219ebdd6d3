//! Registers that clients read, write and perhaps compare-and-set.

use std::{any::Any, io};

use caplab_history::{Check, Completion, Limits, Model, Value, linearizable, register, swaps};
use futures::future::LocalBoxFuture;

use super::{
    Test,
    client::{RETRY, Ready, Session, Step, after, erase},
};
use crate::{Evidence, Invariant, Outcome};

/// The search's limit, beyond what is in proportion to the history.
const SEARCH_STEPS: u64 = 10_000_000;

/// Takes the key, the expected value and the new one.
type Swap = Step<(u64, Option<u64>, u64), bool>;

#[derive(Clone)]
struct Register {
    read: Step<u64, Option<u64>>,
    write: Step<(u64, u64), ()>,
    swap: Option<Swap>,
}

impl<C: 'static> Test<C> {
    /// Clients `read(client, key)` and `write(client, key, value)`. A key is `None` at first, and
    /// no value is written twice. It promises `linearizable`, `monotonic-reads` and
    /// `read-your-writes`.
    #[must_use]
    #[track_caller]
    pub fn register(
        self,
        read: impl AsyncFn(&C, u64) -> io::Result<Option<u64>> + Send + Sync + 'static,
        write: impl AsyncFn(&C, u64, u64) -> io::Result<()> + Send + Sync + 'static,
    ) -> Self {
        self.with_ready(Register {
            read: erase(read),
            write: erase(async move |client, (key, value)| write(client, key, value).await),
            swap: None,
        })
    }

    /// The clients of the [`register`](Self::register) also `swap(client, key, expected, value)`,
    /// which gives whether the key held what was expected, and so has changed. A `false` is wrong if no
    /// other write can explain it.
    #[must_use]
    #[track_caller]
    pub fn compare_and_set(
        mut self,
        swap: impl AsyncFn(&C, u64, Option<u64>, u64) -> io::Result<bool> + Send + Sync + 'static,
    ) -> Self {
        let ready = self.parts.ready.take();
        let register = ready
            .as_deref()
            .and_then(|it| (it as &dyn Any).downcast_ref::<Register>());
        let register = register.expect("`compare_and_set` comes after `register`");
        let swap = erase(async move |client, (key, old, new)| swap(client, key, old, new).await);
        self.with_ready(Register {
            swap: Some(swap),
            ..register.clone()
        })
    }
}

impl Register {
    async fn read(&self, session: &Session, key: u64) -> Outcome {
        let call = session.seat.recorder.invoke("read", key, ());
        call.complete(match (self.read)(session, key).await {
            Ok(value) => Completion::ok().value(value),
            Err(error) => Completion::fail(error.to_string()),
        })
    }
}

/// It expects the greatest acknowledged value, which is most often the present one.
async fn compare_and_set(swap: &Swap, session: &Session, key: u64, value: u64) -> Outcome {
    let expected = session.acknowledged_of(key).pop();
    let call = (session.seat.recorder).invoke("cas", key, Value::pair(expected, value));
    match swap(session, (key, expected, value)).await {
        Ok(true) => {
            session.acknowledged.borrow_mut().insert((key, value));
            call.complete(Completion::ok())
        }
        Ok(false) => {
            call.complete(Completion::fail(swaps::MISMATCH));
            Outcome::Ok
        }
        Err(error) => call.complete(after(&error)),
    }
}

impl Invariant {
    /// `linearizable`, for a history of `read`, `write` and `cas` in which no value is written
    /// twice. A `cas` that failed with [`swaps::MISMATCH`] must have been rightly refused.
    pub fn of_registers() -> Self {
        Self::of_history(Check::Linearizable, |it: &Evidence<'_>| {
            let steps = SEARCH_STEPS + 100 * it.history.events().len() as u64;
            linearizable(it.history, Model::CasRegister, Limits::steps(steps))
                .and_then(|| swaps::rightly_refused(it.history))
        })
    }
}

impl Ready for Register {
    fn kinds(&self) -> u64 {
        2 + u64::from(self.swap.is_some())
    }

    fn perform<'a>(
        &'a self,
        session: &'a Session,
        kind: u64,
        key: u64,
        number: u64,
    ) -> LocalBoxFuture<'a, Outcome> {
        match (kind, &self.swap) {
            (0, _) => Box::pin(session.put("write", &self.write, key, number)),
            (2, Some(swap)) => Box::pin(compare_and_set(swap, session, key, number)),
            _ => Box::pin(self.read(session, key)),
        }
    }

    fn finish<'a>(&'a self, session: &'a Session, key: u64) -> LocalBoxFuture<'a, ()> {
        Box::pin(async move {
            let read = async || Some(self.read(session, key).await);
            while session.in_time(read()).await != Some(Outcome::Ok) {
                session.seat.env.sleep(RETRY).await;
            }
        })
    }

    fn invariants(&self) -> Vec<Invariant> {
        vec![
            Invariant::of_registers(),
            Invariant::of_history(Check::MonotonicReads, |it| {
                register::monotonic_reads(it.history)
            }),
            Invariant::of_history(Check::ReadYourWrites, |it| {
                register::read_your_writes(it.history)
            }),
        ]
    }
}
