//! The idempotent producers whose batches were refused a moment ago.
//!
//! A partition takes a producer that it does not know at any sequence number. But a producer sends
//! several batches without waiting. Were the first refused, say just before this broker came to
//! lead, and the second taken, the first could never be stored. So the second is refused as well.

use std::{collections::BTreeMap, time::Duration};

use caplab_env::Instant;
use caplab_kafka::batch::{Header, Sequence};
use xxhash_rust::xxh3::xxh3_64;

/// By then the producer has heard of the refusal, and sends the first batch again.
const MEMORY: Duration = Duration::from_secs(5);
const MOST: usize = 100_000;

/// A producer's id, the hash of a topic's name, and a partition.
type Lane = (i64, u64, i32);

/// The sequence number that follows each lane's last refused batch, and when that was refused.
#[derive(Default)]
pub(crate) struct Refusals(BTreeMap<Lane, (Sequence, Instant)>);

fn lane(topic: &str, partition: i32, first: Sequence) -> Lane {
    (first.producer_id, xxh3_64(topic.as_bytes()), partition)
}

impl Refusals {
    pub(crate) fn note(&mut self, topic: &str, partition: i32, batch: &[u8], now: Instant) {
        if let Ok(header) = Header::parse(batch)
            && let Some(first) = header.sequence()
            && self.0.len() < MOST
        {
            let next = first.after(header.record_count());
            self.0.insert(lane(topic, partition, first), (next, now));
        }
    }

    /// Whether the batch before the one that begins with `first` was refused.
    pub(crate) fn precede(&self, topic: &str, partition: i32, first: Sequence) -> bool {
        (self.0.get(&lane(topic, partition, first))).is_some_and(|it| it.0 == first)
    }

    pub(crate) fn expire(&mut self, now: Instant) {
        self.0.retain(|_, it| now - it.1 <= MEMORY);
    }
}
