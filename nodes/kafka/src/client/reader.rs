//! Reading one partition, outside any group.

use std::time::Duration;

use bytes::Bytes;
use caplab_env::Address;
use kafka_protocol::messages::{
    FetchRequest, ListOffsetsRequest,
    fetch_request::{FetchPartition, FetchTopic},
    list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic},
};

use super::{Client, Error, metadata::Route, millis};
use crate::{
    batch::{self, Batch, BatchError, Record},
    wire::check,
};

/// How long a reader that gets nothing believes that it talks to the leader.
const LEADER_AGE: Duration = Duration::from_secs(3);

/// A place in a partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Position {
    /// The oldest record that is kept.
    Earliest,
    /// The high watermark: after the newest record that may be read.
    Latest,
    /// The first record made at or after so many milliseconds since 1970. If none was, it is -1.
    Time(i64),
}

/// What one fetch brought.
#[derive(Clone, Debug)]
pub struct Fetched {
    /// The partition.
    pub partition: i32,
    /// The offset that was asked for.
    pub offset: i64,
    /// The offset to ask for next.
    pub next_offset: i64,
    /// The offset after the newest record that may be read.
    pub high_watermark: i64,
    /// The broker that answered.
    pub broker: Address,
    /// Why the offsets up to `next_offset` cannot be read: they are one batch that is damaged or
    /// too large. There are then no records.
    pub unreadable: Option<BatchError>,
    /// Each is valid, and not compressed.
    batches: Vec<Bytes>,
}

impl Fetched {
    /// The records from `offset` up to `next_offset`.
    pub fn records(&self) -> impl Iterator<Item = Record<'_>> {
        let batches = self.batches.iter().flat_map(|bytes| Batch::parse(bytes));
        let records = batches
            .flat_map(|batch| batch.records())
            .flatten()
            .flatten();
        records.skip_while(|record| record.offset < self.offset)
    }

    /// Whether the partition had nothing new.
    pub fn is_empty(&self) -> bool {
        self.next_offset == self.offset
    }

    /// Takes in the leading batches of `bytes` that can be read, or else passes over the first.
    fn accept(&mut self, bytes: &Bytes) {
        let mut inflated = 0;
        for batch in batch::batches(bytes).flatten() {
            match readable(batch, bytes) {
                Ok(plain) => {
                    inflated += plain.len().saturating_sub(batch.bytes().len());
                    self.batches.push(plain);
                }
                Err(error) if self.is_empty() => self.unreadable = Some(error),
                Err(_) => return,
            }
            self.next_offset = self.next_offset.max(batch.header().next_offset());
            if self.unreadable.is_some() || inflated > batch::MAX_DECOMPRESSED {
                return;
            }
        }
    }
}

/// `batch`, which lies in `response`, checked and not compressed.
fn readable(batch: Batch<'_>, response: &Bytes) -> Result<Bytes, BatchError> {
    batch.verify_checksum()?;
    let plain = match batch.header().is_compressed() {
        true => batch.decompress()?.into(),
        false => response.slice_ref(batch.bytes()),
    };
    Batch::parse(&plain)?
        .records()?
        .try_for_each(|record| record.map(drop))?;
    Ok(plain)
}

/// Reads one partition from its leader. Each call is one attempt: see [`Client::retry`].
pub struct Reader {
    route: Route,
    /// The most that a fetch brings, unless its first batch is larger. It starts as 1 MiB.
    pub max_bytes: i32,
}

impl Reader {
    /// A reader of `partition` of `topic`.
    pub fn new(client: &Client, topic: &str, partition: i32) -> Self {
        Self {
            route: Route::new(client, topic, partition),
            max_bytes: 1 << 20,
        }
    }

    /// The offset of `position`.
    pub async fn offset(&mut self, position: Position) -> Result<i64, Error> {
        let timestamp = match position {
            Position::Earliest => -2,
            Position::Latest => -1,
            Position::Time(time) => time.max(0),
        };
        let partition = ListOffsetsPartition::default()
            .with_partition_index(self.route.partition)
            .with_timestamp(timestamp);
        let topic = ListOffsetsTopic::default()
            .with_name(self.route.topic.clone())
            .with_partitions(vec![partition]);
        let request = ListOffsetsRequest::default()
            .with_replica_id((-1).into())
            .with_topics(vec![topic]);
        let mut connection = self.route.take().await?;
        let response = connection.call(&request, Duration::ZERO).await?;
        let answer = connection.only(response.topics.into_iter().flat_map(|it| it.partitions))?;
        check(answer.error_code)?;
        self.route.give_back(connection);
        Ok(answer.offset)
    }

    /// The records from `offset` on. If there are none yet, the broker waits up to `wait`.
    pub async fn fetch(&mut self, offset: i64, wait: Duration) -> Result<Fetched, Error> {
        let partition = FetchPartition::default()
            .with_partition(self.route.partition)
            .with_fetch_offset(offset)
            .with_partition_max_bytes(self.max_bytes);
        let topic = FetchTopic::default()
            .with_topic(self.route.topic.clone())
            .with_partitions(vec![partition]);
        let request = FetchRequest::default()
            .with_max_wait_ms(millis(wait))
            .with_min_bytes(1)
            .with_max_bytes(self.max_bytes)
            .with_topics(vec![topic]);
        let mut connection = self.route.take().await?;
        let response = connection.call(&request, wait).await?;
        check(response.error_code)?;
        let answer =
            connection.only(response.responses.into_iter().flat_map(|it| it.partitions))?;
        check(answer.error_code)?;
        let mut fetched = Fetched {
            partition: self.route.partition,
            offset,
            next_offset: offset,
            high_watermark: answer.high_watermark,
            broker: connection.address().clone(),
            unreadable: None,
            batches: Vec::new(),
        };
        fetched.accept(&answer.records.unwrap_or_default());
        self.route.give_back(connection);
        if fetched.is_empty() {
            self.route.confirm_every(LEADER_AGE).await;
        }
        Ok(fetched)
    }
}
