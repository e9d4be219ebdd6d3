//! A batching producer for one topic.
//!
//! Records wait in batches, in a queue for each partition. A [`lane`](super::lane) sends one batch
//! at a time, so batches grow with the load and a partition's records keep their order.

use std::{
    cell::Cell,
    collections::VecDeque,
    pin::Pin,
    rc::Rc,
    task::{Context, Poll},
    time::Duration,
};

use caplab_env::{Address, Instant};

use super::{Client, Error, lane::Lane, signal::Watched};
use crate::batch::Builder;

/// More than a record needs beyond its key, value and headers.
const RECORD_OVERHEAD: usize = 32;
/// A batch expires with its oldest record, so it takes new ones only for this part of its time.
const OPEN_PART: u32 = 20;

/// Who must hold a record before it is acknowledged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Acks {
    /// Every replica in the in-sync set.
    All,
    /// The leader.
    Leader,
    /// Nobody: a record counts as stored once it is written to the socket.
    None,
}

/// A producer's settings.
#[derive(Clone, Debug)]
pub struct ProducerOptions {
    /// [`Acks::All`] by default.
    pub acks: Acks,
    /// Whether batches are numbered, so that a retry is stored once. As in Kafka it is on by
    /// default, and takes effect only with [`Acks::All`].
    pub idempotent: bool,
    /// How long a batch waits for more records. None by default.
    pub linger: Duration,
    /// The size at which a batch is full: 256 KiB. A larger record gets a batch of its own.
    pub batch_bytes: usize,
    /// The most that may wait, over all partitions, before sending waits too: 8 MiB.
    pub buffer_bytes: usize,
    /// How long a record is retried: two minutes. `Duration::MAX` is for ever.
    pub delivery_timeout: Duration,
}

impl Default for ProducerOptions {
    fn default() -> Self {
        Self {
            acks: Acks::All,
            idempotent: true,
            linger: Duration::ZERO,
            batch_bytes: 256 << 10,
            buffer_bytes: 8 << 20,
            delivery_timeout: Duration::from_secs(120),
        }
    }
}

/// A record to send.
#[derive(Clone, Copy, Debug, Default)]
pub struct Outgoing<'a> {
    /// Where it goes. Without one, its key chooses as in Kafka's clients; without a key, the
    /// partitions take turns, a batch each.
    pub partition: Option<i32>,
    /// Its key.
    pub key: Option<&'a [u8]>,
    /// Its value.
    pub value: &'a [u8],
    /// Its headers.
    pub headers: &'a [(&'a str, &'a [u8])],
    /// With a deadline it gets a batch of its own, which does not linger and is retried until then.
    pub deadline: Option<Instant>,
}

impl<'a> Outgoing<'a> {
    /// A record with only a value.
    pub fn new(value: &'a [u8]) -> Self {
        Self {
            value,
            ..Self::default()
        }
    }

    fn size(&self) -> usize {
        let headers = self.headers.iter();
        let headers = headers.map(|(name, value)| name.len() + value.len() + RECORD_OVERHEAD);
        self.key.map_or(0, <[u8]>::len)
            + self.value.len()
            + headers.sum::<usize>()
            + RECORD_OVERHEAD
    }
}

/// An acknowledgement.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stored {
    /// The record's partition.
    pub partition: i32,
    /// Its offset, if the broker told it.
    pub offset: Option<i64>,
    /// The broker that took it.
    pub broker: Address,
}

/// Why a record was not acknowledged.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SendError {
    /// It is not in the log, and never will be.
    #[error("{0}")]
    Failed(Error),
    /// It may be in the log, or get there later.
    #[error("{0}")]
    Unknown(Error),
}

/// How a batch ended, with its first record's offset.
pub(super) type Verdict = Watched<Option<Result<Stored, SendError>>>;

/// The outcome of one record. Dropping it does not take the record back.
pub struct Delivery {
    verdict: Rc<Verdict>,
    index: i32,
}

impl Future for Delivery {
    type Output = Result<Stored, SendError>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let outcome = self.verdict.poll(context, |it| it.clone());
        outcome.map_ok(|first| Stored {
            offset: first.offset.map(|it| it.saturating_add(self.index.into())),
            ..first
        })
    }
}

pub(super) struct Waiting {
    pub(super) records: Builder,
    opened: Instant,
    /// When it leaves at the latest, and when it is given up.
    pub(super) leaves: Instant,
    pub(super) deadline: Instant,
    is_shared: bool,
    /// Its share of the buffer.
    pub(super) size: usize,
    pub(super) verdict: Rc<Verdict>,
}

#[derive(Default)]
pub(super) struct Queue {
    pub(super) batches: VecDeque<Waiting>,
    has_lane: bool,
    pub(super) is_closed: bool,
}

/// What a producer shares with its lanes.
pub(super) struct Shared {
    pub(super) client: Client,
    pub(super) topic: String,
    pub(super) options: ProducerOptions,
    pub(super) queues: Vec<Watched<Queue>>,
    /// The bytes that wait or are in flight.
    pub(super) buffered: Watched<usize>,
    /// The id and the epoch that a broker gave it.
    pub(super) identity: Cell<Option<(i64, i16)>>,
}

/// Sends records to one topic. Once it is dropped, what it had taken is still sent.
pub struct Producer {
    shared: Rc<Shared>,
    /// The partition for records that have no other, and the bytes that it has had.
    turn: Cell<(usize, usize)>,
}

