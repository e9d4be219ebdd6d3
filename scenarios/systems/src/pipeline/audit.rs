//! The final read: the stored totals, and the records of the stream that they stand for.

use std::{collections::BTreeSet, ops::Range, time::Duration};

use bytes::Bytes;
use caplab_analytics::{Config, FIELDS, Keys};
use caplab_core::Seat;
use caplab_env::Instant;
use caplab_history::{Completion, Value};
use caplab_kafka::{
    batch::Record,
    client::{Client, Options, Reader},
};

use super::{
    sample::Sample,
    totals::{DEAD_LETTERS, window_of},
};
use crate::{
    REQUEST_TIMEOUT,
    agent::numbers::NumberSet,
    kv::service as kv,
    stream::{agreed_end, service as stream},
};

/// How long it waits for events that are overdue, after the last that came.
pub(super) const PATIENCE: Duration = Duration::from_secs(45);
const PAUSE: Duration = Duration::from_millis(500);
/// How many of the windows that should be gone it looks for.
const DELETED_WINDOWS: usize = 4;

/// The records that the workers have counted.
struct Arrivals<'a> {
    partitions: Vec<Vec<Value>>,
    acknowledged: &'a NumberSet,
    /// The acknowledged events that are not among them.
    awaited: NumberSet,
}

impl<'a> Arrivals<'a> {
    fn new(acknowledged: &'a NumberSet) -> Self {
        Self {
            partitions: Vec::new(),
            acknowledged,
            awaited: acknowledged.clone(),
        }
    }

    fn count(&self) -> usize {
        self.partitions.iter().map(Vec::len).sum()
    }

    fn push(&mut self, partition: i32, item: Value) {
        if let Some(number) = item.as_int() {
            self.awaited.remove(number as u64);
        }
        self.partitions[partition as usize].push(item);
    }

    /// Forgets what lies beyond the workers' `positions`, which go back if data is lost.
    fn cut_back(&mut self, positions: &[i64]) {
        let before = self.count();
        self.partitions.resize(positions.len(), Vec::new());
        for (items, end) in self.partitions.iter_mut().zip(positions) {
            items.truncate(*end as usize);
        }
        if self.count() < before {
            self.awaited = self.acknowledged.clone();
            numbers(&self.partitions).for_each(|it| _ = self.awaited.remove(it));
        }
    }
}

/// Reads the stream and the results. A method gives `None` if a server did not answer.
pub(super) struct Auditor {
    seat: Seat,
    config: Config,
    keys: Keys,
    kv: caplab_kv::Client,
    stream: Client,
}

impl Auditor {
    pub(super) fn new(seat: &Seat, config: &Config) -> Self {
        let Seat { env, site, .. } = seat;
        Self {
            seat: seat.clone(),
            config: config.clone(),
            keys: Keys::new(&config.name),
            kv: caplab_kv::Client::new(env, site.addresses(kv::CLIENT_PORT), site.host() - 1),
            stream: Client::new(env, Options::new(site.addresses(stream::CLIENT_PORT))),
        }
    }

    /// How many of the events with this `why` have been counted.
    pub(super) async fn counted(&self, why: &str) -> Option<u64> {
        let tally = self.tally(&self.keys.top("why", None)).await?;
        Some(tally.iter().find(|it| it.0 == why).map_or(0, |it| it.1))
    }

    /// Waits until the `acknowledged` events are counted or nothing moves, and records the totals.
    pub(super) async fn finish(&self, acknowledged: &NumberSet) {
        let env = &self.seat.env;
        let (mut arrivals, mut moved_at) = (Arrivals::new(acknowledged), env.now());
        loop {
            let before = arrivals.count();
            if let Some(positions) = self.catch_up(&mut arrivals).await {
                if arrivals.count() != before {
                    moved_at = env.now();
                }
                let is_over = arrivals.awaited.is_empty() || env.now() > moved_at + PATIENCE;
                if is_over
                    && self
                        .record(&arrivals.partitions, &positions)
                        .await
                        .is_some()
                {
                    return;
                }
            }
            env.sleep(PAUSE).await;
        }
    }

    /// Extends each partition's records to the workers' position in it, and gives those.
    async fn catch_up(&self, arrivals: &mut Arrivals<'_>) -> Option<Vec<i64>> {
        let positions = self.positions().await?;
        arrivals.cut_back(&positions);
        for (partition, &end) in (0..).zip(&positions) {
            let end = end.min(agreed_end(&self.seat, &self.config.topic, partition).await?);
            let offsets = arrivals.partitions[partition as usize].len() as i64..end;
            let take = |record: Record<'_>| arrivals.push(partition, item_of(record));
            self.read(&self.config.topic, partition, offsets, take)
                .await?;
        }
        Some(positions)
    }

