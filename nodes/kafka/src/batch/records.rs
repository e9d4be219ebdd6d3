//! Reading the records of an uncompressed batch.
//!
//! A record is its length, an unused byte, its time and offset as differences from the batch's,
//! a key, a value and headers. Numbers are zigzag varints, and a length of -1 means null.

use super::{BatchError, Header};

/// One record, borrowed from its batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Record<'a> {
    /// Its place in the partition.
    pub offset: i64,
    /// Milliseconds since 1970, by its producer's clock.
    pub timestamp: i64,
    /// Its key, unless that is null.
    pub key: Option<&'a [u8]>,
    /// Its value, unless that is null.
    pub value: Option<&'a [u8]>,
    /// Its headers, one after the other.
    headers: &'a [u8],
}

impl<'a> Record<'a> {
    /// The value of its first header called `name`. A null value is empty.
    pub fn header(&self, name: &str) -> Option<&'a [u8]> {
        let mut rest = self.headers;
        std::iter::from_fn(|| header(&mut rest))
            .find_map(|(key, value)| (key == name.as_bytes()).then_some(value))
    }
}

/// The records of a batch. An error is the last item.
#[derive(Clone, Debug)]
pub struct Records<'a> {
    base_offset: i64,
    base_timestamp: i64,
    left: i32,
    rest: &'a [u8],
}

impl<'a> Records<'a> {
    pub(super) fn new(header: Header<'_>, body: &'a [u8]) -> Self {
        Self {
            base_offset: header.base_offset(),
            base_timestamp: header.base_timestamp(),
            left: header.record_count(),
            rest: body,
        }
    }

    #[inline]
    fn take(&mut self) -> Option<Record<'a>> {
        self.left = self.left.checked_sub(1).filter(|&left| left >= 0)?;
        let fields = &mut nullable(&mut self.rest)??.get(1..)?;
        let timestamp = self.base_timestamp.wrapping_add(varint(fields)?);
        let offset = self.base_offset.wrapping_add(varint(fields)?);
        let (key, value) = (nullable(fields)?, nullable(fields)?);
        let header_count = u64::try_from(varint(fields)?).ok()?;
        let record = Record {
            offset,
            timestamp,
            key,
            value,
            headers: fields,
        };
        for _ in 0..header_count {
            header(fields)?;
        }
        fields.is_empty().then_some(record)
    }
}

impl<'a> Iterator for Records<'a> {
    type Item = Result<Record<'a>, BatchError>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        if self.left == 0 && self.rest.is_empty() {
            return None;
        }
        let record = self.take();
        if record.is_none() {
            (self.left, self.rest) = (0, &[]);
        }
        Some(record.ok_or(BatchError::Records))
    }
}

#[inline]
fn varint(bytes: &mut &[u8]) -> Option<i64> {
    let (mut zigzag, mut shift) = (0u64, 0);
    while shift < u64::BITS {
        let (&byte, rest) = bytes.split_first()?;
        *bytes = rest;
        zigzag |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64));
        }
        shift += 7;
    }
    None
}

/// Bytes after their length. The outer `None` is malformed input, the inner one is null.
#[inline]
fn nullable<'a>(bytes: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    let length = match varint(bytes)? {
        -1 => return Some(None),
        length => usize::try_from(length).ok()?,
    };
    let (field, rest) = bytes.split_at_checked(length)?;
    *bytes = rest;
    Some(Some(field))
}

fn header<'a>(bytes: &mut &'a [u8]) -> Option<(&'a [u8], &'a [u8])> {
    Some((nullable(bytes)??, nullable(bytes)?.unwrap_or_default()))
}
