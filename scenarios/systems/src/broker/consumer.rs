//! A consumer that stays some seconds behind the producers.

use std::{rc::Rc, time::Duration};

use caplab_broker::{
    client::{self, Subscription},
    reports::Report,
};
use caplab_core::{Call, Seat};
use caplab_history::{Completion, Kind, Text, Value};
use futures::FutureExt;

use super::{
    Body, DEAD_LETTERS, NEGLECTED, Phase, Shared, drill,
    settings::{Acknowledge, Shape},
};

/// `optimizeAcknowledge` sends one acknowledgement at this share of the prefetch, or after this time.
const BATCH: (f64, Duration) = (0.65, Duration::from_millis(300));
/// A consumer that is this late takes what else it has before it acknowledges.
const LATE: Duration = Duration::from_millis(100);
/// How often a waiting consumer looks at the phase.
const GLANCE: Duration = Duration::from_millis(500);

pub(super) struct Consumer {
    seat: Seat,
    shared: Rc<Shared>,
    key: Text,
    /// How the name of its mailbox ends.
    mailbox: Rc<str>,
    connection: client::Client,
    subscription: client::Consumer,
    prefetch: u16,
    is_slow: bool,
}

impl Consumer {
    /// The consumers that `seat` runs. They have a connection of their own, since flow control may
    /// stop the broker from reading a producer's.
    pub(super) fn all_of(seat: &Seat, shared: &Rc<Shared>) -> Vec<Rc<Self>> {
        let prefetch = shared.settings.prefetch;
        let mut wanted = Vec::new();
        match shared.settings.shape {
            Shape::Queue {
                exclusive,
                expiring,
                neglected,
                ..
            } => {
                let mut queue = Subscription::new(shared.destination.clone(), prefetch);
                queue.exclusive = exclusive;
                wanted.push((&shared.keys[0], queue));
                if seat.number == 0 && neglected > 0 {
                    let mut queue = Subscription::new(NEGLECTED.into(), 1);
                    queue.exclusive = exclusive;
                    wanted.push((&shared.keys[0], queue));
                }
                if seat.number == 0 && expiring > 0.0 {
                    wanted.push((
                        &shared.keys[0],
                        Subscription::new(DEAD_LETTERS.into(), prefetch),
                    ));
                }
            }
            Shape::Topic {
                is_virtual: true, ..
            } => {
                let name = format!("/queue/Consumer.{}.VirtualTopic.prices", seat.number);
                let mut queue = Subscription::new(name.into(), prefetch);
                // Or a new connection would overtake what its dead predecessor still holds.
                queue.exclusive = true;
                wanted.extend(shared.keys.get(seat.number).map(|key| (key, queue)));
            }
            Shape::Topic { durable, .. } => {
                let mut topic = Subscription::new("/topic/prices.>".into(), prefetch);
                topic.durable = durable.then(|| "prices".into());
                wanted.extend(shared.keys.get(seat.number).map(|key| (key, topic)));
            }
        }
        let start = |(key, subscription): (&Text, Subscription)| {
            let connection = shared.connect(
                seat,
                subscription.durable.is_some().then(|| key.to_string()),
            );
            Rc::new(Self {
                seat: seat.clone(),
                shared: shared.clone(),
                key: key.clone(),
                mailbox: match &subscription.durable {
                    Some(name) => format!("/{key}:{name}").into(),
                    None => subscription.destination.clone(),
                },
                prefetch: subscription.prefetch,
                subscription: connection.subscribe(subscription),
                connection,
                is_slow: seat.number < shared.settings.slow_consumers
                    && !shared.settings.consume_time.is_zero(),
            })
        };
        wanted.into_iter().map(start).collect()
    }

    pub(super) async fn subscribed(&self) {
        self.subscription
            .subscribed()
            .await
            .expect("the broker takes the workload's subscriptions");
    }

