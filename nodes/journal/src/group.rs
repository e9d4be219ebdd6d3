//! The bytes of a segment: groups of records, each laid over whole sectors.
//!
//! A group never shares a sector with another, so a torn write cannot harm an earlier one. Its
//! data sectors are followed by their parity. Every sector checks itself, and its checksum covers
//! its place in the journal, so neither a stale sector nor a record's body can pass for one.

use std::{borrow::Cow, ops::Range};

use bytes::{Buf, Bytes};

use crate::Record;

pub(crate) const SECTOR: usize = 512;
/// A body's length, and the tag.
pub(crate) const RECORD_HEADER: usize = 12;
/// The checksum, then [`Header`].
const SECTOR_HEADER: usize = 16;
const PAYLOAD: usize = SECTOR - SECTOR_HEADER;

/// A sector's address: its segment's number, and its own within the file.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Place {
    pub(crate) segment: u64,
    pub(crate) sector: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Header {
    /// How many of the file's sectors were synced before this one was written.
    pub(crate) synced: u32,
    /// The first sector of the group.
    pub(crate) start: u32,
    /// The bytes of records in the group.
    length: u32,
}

impl Header {
    /// The sector after the group's last.
    pub(crate) fn end(&self) -> u32 {
        match self.length.div_ceil(PAYLOAD as u32) {
            0 => self.start,
            data => self.start.saturating_add(data + 1),
        }
    }
}

fn checksum(place: Place, sector: &[u8]) -> [u8; 4] {
    let seed = (place.segment as u32).wrapping_mul(0x9e37_79b1) ^ place.sector;
    let mut hasher = crc32fast::Hasher::new_with_initial(seed);
    hasher.update(&sector[4..]);
    hasher.finalize().to_le_bytes()
}

fn xor(into: &mut [u8], other: &[u8]) {
    into.iter_mut().zip(other).for_each(|(a, b)| *a ^= b);
}

/// How many of `records` fit in `limit` bytes. The first always does.
pub(crate) fn count_within<'a>(
    records: impl IntoIterator<Item = &'a Record>,
    limit: usize,
) -> usize {
    let mut total = 0;
    let fitting = records.into_iter().take_while(|record| {
        let first = total == 0;
        total += record.size();
        first || total <= limit
    });
    fitting.count()
}

/// The bytes that `records` take as one group.
pub(crate) fn encoded_size(records: &[Record]) -> usize {
    let length: usize = records.iter().map(Record::size).sum();
    (length.div_ceil(PAYLOAD) + 1) * SECTOR
}

/// Adds `records` to `out` as one group that will lie at `place`.
pub(crate) fn encode(out: &mut Vec<u8>, place: Place, synced: u32, records: &[Record]) {
    let length: usize = records.iter().map(Record::size).sum();
    let begin = out.len();
    out.resize(begin + encoded_size(records), 0);
    let group = &mut out[begin..];

    let mut filled = 0;
    let mut put = |mut bytes: &[u8]| {
        while !bytes.is_empty() {
            let (sector, offset) = (filled / PAYLOAD, filled % PAYLOAD);
            let (now, later) = bytes.split_at(bytes.len().min(PAYLOAD - offset));
            group[sector * SECTOR + SECTOR_HEADER + offset..][..now.len()].copy_from_slice(now);
            filled += now.len();
            bytes = later;
        }
    };
    for record in records {
        put(&(record.body.len() as u32).to_le_bytes());
        put(&record.tag.to_le_bytes());
        put(&record.body);
    }

    let (data, parity) = group.split_at_mut(group.len() - SECTOR);
    for sector in data.chunks_exact(SECTOR) {
        xor(parity, sector);
    }
    for (bytes, sector) in group.chunks_exact_mut(SECTOR).zip(place.sector..) {
        bytes[4..8].copy_from_slice(&synced.to_le_bytes());
        bytes[8..12].copy_from_slice(&place.sector.to_le_bytes());
        bytes[12..16].copy_from_slice(&(length as u32).to_le_bytes());
        let checksum = checksum(Place { sector, ..place }, bytes);
        bytes[..4].copy_from_slice(&checksum);
    }
}

