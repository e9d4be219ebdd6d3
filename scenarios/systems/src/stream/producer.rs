//! A client of the stream: its operations are sends, and it may also run a member of the group.

use std::{cell::OnceCell, rc::Rc};

use caplab_core::{Call, Client, Operation, Outcome, Seat};
use caplab_history::{Completion, Value};
use caplab_kafka::client::{self, Acks, Outgoing, ProducerOptions, SendError};
use futures::{
    FutureExt,
    future::{LocalBoxFuture, join_all},
    lock::Mutex,
};

use super::{Sending, Shared, TOPIC, broker_at, connect, consumer, encode, raw};

pub(super) struct Producer {
    seat: Seat,
    shared: Rc<Shared>,
    client: client::Client,
    sending: Sending,
    /// Held by a synchronous send.
    turn: Mutex<()>,
    producer: OnceCell<client::Producer>,
    /// With `acks = "none"`, another for probes, since only an answer shows that the brokers work.
    prober: OnceCell<client::Producer>,
}

impl Producer {
    pub(super) fn new(seat: Seat, shared: Rc<Shared>) -> Self {
        let alternating = [Sending::Synchronous, Sending::Asynchronous][seat.number % 2];
        Self {
            client: connect(&seat),
            sending: shared.settings.sending.unwrap_or(alternating),
            turn: Mutex::new(()),
            producer: OnceCell::new(),
            prober: OnceCell::new(),
            seat,
            shared,
        }
    }

    async fn open(&self, acks: Acks, into: &OnceCell<client::Producer>) {
        let settings = &self.shared.settings;
        let mut options = ProducerOptions::default();
        (options.acks, options.idempotent) = (acks, settings.idempotent);
        options.delivery_timeout = self.seat.timeout;
        if self.sending == Sending::Asynchronous {
            options.linger = settings.linger;
        }
        let producer = client::Producer::open(&self.client, TOPIC, options).await;
        into.get_or_init(|| producer.expect("the brokers create the workload's topic"));
    }

    async fn send(&self, operation: Operation) -> Outcome {
        let Self { seat, shared, .. } = self;
        let _turn = match (self.sending, self.turn.try_lock()) {
            (Sending::Asynchronous, _) => None,
            (Sending::Synchronous, Some(turn)) => Some(turn),
            (Sending::Synchronous, None) => {
                let time = operation.deadline - seat.env.now();
                let Ok(turn) = seat.env.timeout(time, self.turn.lock()).await else {
                    let (_, call) = self.invoke(operation);
                    return call.complete(Completion::fail("an earlier send was still waiting"));
                };
                Some(turn)
            }
        };
        let producer = (self.prober.get().filter(|_| operation.is_probe))
            .or(self.producer.get())
            .expect("the client is prepared");
        let (partition, call) = self.invoke(operation);
        let value = encode(operation.number, shared.settings.message_bytes);
        let mut record = Outgoing::new(&value);
        record.partition = Some(partition);
        record.deadline = operation.is_probe.then_some(operation.deadline);
        // Sends that waited for room would not keep their order.
        let Some(delivery) = producer.send(record).now_or_never() else {
            return call.complete(Completion::fail("the producer's buffer is full"));
        };
        call.complete(match delivery.await {
            Ok(stored) => {
                let completion = match stored.offset {
                    Some(_) => Completion::ok().node(broker_at(seat, shared, &stored.broker)),
                    // With `acks = "none"`, no broker answers.
                    None => Completion::sent(),
                };
                completion.value(Value::pair(stored.offset, operation.number))
            }
            Err(SendError::Failed(cause)) => Completion::fail(cause.to_string()),
            Err(SendError::Unknown(cause)) => Completion::info(cause.to_string()),
        })
    }

    /// Draws a partition, and records the send to it.
    fn invoke(&self, operation: Operation) -> (i32, Call) {
        let Seat { env, recorder, .. } = &self.seat;
        let partition = env.random_below(self.shared.positions.len() as u64) as i32;
        (
            partition,
            recorder.invoke("send", partition, operation.number),
        )
    }

    fn partitions(&self) -> impl Iterator<Item = i32> + use<> {
        0..self.shared.positions.len() as i32
    }
}

impl Client for Producer {
    fn prepare(&self) -> LocalBoxFuture<'_, ()> {
        Box::pin(async {
            let Self {
                seat,
                shared,
                client,
                ..
            } = self;
            self.open(shared.settings.acks, &self.producer).await;
            if shared.settings.acks == Acks::None {
                self.open(Acks::Leader, &self.prober).await;
            }
            if seat.number == 0 {
                join_all(
                    self.partitions()
                        .map(|it| consumer::await_leader(client, it)),
                )
                .await;
            }
            if seat.number == 0 && shared.settings.raw_clients {
                raw::start(seat, shared).await;
            }
            if seat.number < shared.settings.consumers {
                let member = consumer::Member::new(seat, shared, client);
                seat.env.spawn(member.run());
            }
        })
    }

    fn operation(&self, operation: Operation) -> LocalBoxFuture<'_, Outcome> {
        Box::pin(self.send(operation))
    }

    fn finish(&self) -> LocalBoxFuture<'_, ()> {
        Box::pin(async {
            let Self {
                seat,
                shared,
                client,
                ..
            } = self;
            shared.is_draining.set(true);
            if seat.number == 0 {
                consumer::drain(seat, shared, client).await;
            }
        })
    }
}