    pub(super) async fn run(self: Rc<Self>) {
        let Self {
            seat,
            shared,
            subscription,
            ..
        } = &*self;
        let (mut timer, mut batch) = (seat.env.timer(), (0, seat.env.now()));
        while *self.mailbox == *NEGLECTED && shared.clock.now() < shared.lag_ends.get() {
            seat.env.sleep(GLANCE).await;
        }
        loop {
            let message = match batch.0 {
                0 => Ok(subscription.receive().await),
                _ => seat.env.timeout(BATCH.1, subscription.receive()).await,
            };
            // Producers may be waiting for the room that the batch takes up.
            let Ok(message) = message else {
                subscription.acknowledge_async();
                batch = (0, seat.env.now());
                continue;
            };
            let body = Body::decode(&message.body);
            shared.working.update(|it| it + 1);
            let due = body.sent + shared.settings.lag;
            while shared.clock.now() < due.min(shared.lag_ends.get()) {
                timer
                    .until(seat.env.now() + (due - shared.clock.now()).min(GLANCE))
                    .await;
            }
            let dawdles = self.is_slow && shared.phase.get() == Phase::Load;
            if dawdles {
                timer
                    .until(seat.env.now() + shared.settings.consume_time)
                    .await;
            }
            let call = self.invoke(&message);
            match shared.settings.acknowledge {
                Acknowledge::Confirmed => self.confirm(vec![(call, body)], !dawdles).await,
                mode => {
                    if let Some(call) = call {
                        call.complete(Completion::ok().value(body.value));
                    }
                    batch.0 += 1;
                    let full = f64::from(batch.0) >= BATCH.0 * f64::from(self.prefetch);
                    if mode == Acknowledge::Auto || full || seat.env.now() >= batch.1 + BATCH.1 {
                        subscription.acknowledge_async();
                        batch = (0, seat.env.now());
                    }
                }
            }
            shared.working.update(|it| it - 1);
            shared.last_activity.set(shared.clock.now());
        }
    }

    /// A drill's dead letters are no part of the history.
    fn invoke(&self, message: &client::Incoming) -> Option<Call> {
        let invoke = || (self.seat.recorder).invoke("dequeue", self.key.clone(), Value::Nil);
        (!message.body.starts_with(drill::MARK.as_bytes())).then(invoke)
    }

    /// Acknowledges what was `taken`, and records it as delivered only if the broker confirms that.
    async fn confirm(&self, mut taken: Vec<(Option<Call>, Body)>, may_hurry: bool) {
        let Self {
            seat,
            shared,
            subscription,
            ..
        } = self;
        let is_late = |(_, body): &(_, Body)| {
            shared.lag_ends.get() <= shared.clock.now()
                || body.sent + shared.settings.lag + LATE < shared.clock.now()
        };
        while may_hurry
            && taken.last().is_some_and(is_late)
            && let Some(message) = subscription.receive().now_or_never()
        {
            taken.push((self.invoke(&message), Body::decode(&message.body)));
        }
        let completion = match subscription.acknowledge().await {
            Ok(broker) => Completion::ok().node(shared.broker_at(seat, &broker)),
            Err(failure) => Completion::info(failure.to_string()),
        };
        for (call, body) in taken {
            let Some(call) = call else { continue };
            if completion.kind() == Kind::Ok {
                (seat.env.instruments())
                    .state(|| Report::Removed(self.mailbox.clone(), body.value));
            }
            call.complete(completion.clone().value(body.value));
        }
    }

    /// Waits until nothing has come for so long that no dead consumer can still hold any.
    pub(super) async fn drained(&self) {
        let Self { seat, shared, .. } = self;
        let quiet = shared.settings.quiet_time();
        loop {
            let steady = self
                .connection
                .connection()
                .is_some_and(|(_, since)| since + quiet <= seat.env.now());
            if steady
                && shared.working.get() == 0
                && shared.last_activity.get() + quiet <= shared.clock.now()
            {
                return;
            }
            seat.env.sleep(GLANCE).await;
        }
    }
}
