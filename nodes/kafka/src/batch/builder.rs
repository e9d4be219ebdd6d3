//! Writing an uncompressed batch.

use bytes::Bytes;

use super::*;

/// Room for the header and a few small records.
const FIRST_CAPACITY: usize = 256;

/// A record's place among those that one idempotent producer sends to one partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sequence {
    /// The id that a broker gave the producer.
    pub producer_id: i64,
    /// Rises when the producer starts its sequences again.
    pub producer_epoch: i16,
    /// The record's number, from 0.
    pub base: i32,
}

impl Sequence {
    /// Record number `base` of a producer.
    pub fn new(producer_id: i64, producer_epoch: i16, base: i32) -> Self {
        Self {
            producer_id,
            producer_epoch,
            base,
        }
    }

    /// The place `records` further on. After `i32::MAX` comes 0.
    pub fn after(self, records: i32) -> Self {
        let base = self.base.wrapping_add(records) & i32::MAX;
        Self { base, ..self }
    }
}

/// A batch that records are being added to.
#[derive(Clone, Debug)]
pub struct Builder {
    bytes: Vec<u8>,
    count: i32,
    base_timestamp: i64,
    max_timestamp: i64,
}

impl Default for Builder {
    fn default() -> Self {
        let mut bytes = Vec::with_capacity(FIRST_CAPACITY);
        bytes.resize(HEADER_SIZE, 0);
        Self {
            bytes,
            count: 0,
            base_timestamp: -1,
            max_timestamp: -1,
        }
    }
}

impl Builder {
    /// Adds a record made at `timestamp`, in milliseconds since 1970.
    pub fn push(&mut self, timestamp: i64, key: Option<&[u8]>, value: Option<&[u8]>) {
        self.push_with_headers(timestamp, key, value, &[]);
    }

    /// The same, with headers: each a name and a value.
    pub fn push_with_headers(
        &mut self,
        timestamp: i64,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        headers: &[(&str, &[u8])],
    ) {
        if self.count == 0 {
            self.base_timestamp = timestamp;
        }
        self.max_timestamp = self.max_timestamp.max(timestamp);
        let time_delta = timestamp.wrapping_sub(self.base_timestamp);
        let (offset_delta, header_count) = (self.count.into(), headers.len() as i64);
        let header_fields = || {
            headers
                .iter()
                .flat_map(|&(name, value)| [name.as_bytes(), value])
        };
        let size = 1
            + varint_size(time_delta)
            + varint_size(offset_delta)
            + field_size(key)
            + field_size(value)
            + varint_size(header_count)
            + header_fields().map(Some).map(field_size).sum::<usize>();
        self.bytes.reserve(varint_size(size as i64) + size);
        self.put_varint(size as i64);
        self.bytes.push(0); // attributes
        self.put_varint(time_delta);
        self.put_varint(offset_delta);
        self.put_field(key);
        self.put_field(value);
        self.put_varint(header_count);
        header_fields().for_each(|field| self.put_field(Some(field)));
        self.count += 1;
    }

    /// The bytes in the batch so far.
    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    /// The records in the batch so far.
    pub fn record_count(&self) -> i32 {
        self.count
    }

    /// The batch, at offset 0. An idempotent producer gives its first record's `sequence`.
    pub fn finish(mut self, sequence: Option<Sequence>) -> Bytes {
        let length = i32::try_from(self.size() - LEADER_EPOCH).expect("batches are under 2 GiB");
        let bytes = &mut self.bytes[..];
        stamp(bytes, 0, -1);
        put(bytes, LENGTH, length.to_be_bytes());
        put(bytes, MAGIC, [FORMAT]);
        put(bytes, LAST_OFFSET_DELTA, (self.count - 1).to_be_bytes());
        put(bytes, BASE_TIMESTAMP, self.base_timestamp.to_be_bytes());
        put(bytes, MAX_TIMESTAMP, self.max_timestamp.to_be_bytes());
        put(bytes, RECORD_COUNT, self.count.to_be_bytes());
        seal(bytes, sequence);
        self.bytes.into()
    }

    #[inline]
    fn put_field(&mut self, field: Option<&[u8]>) {
        self.put_varint(field.map_or(-1, |bytes| bytes.len() as i64));
        self.bytes.extend_from_slice(field.unwrap_or_default());
    }

    #[inline]
    fn put_varint(&mut self, number: i64) {
        let mut bits = zigzag(number);
        while bits >= 0x80 {
            self.bytes.push(bits as u8 | 0x80);
            bits >>= 7;
        }
        self.bytes.push(bits as u8);
    }
}

/// Writes whose batch this is, and then its CRC.
pub(crate) fn seal(bytes: &mut [u8], sequence: Option<Sequence>) {
    let sequence = sequence.unwrap_or(Sequence::new(-1, -1, -1));
    put(bytes, PRODUCER_ID, sequence.producer_id.to_be_bytes());
    put(bytes, PRODUCER_EPOCH, sequence.producer_epoch.to_be_bytes());
    put(bytes, BASE_SEQUENCE, sequence.base.to_be_bytes());
    sign(bytes);
}

fn zigzag(number: i64) -> u64 {
    ((number << 1) ^ (number >> 63)) as u64
}

fn varint_size(number: i64) -> usize {
    (zigzag(number) | 1).ilog2() as usize / 7 + 1
}

fn field_size(field: Option<&[u8]>) -> usize {
    field.map_or(1, |bytes| varint_size(bytes.len() as i64) + bytes.len())
}
