//! Record batches, in Kafka's format 2: what producers send, logs keep and consumers fetch.
//!
//! A batch is a header of 61 bytes and then its records, which may be compressed as one block.
//! The CRC-32C covers everything after itself. The base offset and the leader's epoch come
//! before it, so a leader [`stamp`]s them without touching the rest.

mod builder;
mod codecs;
mod records;
#[cfg(test)]
mod tests;

use kafka_protocol::ResponseError;

pub(crate) use self::builder::seal;
pub use self::{
    builder::{Builder, Sequence},
    codecs::MAX_DECOMPRESSED,
    records::{Record, Records},
};

/// The size of a batch with no records.
pub const HEADER_SIZE: usize = 61;

// Where each field of the header starts.
const BASE_OFFSET: usize = 0;
const LENGTH: usize = 8;
const LEADER_EPOCH: usize = 12;
const MAGIC: usize = 16;
const CRC: usize = 17;
const ATTRIBUTES: usize = 21;
const LAST_OFFSET_DELTA: usize = 23;
const BASE_TIMESTAMP: usize = 27;
const MAX_TIMESTAMP: usize = 35;
const PRODUCER_ID: usize = 43;
const PRODUCER_EPOCH: usize = 51;
const BASE_SEQUENCE: usize = 53;
const RECORD_COUNT: usize = 57;

const FORMAT: u8 = 2;
const CODEC_BITS: u8 = 0b111;
const TRANSACTIONAL_BIT: u8 = 1 << 4;
const CONTROL_BIT: u8 = 1 << 5;

/// Why bytes are not a batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BatchError {
    /// The bytes end before the batch does. The last batch of a fetch may.
    #[error("the batch is cut short")]
    Truncated,
    /// The length field is smaller than a header.
    #[error("the batch's length is less than its header")]
    Length,
    /// The batch is in one of the formats from before Kafka 0.11, or in none.
    #[error("the batch is in format {0}, and only format 2 is supported")]
    Format(u8),
    /// The CRC does not match.
    #[error("the batch's checksum is wrong")]
    Checksum,
    /// The attributes name no codec of Kafka's.
    #[error("the batch's compression codec, {0}, is unknown")]
    Codec(u8),
    /// The records are malformed, or are not those that the header counts.
    #[error("the batch's records do not match its header")]
    Records,
    /// The records were asked for, but are compressed.
    #[error("the batch is compressed")]
    Compressed,
    /// The records decompress to more than [`MAX_DECOMPRESSED`].
    #[error("the batch's records decompress to more than 32 MiB")]
    TooLarge,
}

impl BatchError {
    /// What a broker answers.
    pub fn response(self) -> ResponseError {
        match self {
            Self::Truncated | Self::Length | Self::Checksum => ResponseError::CorruptMessage,
            Self::Format(_) => ResponseError::UnsupportedForMessageFormat,
            Self::Codec(_) | Self::Compressed => ResponseError::UnsupportedCompressionType,
            Self::Records => ResponseError::InvalidRecord,
            Self::TooLarge => ResponseError::MessageTooLarge,
        }
    }
}

/// A view of a batch's header. It needs only the first [`HEADER_SIZE`] bytes.
#[derive(Clone, Copy, Debug)]
pub struct Header<'a>(&'a [u8; HEADER_SIZE]);

impl<'a> Header<'a> {
    /// The header that `bytes` start with.
    pub fn parse(bytes: &'a [u8]) -> Result<Self, BatchError> {
        if let Some(&format) = bytes.get(MAGIC).filter(|&&format| format != FORMAT) {
            return Err(BatchError::Format(format));
        }
        let header = Self(bytes.first_chunk().ok_or(BatchError::Truncated)?);
        if i32::from_be_bytes(header.field(LENGTH)) < (HEADER_SIZE - LEADER_EPOCH) as i32 {
            return Err(BatchError::Length);
        }
        Ok(header)
    }

    #[inline]
    fn field<const N: usize>(self, at: usize) -> [u8; N] {
        *self.0[at..]
            .first_chunk()
            .expect("fields are in the header")
    }

    fn flags(self) -> u8 {
        self.0[ATTRIBUTES + 1]
    }

    /// The bytes in the whole batch.
    pub fn size(self) -> usize {
        LEADER_EPOCH + u32::from_be_bytes(self.field(LENGTH)) as usize
    }

    /// The first record's offset.
    pub fn base_offset(self) -> i64 {
        i64::from_be_bytes(self.field(BASE_OFFSET))
    }

    /// The offset after the last record's.
    pub fn next_offset(self) -> i64 {
        let count = i64::from(self.last_offset_delta()) + 1;
        self.base_offset().saturating_add(count)
    }

    /// The last record's offset, less the first's.
    pub(crate) fn last_offset_delta(self) -> i32 {
        i32::from_be_bytes(self.field(LAST_OFFSET_DELTA))
    }

    /// How many records there are.
    pub fn record_count(self) -> i32 {
        i32::from_be_bytes(self.field(RECORD_COUNT))
    }

    /// The epoch of the leader that appended the batch.
    pub fn leader_epoch(self) -> i32 {
        i32::from_be_bytes(self.field(LEADER_EPOCH))
    }

    /// The first record's time, in milliseconds since 1970.
    pub fn base_timestamp(self) -> i64 {
        i64::from_be_bytes(self.field(BASE_TIMESTAMP))
    }