/// A group that was read back.
#[derive(Debug)]
pub(crate) struct Group {
    pub(crate) records: Vec<Record>,
    /// The sector after its last.
    pub(crate) end: u32,
    /// Whether a data sector had to be rebuilt from parity.
    pub(crate) mended: bool,
}

/// Part of a segment file. Each sector is checked as it is used.
pub(crate) struct Sectors<B = Bytes> {
    bytes: B,
    first: Place,
}

impl<B: AsRef<[u8]>> Sectors<B> {
    /// Those in `bytes`, which were read from `place`.
    pub(crate) fn at(bytes: B, place: Place) -> Self {
        Self {
            bytes,
            first: place,
        }
    }

    fn count(&self) -> u32 {
        (self.bytes.as_ref().len() / SECTOR) as u32
    }

    /// The header of the last intact sector. No earlier one vouches for more as synced.
    pub(crate) fn last_header(&self) -> Option<Header> {
        let sectors = self.first.sector..self.first.sector + self.count();
        sectors.rev().find_map(|it| Some(self.sector(it)?.0))
    }

    /// The sector after the last one that is not all zeros, or 0.
    pub(crate) fn used(&self) -> u32 {
        let is_used = |sector: &[u8]| *sector != [0; SECTOR][..sector.len()];
        let last = self.bytes.as_ref().chunks(SECTOR).rposition(is_used);
        last.map_or(0, |offset| self.first.sector + offset as u32 + 1)
    }

    /// The header of the group that begins at sector `start`.
    pub(crate) fn group_header(&self, start: u32) -> Option<Header> {
        let (header, _) = self.sector(start).or_else(|| self.sector(start + 1))?;
        (header.start == start).then_some(header)
    }

    /// The header and the payload of a sector, if it is intact.
    fn sector(&self, sector: u32) -> Option<(Header, &[u8])> {
        let offset = sector.checked_sub(self.first.sector)? as usize * SECTOR;
        let bytes = self.bytes.as_ref().get(offset..offset + SECTOR)?;
        let mut fields = &bytes[4..];
        let header = Header {
            synced: fields.get_u32_le(),
            start: fields.get_u32_le(),
            length: fields.get_u32_le(),
        };
        let place = Place {
            sector,
            ..self.first
        };
        // No group is empty, so padding needs no checksum.
        (header.length > 0 && bytes[..4] == checksum(place, bytes)).then_some((header, fields))
    }

    /// The group that begins at sector `start`, unless two of its sectors are bad.
    pub(crate) fn group(&self, start: u32) -> Option<Group> {
        let (payload, end, mended) = self.payload(start)?;
        let mut records = Vec::new();
        let payload = Bytes::from(payload.into_owned());
        for_each_record(&payload, |tag, body| {
            records.push(Record::new(tag, payload.slice(body)))
        })?;
        Some(Group {
            records,
            end,
            mended,
        })
    }

    /// Adds the tags of that group's records to `tags`, and gives the sector after its last.
    pub(crate) fn group_tags(&self, start: u32, tags: &mut Vec<u64>) -> Option<u32> {
        let (payload, end, _) = self.payload(start)?;
        for_each_record(&payload, |_, _| {})?;
        for_each_record(&payload, |tag, _| tags.push(tag))?;
        Some(end)
    }

