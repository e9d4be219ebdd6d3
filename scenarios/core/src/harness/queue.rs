//! Queues whose consumers acknowledge what they receive.

use std::{io, time::Duration};

use caplab_history::{Check, Completion, queue};
use futures::future::LocalBoxFuture;

use super::{
    Test,
    client::{RETRY, Ready, SETTLING, Session, Step, erase},
};
use crate::{Call, Invariant, Outcome};

/// Keeps the drain of a queue that repeats itself for ever from filling the memory.
const REPEAT_PAUSE: Duration = Duration::from_millis(20);

enum Arrival {
    First,
    Repeated,
}

struct Queue {
    enqueue: Step<(u64, u64), ()>,
    receive: Step<u64, Option<u64>>,
    acknowledge: Step<(u64, u64), ()>,
}

impl<C: 'static> Test<C> {
    /// Clients `enqueue(client, key, message)`, `receive(client, key)`, which gives `None` if no
    /// message waits, and then `acknowledge(client, key, message)`.
    ///
    /// It promises `no-phantom` and `no-loss`. An answer can be lost on its way, so a queue must
    /// offer a message again, within 30 s, until it is acknowledged. At the end clients drain it, until
    /// all has come or it has been empty for 30 s.
    ///
    /// `no-duplicates` and `in-order` are judged, and
    /// [promised](Self::promise) only if you say so. A message whose acknowledgement failed may come
    /// again, and is then no duplicate.
    #[must_use]
    #[track_caller]
    pub fn queue(
        self,
        enqueue: impl AsyncFn(&C, u64, u64) -> io::Result<()> + Send + Sync + 'static,
        receive: impl AsyncFn(&C, u64) -> io::Result<Option<u64>> + Send + Sync + 'static,
        acknowledge: impl AsyncFn(&C, u64, u64) -> io::Result<()> + Send + Sync + 'static,
    ) -> Self {
        self.with_ready(Queue {
            enqueue: erase(async move |client, (key, it)| enqueue(client, key, it).await),
            receive: erase(receive),
            acknowledge: erase(async move |client, (key, it)| acknowledge(client, key, it).await),
        })
    }
}

/// A `dequeue` whose message has come. If it is dropped at its timeout, it must still name it.
struct Delivery {
    call: Option<Call>,
    message: u64,
}

impl Delivery {
    fn end(&mut self, completion: Completion) -> Option<Outcome> {
        Some(self.call.take()?.complete(completion.value(self.message)))
    }
}

impl Drop for Delivery {
    fn drop(&mut self) {
        self.end(Completion::info("its acknowledgement timed out"));
    }
}

impl Queue {
    /// Gives how it ended, and whether a message came.
    async fn dequeue(&self, session: &Session, key: u64) -> (Outcome, Option<Arrival>) {
        let call = session.seat.recorder.invoke("dequeue", key, ());
        let message = match (self.receive)(session, key).await {
            Ok(Some(message)) => message,
            Ok(None) => return (call.complete(Completion::ok()), None),
            Err(error) => return (call.complete(Completion::fail(error.to_string())), None),
        };
        let arrival = match session.received.borrow_mut().insert((key, message)) {
            true => Arrival::First,
            false => Arrival::Repeated,
        };
        let call = Some(call);
        let mut delivery = Delivery { call, message };
        let outcome = delivery.end(match (self.acknowledge)(session, (key, message)).await {
            Ok(()) => Completion::ok(),
            Err(error) => Completion::info(error.to_string()),
        });
        (outcome.unwrap_or(Outcome::Unknown), Some(arrival))
    }
}

impl Ready for Queue {
    /// Two in three enqueue, so that a backlog builds up which a fault can lose.
    fn kinds(&self) -> u64 {
        3
    }

    fn perform<'a>(
        &'a self,
        session: &'a Session,
        kind: u64,
        key: u64,
        number: u64,
    ) -> LocalBoxFuture<'a, Outcome> {
        match kind {
            0 | 1 => Box::pin(session.put("enqueue", &self.enqueue, key, number)),
            _ => Box::pin(async move { self.dequeue(session, key).await.0 }),
        }
    }

    fn finish<'a>(&'a self, session: &'a Session, key: u64) -> LocalBoxFuture<'a, ()> {
        Box::pin(async move {
            let env = &session.seat.env;
            let has_come = |it: &u64| session.received.borrow().contains(&(key, *it));
            let mut quiet_since = env.now();
            loop {
                let is_last = env.now() >= quiet_since + SETTLING;
                let turn = session.in_time(async { Some(self.dequeue(session, key).await) });
                let pause = match turn.await {
                    Some((Outcome::Ok, None)) => {
                        if is_last || session.acknowledged_of(key).iter().all(has_come) {
                            return;
                        }
                        env.sleep(RETRY).await;
                        continue;
                    }
                    Some((_, Some(Arrival::First))) => Duration::ZERO,
                    Some((_, Some(Arrival::Repeated))) => REPEAT_PAUSE,
                    // A receive that got no answer may have hidden a message for a while.
                    _ => RETRY,
                };
                env.sleep(pause).await;
                quiet_since = env.now();
            }
        })
    }

    fn invariants(&self) -> Vec<Invariant> {
        vec![
            Invariant::of_history(Check::NoLoss, |it| queue::no_loss(it.history, it.finished)),
            Invariant::of_history(Check::NoPhantom, |it| queue::no_phantom(it.history)),
            Invariant::of_history(Check::NoDuplicates, |it| queue::no_duplicates(it.history))
                .promised(false),
            Invariant::of_history(Check::InOrder, |it| queue::in_order(it.history)).promised(false),
        ]
    }
}