    /// The latest time of any record, as whoever wrote the header claims.
    pub fn max_timestamp(self) -> i64 {
        i64::from_be_bytes(self.field(MAX_TIMESTAMP))
    }

    /// The first record's place in its producer's sequence, if that producer is idempotent.
    pub fn sequence(self) -> Option<Sequence> {
        let producer_id = i64::from_be_bytes(self.field(PRODUCER_ID));
        (producer_id >= 0).then(|| Sequence {
            producer_id,
            producer_epoch: i16::from_be_bytes(self.field(PRODUCER_EPOCH)),
            base: i32::from_be_bytes(self.field(BASE_SEQUENCE)),
        })
    }

    /// Whether the records are compressed.
    pub fn is_compressed(self) -> bool {
        self.flags() & CODEC_BITS != 0
    }

    /// Whether the batch is part of a transaction, or marks the end of one.
    pub fn is_transactional(self) -> bool {
        self.flags() & (TRANSACTIONAL_BIT | CONTROL_BIT) != 0
    }
}

/// A view of one whole batch.
#[derive(Clone, Copy, Debug)]
pub struct Batch<'a> {
    header: Header<'a>,
    bytes: &'a [u8],
}

impl<'a> Batch<'a> {
    /// The batch that `bytes` start with. Only its format and length are checked.
    pub fn parse(bytes: &'a [u8]) -> Result<Self, BatchError> {
        let header = Header::parse(bytes)?;
        let bytes = bytes.get(..header.size()).ok_or(BatchError::Truncated)?;
        Ok(Self { header, bytes })
    }

    /// Its header.
    pub fn header(self) -> Header<'a> {
        self.header
    }

    /// All of it, with the header.
    pub fn bytes(self) -> &'a [u8] {
        self.bytes
    }

    /// Checks the CRC.
    pub fn verify_checksum(self) -> Result<(), BatchError> {
        let stated = u32::from_be_bytes(self.header.field(CRC));
        (crc32c::crc32c(&self.bytes[ATTRIBUTES..]) == stated)
            .then_some(())
            .ok_or(BatchError::Checksum)
    }

    /// Checks all that a leader must before it stores a producer's batch: the CRC, the codec,
    /// the count, and that the records parse and are numbered from 0. Gives the latest time of any
    /// record, whatever the header says.
    ///
    /// The bytes that are decompressed are taken from `allowance`. A request's batches share one,
    /// or a few kilobytes could keep a broker busy for minutes.
    pub fn validate(self, allowance: &mut usize) -> Result<i64, BatchError> {
        self.verify_checksum()?;
        let (header, count) = (self.header, self.header.record_count());
        if count < 1 || header.last_offset_delta() != count - 1 {
            return Err(BatchError::Records);
        }
        let (mut body, mut plain) = (&self.bytes[HEADER_SIZE..], Vec::new());
        if header.is_compressed() {
            if *allowance == 0 {
                return Err(BatchError::TooLarge);
            }
            // What a decoder did before it failed is not known, so a failure spends it all.
            let limit = std::mem::take(allowance);
            self.append_records(&mut plain, limit)?;
            (body, *allowance) = (&plain, limit - plain.len());
        }
        let (mut expected, mut newest) = (header.base_offset(), i64::MIN);
        for record in Records::new(header, body) {
            let record = record?;
            if record.offset != expected {
                return Err(BatchError::Records);
            }
            (expected, newest) = (expected.wrapping_add(1), newest.max(record.timestamp));
        }
        Ok(newest)
    }

    /// The latest time of any record, found by reading them all.
    pub fn newest_timestamp(self) -> Result<i64, BatchError> {
        self.validate(&mut { MAX_DECOMPRESSED })
    }

    /// Its records, unless they must be [decompressed](Self::decompress) first.
    pub fn records(self) -> Result<Records<'a>, BatchError> {
        if self.header.is_compressed() {
            return Err(BatchError::Compressed);
        }
        Ok(Records::new(self.header, &self.bytes[HEADER_SIZE..]))
    }
}

/// The batches that lie end to end in `bytes`. An error is the last item.
pub fn batches(mut bytes: &[u8]) -> impl Iterator<Item = Result<Batch<'_>, BatchError>> {
    std::iter::from_fn(move || {
        let batch = (!bytes.is_empty()).then(|| Batch::parse(bytes))?;
        bytes = batch.map_or(&[], |batch| &bytes[batch.bytes.len()..]);
        Some(batch)
    })
}

/// Gives the batch that `bytes` start with its place in a log. Its CRC stays right.
pub fn stamp(bytes: &mut [u8], base_offset: i64, leader_epoch: i32) {
    put(bytes, BASE_OFFSET, base_offset.to_be_bytes());
    put(bytes, LEADER_EPOCH, leader_epoch.to_be_bytes());
}

/// Corrects the [`Header::max_timestamp`] of the batch that fills `bytes`, and so its CRC.
pub fn set_max_timestamp(bytes: &mut [u8], timestamp: i64) {
    put(bytes, MAX_TIMESTAMP, timestamp.to_be_bytes());
    sign(bytes);
}

fn sign(bytes: &mut [u8]) {
    let crc = crc32c::crc32c(&bytes[ATTRIBUTES..]);
    put(bytes, CRC, crc.to_be_bytes());
}

fn put<const N: usize>(bytes: &mut [u8], at: usize, field: [u8; N]) {
    bytes[at..at + N].copy_from_slice(&field);
}