    /// That group's records in one piece, the sector after its last, and whether it was mended.
    fn payload(&self, start: u32) -> Option<(Cow<'_, [u8]>, u32, bool)> {
        let header = match self.sector(start) {
            Some((header, bytes)) if header.start == start && header.length as usize <= PAYLOAD => {
                return Some((bytes[..header.length as usize].into(), header.end(), false));
            }
            _ => self.group_header(start)?,
        };
        let end = header.end();
        if end - start > self.count() + 1 {
            return None;
        }
        let intact = |sector| self.sector(sector).filter(|it| it.0 == header);

        let length = header.length as usize;
        let mut payload = Vec::with_capacity(length);
        let mut mended = false;
        for sector in start..end - 1 {
            let used = PAYLOAD.min(length - payload.len());
            if let Some((_, bytes)) = intact(sector) {
                payload.extend_from_slice(&bytes[..used]);
                continue;
            }
            let mut rebuilt = [0; PAYLOAD];
            for other in (start..end).filter(|other| *other != sector) {
                xor(&mut rebuilt, intact(other)?.1);
            }
            payload.extend_from_slice(&rebuilt[..used]);
            mended = true;
        }
        Some((payload.into(), end, mended))
    }
}

/// Shows `visit` each record's tag, and where its body lies. `None` if the last is cut short.
fn for_each_record(payload: &[u8], mut visit: impl FnMut(u64, Range<usize>)) -> Option<()> {
    let mut rest = payload;
    while !rest.is_empty() {
        let length = rest.try_get_u32_le().ok()? as usize;
        let tag = rest.try_get_u64_le().ok()?;
        let start = payload.len() - rest.len();
        rest = rest.get(length..)?;
        visit(tag, start..start + length);
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, sample::Index, test_runner::RngSeed};

    use super::*;

    const PLACE: Place = Place {
        segment: 7,
        sector: 40,
    };

    fn records() -> impl Strategy<Value = Vec<Record>> {
        let record = (any::<u64>(), vec(any::<u8>(), 0..700));
        vec(record.prop_map(|(tag, body)| Record::new(tag, body)), 1..5)
    }

    fn encoded(records: &[Record]) -> Vec<u8> {
        let mut bytes = Vec::new();
        encode(&mut bytes, PLACE, 38, records);
        bytes
    }

    fn decoded(bytes: Vec<u8>) -> Option<Group> {
        Sectors::at(bytes, PLACE).group(PLACE.sector)
    }

    #[test]
    fn a_group_is_valid_only_where_it_was_written() {
        let bytes = Bytes::from(encoded(&[Record::new(1, "moved")]));
        let header = Sectors::at(bytes.clone(), PLACE).last_header();
        assert_eq!(header.unwrap().synced, 38);
        for (segment, sector) in [(8, 40), (7, 42)] {
            let sectors = Sectors::at(bytes.clone(), Place { segment, sector });
            assert!(sectors.group(sector).is_none());
            assert_eq!(sectors.last_header(), None);
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn records_round_trip(records in records()) {
            let bytes = encoded(&records);
            let end = PLACE.sector + (bytes.len() / SECTOR) as u32;
            let group = decoded(bytes).unwrap();
            prop_assert_eq!((group.records, group.end, group.mended), (records, end, false));
        }

        #[test]
        fn one_bad_sector_is_mended(records in records(), at: Index, flip in 1..=255u8) {
            let mut bytes = encoded(&records);
            let at = at.index(bytes.len());
            bytes[at] ^= flip;
            let in_data = at < bytes.len() - SECTOR;
            let group = decoded(bytes).unwrap();
            prop_assert_eq!((group.records, group.mended), (records, in_data));
        }

        #[test]
        fn two_bad_sectors_lose_the_group(records in records(), one: Index, step: Index) {
            let mut bytes = encoded(&records);
            let count = bytes.len() / SECTOR;
            let one = one.index(count);
            let other = (one + 1 + step.index(count - 1)) % count;
            bytes[one * SECTOR..][..SECTOR].fill(0);
            bytes[other * SECTOR + 99] ^= 1;
            prop_assert!(decoded(bytes).is_none());
        }

        #[test]
        fn arbitrary_bytes_are_no_group(bytes in vec(any::<u8>(), 0..2000)) {
            prop_assert!(decoded(bytes).is_none());
        }
    }
}
