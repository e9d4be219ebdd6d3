//! A messaging client: its operations are sends, and it may also run a consumer.

use std::{rc::Rc, time::Duration};

use caplab_broker::{
    client::{self, Failure, Outgoing, Receipt},
    reports::Report,
};
use caplab_core::{Client, Operation, Outcome, Seat};
use caplab_env::{Address, Instant};
use caplab_history::{Completion, Kind};
use futures::future::LocalBoxFuture;

use super::{
    Body, NEGLECTED, Phase, Shared, VALUES_PER_OPERATION, consumer::Consumer, drill, one_shot,
    operator, settings::Shape,
};
use crate::broker::service::STOMP_PORT;

/// How long an expiring message lives.
const LIFETIME: Duration = Duration::from_millis(200);

pub(super) struct Producer {
    seat: Seat,
    shared: Rc<Shared>,
    connection: client::Client,
    consumers: Vec<Rc<Consumer>>,
}

impl Producer {
    pub(super) fn new(seat: Seat, shared: Rc<Shared>) -> Self {
        let consumers = Consumer::all_of(&seat, &shared);
        Self {
            connection: shared.connect(&seat, None),
            consumers,
            seat,
            shared,
        }
    }

    fn draws(&self, share: f64) -> bool {
        share > 0.0 && (self.seat.env.random() as f64) < share * u64::MAX as f64
    }

    fn message(&self, value: i64) -> Outgoing {
        let Shared {
            settings,
            destination,
            clock,
            ..
        } = &*self.shared;
        let body = Body {
            value,
            sent: clock.now(),
        }
        .encode(settings.message_bytes);
        let mut message = Outgoing::new(destination.clone(), body);
        message.persistent = settings.persistent;
        let sent = &self.shared.neglected;
        if matches!(settings.shape, Shape::Queue { neglected, .. } if sent.get() < neglected) {
            sent.update(|it| it + 1);
            message.destination = NEGLECTED.into();
        }
        // An expired message that is not persistent is dropped, and would pass for a lost one.
        if matches!(settings.shape, Shape::Queue { expiring, .. } if settings.persistent && self.draws(expiring))
        {
            message.expires = Some(self.seat.env.wall_clock() + LIFETIME);
        }
        message
    }

    async fn send(&self, operation: Operation) -> Outcome {
        let Self {
            seat,
            shared,
            connection,
            ..
        } = self;
        if operation.is_probe {
            shared.enter(Phase::Recovery);
        }
        let first = operation.number as i64 * VALUES_PER_OPERATION;
        let is_transaction = self.draws(shared.settings.transactions);
        let values = first
            ..first
                + if is_transaction {
                    self.shared.settings.transaction_length
                } else {
                    1
                };
        let copies = values
            .clone()
            .flat_map(|value| shared.keys.iter().map(move |key| (key, value)));
        let calls: Vec<_> = copies
            .map(|(key, value)| seat.recorder.invoke("enqueue", key.clone(), value))
            .collect();
        let master = (connection.connection()).filter(|_| {
            !is_transaction && !operation.is_probe && self.draws(self.shared.settings.one_shots)
        });
        let is_async = shared.settings.async_send && !is_transaction && !operation.is_probe;
        let completion = if let Some((master, _)) = master {
            let (broker, message) = (Address::new(master.host(), STOMP_PORT), self.message(first));
            let sending = one_shot::send(&seat.env, broker, &message);
            let outcome = seat
                .env
                .timeout(operation.deadline - seat.env.now(), sending);
            (outcome.await).map_or_else(|_| Completion::info("timed out"), |it| self.completion(it))
        } else if is_async {
            let receipt = connection.send_async(self.message(first));
            match self.confirm(receipt, operation.deadline).await {
                // It was only written to a socket, so no broker is named.
                written if written.kind() == Kind::Ok => Completion::sent(),
                other => other,
            }
        } else {
            let receipt = match is_transaction {
                true => {
                    connection.send_all(values.clone().map(|value| self.message(value)).collect())
                }
                false => connection.send(self.message(first)),
            };
            self.confirm(receipt, operation.deadline).await
        };
        for value in values.filter(|_| !is_async && completion.kind() == Kind::Ok) {
            seat.env.instruments().state(|| Report::Sent(value));
        }
        calls.into_iter().fold(Outcome::Unknown, |_, call| {
            call.complete(completion.clone())
        })
    }

    async fn confirm(&self, mut receipt: Receipt, deadline: Instant) -> Completion {
        let env = &self.seat.env;
        // Once it is sent, running out of time means "unknown", which the runner sees to.
        let outcome = match receipt.was_sent() {
            true => Ok((&mut receipt).await),
            false => env.timeout(deadline - env.now(), &mut receipt).await,
        };
        match outcome {
            Ok(outcome) => self.completion(outcome),
            Err(_) if receipt.was_sent() => Completion::info("timed out"),
            Err(_) => Completion::fail("no master was found"),
        }
    }

    fn completion(&self, outcome: Result<Address, Failure>) -> Completion {
        match outcome {
            Ok(broker) => Completion::ok().node(self.shared.broker_at(&self.seat, &broker)),
            Err(Failure::Refused(cause)) => Completion::fail(cause),
            Err(failure) => Completion::info(failure.to_string()),
        }
    }
}

impl Client for Producer {
    fn prepare(&self) -> LocalBoxFuture<'_, ()> {
        Box::pin(async {
            let Self { seat, shared, .. } = self;
            for consumer in &self.consumers {
                consumer.subscribed().await;
                seat.env.spawn(consumer.clone().run());
            }
            if seat.number == 0 && shared.settings.drills {
                let guide = self.connection.clone();
                (seat.env).spawn(drill::run(seat.clone(), shared.clone(), guide));
            }
            if seat.number == 0
                && matches!(shared.settings.shape, Shape::Queue { deletes: true, .. })
            {
                seat.env.spawn(operator::run(
                    seat.clone(),
                    shared.clone(),
                    self.connection.clone(),
                ));
            }
        })
    }

    fn operation(&self, operation: Operation) -> LocalBoxFuture<'_, Outcome> {
        Box::pin(self.send(operation))
    }

    fn finish(&self) -> LocalBoxFuture<'_, ()> {
        Box::pin(async {
            self.shared.enter(Phase::Drain);
            self.shared.last_activity.set(self.shared.clock.now());
            for consumer in &self.consumers {
                consumer.drained().await;
            }
        })
    }
}