impl Producer {
    /// A producer for `topic`. Like [`Client::partitions`], it waits until that exists.
    pub async fn open(
        client: &Client,
        topic: &str,
        options: ProducerOptions,
    ) -> Result<Self, Error> {
        let partitions = client.partitions(topic).await?;
        let first = client.env.random_below(partitions as u64) as usize;
        let shared = Shared {
            client: client.clone(),
            topic: topic.to_owned(),
            options,
            queues: (0..partitions).map(|_| Watched::default()).collect(),
            buffered: Watched::default(),
            identity: Cell::new(None),
        };
        Ok(Self {
            shared: Rc::new(shared),
            turn: Cell::new((first, 0)),
        })
    }

    /// How many partitions the topic has.
    pub fn partitions(&self) -> i32 {
        self.shared.queues.len() as i32
    }

    /// Waits for room in the buffer, and takes `record`. Cancelling this sends nothing.
    pub async fn send(&self, record: Outgoing<'_>) -> Delivery {
        let (size, limit) = (record.size(), self.shared.options.buffer_bytes);
        let reserve =
            |used: &mut usize| (*used == 0 || *used + size <= limit).then(|| *used += size);
        self.shared.buffered.when(reserve).await;
        let partition = self.partition_for(&record);
        let Some(queue) = self.shared.queues.get(partition) else {
            self.shared.buffered.update(|used| *used -= size);
            let verdict = Rc::<Verdict>::default();
            let error = crate::ResponseError::UnknownTopicOrPartition.into();
            verdict.update(|it| *it = Some(Err(SendError::Failed(error))));
            return Delivery { verdict, index: 0 };
        };
        queue.update(|queue| {
            if !std::mem::replace(&mut queue.has_lane, true) {
                let lane = Lane::new(self.shared.clone(), partition);
                self.shared.client.env.spawn(lane.run());
            }
            self.append(&mut queue.batches, record, size)
        })
    }

    /// Waits until every record taken has its outcome.
    pub async fn flush(&self) {
        let is_empty = |used: &mut usize| (*used == 0).then_some(());
        self.shared.buffered.when(is_empty).await;
    }

    fn partition_for(&self, record: &Outgoing<'_>) -> usize {
        let partitions = self.shared.queues.len();
        match (record.partition, record.key) {
            (Some(partition), _) => partition as usize,
            (None, Some(key)) => (murmur2(key) & 0x7fff_ffff) as usize % partitions,
            (None, None) => {
                let (partition, had) = self.turn.get();
                self.turn.set(match had + record.size() {
                    had if had < self.shared.options.batch_bytes => (partition, had),
                    _ => ((partition + 1) % partitions, 0),
                });
                partition
            }
        }
    }

    fn append(
        &self,
        batches: &mut VecDeque<Waiting>,
        record: Outgoing<'_>,
        size: usize,
    ) -> Delivery {
        let (env, options) = (&self.shared.client.env, &self.shared.options);
        let now = env.now();
        let has_room = |batch: &Waiting| {
            batch.is_shared
                && batch.size + size <= options.batch_bytes
                && now - batch.opened <= options.delivery_timeout / OPEN_PART
        };
        let is_shared = record.deadline.is_none();
        if !(is_shared && batches.back().is_some_and(has_room)) {
            batches.push_back(Waiting {
                records: Builder::default(),
                opened: now,
                leaves: if is_shared { now + options.linger } else { now },
                deadline: record.deadline.unwrap_or(now + options.delivery_timeout),
                is_shared,
                size: 0,
                verdict: Rc::default(),
            });
        }
        let batch = batches.back_mut().expect("one has room");
        let (time, index) = (env.wall_clock().as_millis(), batch.records.record_count());
        let (key, value) = (record.key, Some(record.value));
        batch
            .records
            .push_with_headers(time as i64, key, value, record.headers);
        batch.size += size;
        Delivery {
            verdict: batch.verdict.clone(),
            index,
        }
    }
}

impl Drop for Producer {
    fn drop(&mut self) {
        for queue in &self.shared.queues {
            queue.update(|queue| queue.is_closed = true);
        }
    }
}

/// MurmurHash2 with Kafka's seed, by which its Java client places keys.
fn murmur2(key: &[u8]) -> u32 {
    const MIX: u32 = 0x5bd1_e995;
    let (words, tail) = key.as_chunks();
    let mut hash = words
        .iter()
        .fold(0x9747_b28c ^ key.len() as u32, |hash, word| {
            let word = u32::from_le_bytes(*word).wrapping_mul(MIX);
            hash.wrapping_mul(MIX) ^ (word ^ word >> 24).wrapping_mul(MIX)
        });
    if !tail.is_empty() {
        let tail = tail
            .iter()
            .rfold(0, |word, &byte| word << 8 | u32::from(byte));
        hash = (hash ^ tail).wrapping_mul(MIX);
    }
    hash = (hash ^ hash >> 13).wrapping_mul(MIX);
    hash ^ hash >> 15
}

#[cfg(test)]
mod tests {
    #[test]
    fn keys_hash_as_in_kafkas_java_client() {
        let hashes = ["21", "foobar", "abc"].map(|key| super::murmur2(key.as_bytes()) as i32);
        assert_eq!(hashes, [-973_932_308, -790_332_482, 479_470_107]);
    }
}