    async fn record(&self, partitions: &[Vec<Value>], positions: &[i64]) -> Option<()> {
        let Self { keys, config, .. } = self;
        let events = numbers(partitions).map(|it| Sample::new(it, None));
        let mut windows = BTreeSet::new();
        windows.extend(events.map(|it| window_of(it.when, config)));
        // A window may have only bad events, or good ones that look bad here because they are probes.
        let windows = windows
            .into_iter()
            .rev()
            .take(2 * config.keep_windows + DELETED_WINDOWS);
        let scopes = [None].into_iter().chain(windows.map(Some));
        let tops = scopes.flat_map(|window| FIELDS.map(|field| keys.top(field, window)));
        let mut reads = Vec::new();
        for key in [keys.totals(), keys.dead(), keys.windows(), keys.late()]
            .into_iter()
            .chain(tops)
        {
            let rows = self.tally(&key).await?.into_iter();
            let rows =
                rows.map(|(member, count)| Value::pair(&*String::from_utf8_lossy(&member), count));
            reads.push(("read", key.into(), rows.collect()));
        }
        // Unacknowledged events may still be arriving.
        (self.positions().await? == positions).then_some(())?;
        let letters = ("poll", DEAD_LETTERS.into(), self.dead_letters().await?);
        let polls = (0..).zip(partitions).map(|(partition, items): (i64, _)| {
            (
                "poll",
                Value::from(partition),
                items.iter().cloned().collect::<Value>(),
            )
        });
        for (f, key, value) in polls.chain([letters]).chain(reads) {
            let call = self.seat.recorder.invoke(f, key, ());
            call.complete(Completion::ok().value(value));
        }
        Some(())
    }

    async fn dead_letters(&self) -> Option<Value> {
        let (topic, mut letters) = (&self.config.dead_letter_topic, Vec::new());
        for partition in 0..self.stream.partitions(topic).await.ok()? {
            let take = |record: Record<'_>| {
                let reason = String::from_utf8_lossy(record.header("reason").unwrap_or_default());
                letters.push(Value::pair(item_of(record), &*reason));
            };
            let end = agreed_end(&self.seat, topic, partition).await?;
            self.read(topic, partition, 0..end, take).await?;
        }
        Some(letters.into_iter().collect())
    }

    /// Hands over the records at `offsets`.
    async fn read(
        &self,
        topic: &str,
        partition: i32,
        mut offsets: Range<i64>,
        mut take: impl FnMut(Record<'_>),
    ) -> Option<()> {
        let mut reader = Reader::new(&self.stream, topic, partition);
        while !offsets.is_empty() {
            let fetched = reader.fetch(offsets.start, PAUSE).await.ok()?;
            (!fetched.is_empty()).then_some(())?;
            fetched
                .records()
                .take_while(|it| it.offset < offsets.end)
                .for_each(&mut take);
            offsets.start = fetched.next_offset;
        }
        Some(())
    }

    async fn positions(&self) -> Option<Vec<i64>> {
        let mut positions = Vec::new();
        for partition in 0..self.stream.partitions(&self.config.topic).await.ok()? {
            let key = self.keys.position(partition);
            let stored = self
                .kv
                .get(key.as_bytes(), self.deadline())
                .await
                .ok()?
                .value;
            positions.push(match stored {
                Some(json) => {
                    serde_json::from_slice::<serde_json::Value>(&json).ok()?["offset"].as_i64()?
                }
                None => 0,
            });
        }
        Some(positions)
    }

    async fn tally(&self, key: &str) -> Option<Vec<(Bytes, u64)>> {
        let answer = self.kv.top(key.as_bytes(), u16::MAX, self.deadline()).await;
        Some(answer.ok()?.value)
    }

    fn deadline(&self) -> Instant {
        self.seat.env.now() + REQUEST_TIMEOUT
    }
}

/// A record as the history has it: see [`totals`](super::totals).
fn item_of(record: Record<'_>) -> Value {
    let [key, line] = [record.key, record.value].map(Option::unwrap_or_default);
    let latin = |bytes: &[u8]| String::from_iter(bytes.iter().copied().map(char::from));
    Sample::number_in(line).map_or_else(|| Value::pair(latin(key), latin(line)), Value::from)
}

fn numbers(partitions: &[Vec<Value>]) -> impl Iterator<Item = u64> {
    let items = partitions.iter().flatten();
    items.filter_map(|it| Some(it.as_int()? as u64))
}
