//! A member of the group that stays some seconds behind the producers, and the final read.

use std::{cell::Cell, collections::BTreeMap, rc::Rc, time::Duration};

use caplab_core::{Call, Seat};
use caplab_env::{Instant, Probe};
use caplab_history::{Completion, Value};
use caplab_kafka::client::{
    Client, Consumer, ConsumerOptions, Error, Event, Fetched, Position, Reader,
};
use futures::future::join_all;

use super::{Shared, TOPIC, agreed_end, broker_at, decode};

const COMMIT_INTERVAL: Duration = Duration::from_secs(1);
/// How often one who waits looks at the progress of the run.
const GLANCE: Duration = Duration::from_millis(500);
/// What a member that is lagging has left of its session to join again.
const SESSION_MARGIN: Duration = Duration::from_secs(3);

pub(super) static LATECOMERS: Probe = Probe::new(
    "stream.latecomers",
    "read a partition again, because sends had landed after the final read",
);

pub(super) struct Member {
    seat: Seat,
    shared: Rc<Shared>,
    consumer: Consumer,
    lag: Duration,
    generation: i32,
    /// The next offset of each partition, where that has not been committed yet.
    uncommitted: BTreeMap<i32, i64>,
    next_commit: Instant,
}

impl Member {
    pub(super) fn new(seat: &Seat, shared: &Rc<Shared>, client: &Client) -> Self {
        let lag = shared.settings.lag;
        let mut options = ConsumerOptions::new("readers", TOPIC);
        options.session_timeout = options.session_timeout.max(lag + SESSION_MARGIN);
        options.max_bytes = shared.settings.poll_bytes;
        Self {
            seat: seat.clone(),
            shared: shared.clone(),
            consumer: Consumer::join(client, options),
            lag: if shared.settings.keep_up {
                Duration::ZERO
            } else {
                lag
            },
            generation: -1,
            uncommitted: BTreeMap::new(),
            next_commit: Instant::ZERO,
        }
    }

    pub(super) async fn run(mut self) {
        let mut joining = Some(self.invoke("assign", Value::Nil));
        loop {
            match self.consumer.poll().await {
                Event::Assigned(assigned) => {
                    let shares = assigned.partitions.into_iter();
                    let shares = shares.map(|(partition, offset)| {
                        self.shared.positions[partition as usize].set(offset.unwrap_or(0));
                        Value::pair(partition, offset)
                    });
                    let call = joining.take().expect("the last share was revoked");
                    let share = Value::pair(assigned.generation, shares.collect::<Value>());
                    call.complete(Completion::ok().value(share));
                    self.generation = assigned.generation;
                }
                Event::Records(_) if self.shared.group_is_done.get() => return,
                Event::Records(fetched) => self.consume(&fetched).await,
                Event::Revoked => {
                    self.commit().await;
                    self.uncommitted.clear();
                    joining = Some(self.invoke("assign", Value::Nil));
                }
                Event::Failed(error) => {
                    let failure = Completion::fail(error.to_string());
                    self.invoke("poll", Value::Nil).complete(failure);
                }
            }
        }
    }

    fn invoke(&self, f: &'static str, key: impl Into<Value>) -> Call {
        self.seat.recorder.invoke(f, key, Value::Nil)
    }

    async fn consume(&mut self, fetched: &Fetched) {
        let Self { seat, shared, .. } = &*self;
        let polled = Completion::ok()
            .value(decode(fetched).collect::<Value>())
            .node(broker_at(seat, shared, &fetched.broker));
        self.invoke("poll", fetched.partition).complete(polled);
        shared.positions[fetched.partition as usize].set(fetched.next_offset);

        let newest = fetched.records().last().map_or(0, |it| it.timestamp);
        let age = (seat.env.wall_clock()).saturating_sub(Duration::from_millis(newest as u64));
        let due = seat.env.now() + self.lag.saturating_sub(age);
        while seat.env.now() < due && !shared.is_draining.get() {
            seat.env.sleep(GLANCE.min(due - seat.env.now())).await;
        }
        self.uncommitted
            .insert(fetched.partition, fetched.next_offset);
        if self.seat.env.now() >= self.next_commit {
            self.commit().await;
        }
    }

    async fn commit(&mut self) {
        let offsets: Vec<_> = self.uncommitted.clone().into_iter().collect();
        if offsets.is_empty() {
            return;
        }
        let invoke = |&(partition, offset)| {
            let value = Value::pair(self.generation, offset);
            self.seat.recorder.invoke("commit", partition, value)
        };
        let calls: Vec<_> = offsets.iter().map(invoke).collect();
        let completion = match self.consumer.commit(&offsets).await {
            Ok(()) => {
                self.uncommitted.clear();
                Completion::ok()
            }
            Err(Error::NotSent(cause)) => Completion::fail(cause),
            Err(error) if error.is_fenced() => Completion::fail(error.to_string()),
            Err(error) => Completion::info(error.to_string()),
        };
        for call in calls {
            call.complete(completion.clone());
        }
        self.next_commit = self.seat.env.now() + COMMIT_INTERVAL;
    }
}

pub(super) async fn await_leader(client: &Client, partition: i32) {
    let mut reader = Reader::new(client, TOPIC, partition);
    let end = client.retry(async || reader.offset(Position::Latest).await);
    end.await.expect("a leader tells where its log ends");
}

/// Reads every partition, lets the group come as far, and stops it.
pub(super) async fn drain(seat: &Seat, shared: &Shared, client: &Client) {
    let catch_up = async |(partition, position): (i32, &Cell<i64>)| {
        let end = read(seat, shared, client, partition).await;
        while position.get() < end {
            seat.env.sleep(GLANCE).await;
        }
        (partition, end)
    };
    let ends = join_all((0..).zip(&shared.positions).map(catch_up)).await;
    shared.group_is_done.set(true);
    // A send that timed out may have landed since, and been polled. It would look lost.
    let read_latecomers = async |(partition, end)| {
        if agreed_end(seat, TOPIC, partition).await != Some(end)
            && read(seat, shared, client, partition).await > end
        {
            seat.env.instruments().probe(&LATECOMERS);
        }
    };
    join_all(ends.into_iter().map(read_latecomers)).await;
}

/// Reads all of `partition`, and gives its end.
async fn read(seat: &Seat, shared: &Shared, client: &Client, partition: i32) -> i64 {
    loop {
        match try_to_read(seat, shared, client, partition).await {
            Ok(end) => return end,
            Err(_) => seat.env.sleep(GLANCE).await,
        }
    }
}

async fn try_to_read(
    seat: &Seat,
    shared: &Shared,
    client: &Client,
    partition: i32,
) -> Result<i64, Error> {
    let mut reader = Reader::new(client, TOPIC, partition);
    let mut offset = reader.offset(Position::Earliest).await?;
    let (call, mut records) = (seat.recorder.invoke("read", partition, offset), Vec::new());
    loop {
        let fetched = client
            .retry(async || reader.fetch(offset, 2 * GLANCE).await)
            .await?;
        if fetched.is_empty() && agreed_end(seat, TOPIC, partition).await == Some(offset) {
            let read = Completion::ok().value(Value::from_iter(records));
            call.complete(read.node(broker_at(seat, shared, &fetched.broker)));
            return Ok(offset);
        }
        records.extend(decode(&fetched));
        offset = fetched.next_offset;
    }
}
