//! Lists of millions of small records, of which a report shows few. They are kept packed.

use std::{fmt::Debug, hash::Hash, ops::Range};

use rustc_hash::FxHashMap;

/// How many records are packed together.
const PAGE: usize = 4096;

/// A record that [`Details`] can pack.
pub trait Detail: Clone {
    /// What many records have in common, which is stored once.
    type Common: Clone + Debug + Eq + Hash;

    /// When it happened.
    fn time(&self) -> u64;

    /// Writes what is its own but for its time, and gives the rest.
    fn pack(self, out: &mut Vec<u8>) -> Self::Common;

    /// Reads what [`pack`](Self::pack) wrote from the front of `bytes`.
    fn unpack(time: u64, common: Self::Common, bytes: &mut &[u8]) -> Self;
}

/// Records in the order of their times, at a few bytes each.
#[derive(Clone, Debug)]
pub struct Details<T: Detail> {
    pages: Vec<Page>,
    /// Those that do not fill a page yet.
    newest: Vec<T>,
    commons: Vec<T::Common>,
    numbers_of_commons: FxHashMap<T::Common, u64>,
}

#[derive(Clone, Debug)]
struct Page {
    last_time: u64,
    /// For each record, the time since the one before it, and the number of its common part.
    heads: Box<[u8]>,
    /// What the records wrote. Times do not compress, and would hide the repeats in this.
    compressed_bodies: Box<[u8]>,
}

impl<T: Detail> Default for Details<T> {
    fn default() -> Self {
        Self {
            pages: Vec::new(),
            newest: Vec::new(),
            commons: Vec::new(),
            numbers_of_commons: FxHashMap::default(),
        }
    }
}

impl<T: Detail> Details<T> {
    /// How many there are.
    pub fn len(&self) -> usize {
        self.pages.len() * PAGE + self.newest.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The time of the last.
    pub fn last_time(&self) -> Option<u64> {
        self.newest.last().map(T::time)
    }

    /// How many happened before `time`.
    pub fn count_before(&self, time: u64) -> usize {
        let page = self.pages.partition_point(|it| it.last_time < time);
        page * PAGE + self.page(page).partition_point(|it| it.time() < time)
    }

    /// All of them.
    pub fn iter(&self) -> impl Iterator<Item = T> + Clone {
        self.range(0..self.len())
    }

    /// Those at `positions`.
    pub fn range(&self, positions: Range<usize>) -> impl Iterator<Item = T> + Clone {
        let pages = positions.start / PAGE..=self.pages.len();
        let records = pages.flat_map(|it| self.page(it));
        records.skip(positions.start % PAGE).take(positions.len())
    }

    pub(crate) fn push(&mut self, record: T) {
        if self.newest.len() == PAGE {
            self.pack_newest();
        }
        self.newest.push(record);
    }

    /// The record at `position`, unless it has been packed.
    pub(crate) fn get_mut(&mut self, position: usize) -> Option<&mut T> {
        (self.newest).get_mut(position.checked_sub(self.pages.len() * PAGE)?)
    }

    fn pack_newest(&mut self) {
        let (mut heads, mut bodies, mut last_time) = (Vec::new(), Vec::new(), 0);
        for record in self.newest.drain(..) {
            write_number(record.time().wrapping_sub(last_time), &mut heads);
            last_time = record.time();
            let number = self.numbers_of_commons.entry(record.pack(&mut bodies));
            let number = number.or_insert_with_key(|common| {
                self.commons.push(common.clone());
                self.commons.len() as u64 - 1
            });
            write_number(*number, &mut heads);
        }
        self.pages.push(Page {
            last_time,
            heads: heads[..].into(),
            compressed_bodies: lz4_flex::compress_prepend_size(&bodies)[..].into(),
        });
    }

    fn page(&self, number: usize) -> Vec<T> {
        let Some(page) = self.pages.get(number) else {
            return self.newest.clone();
        };
        let bodies = lz4_flex::decompress_size_prepended(&page.compressed_bodies);
        let bodies = bodies.expect("it was compressed here");
        let (mut heads, mut bodies, mut time) = (&page.heads[..], &bodies[..], 0_u64);
        let unpack = |_| {
            time = time.wrapping_add(read_number(&mut heads));
            let common = self.commons[read_number(&mut heads) as usize].clone();
            T::unpack(time, common, &mut bodies)
        };
        (0..PAGE).map(unpack).collect()
    }
}

/// Writes a varint: seven bits in each byte, whose eighth says that more follow.
pub(crate) fn write_number(mut number: u64, out: &mut Vec<u8>) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

pub(crate) fn read_number(bytes: &mut &[u8]) -> u64 {
    let (mut number, mut shift) = (0, 0);
    while let Some(byte) = bytes.split_off_first() {
        number |= u64::from(byte & 0x7f) << shift;
        shift += 7;
        if *byte < 0x80 {
            break;
        }
    }
    number
}

#[cfg(test)]
mod tests {
    use caplab_faults::Topology;

    use super::*;
    use crate::{Message, Messages, Position};

    #[test]
    fn records_are_found_by_position_and_by_time_across_pages() {
        let topology = Topology::new(3, &["store"]);
        let position = |it: u64| Position {
            time: it / 3 * 1_000,
            place: topology.process(0, 1 + it as usize % 3),
            index: u64::MAX >> (it % 64),
        };
        for length in [0, PAGE, 2 * PAGE + 5] {
            let all = Vec::from_iter((0..length as u64).map(position));
            let mut details = Details::default();
            all.iter().for_each(|it| details.push(*it));
            assert_eq!(Vec::from_iter(details.iter()), all);
            assert_eq!(details.last_time(), all.last().map(|it| it.time));
            let end = length.saturating_sub(7)..length;
            assert_eq!(Vec::from_iter(details.range(end.clone())), all[end]);
            for time in [0, 1, PAGE as u64 / 3 * 1_000, 2_000_000, u64::MAX] {
                let before = all.partition_point(|it| it.time < time);
                assert_eq!(details.count_before(time), before);
            }
        }
    }

    #[test]
    fn a_message_keeps_its_first_arrival_even_if_that_comes_after_its_packing() {
        let topology = Topology::new(2, &["store"]);
        let message = |sent: u64| Message {
            name: "append",
            from: topology.process(0, 1),
            to: topology.process(0, 2),
            sent,
            received: None,
            summary: (sent % 2 == 1).then(|| format!("é {sent}").into()),
        };
        let mut all = Vec::from_iter((0..=PAGE as u64).map(message));
        let mut messages = Messages::default();
        for message in &all {
            if messages.push(message.clone()) == 5 {
                messages.receive(5, 5);
            }
        }
        for time in [9_000, 9_500] {
            for number in [5, 6, PAGE] {
                messages.receive(number, time);
            }
        }
        for (number, time) in [(5, 5), (6, 9_000), (PAGE, 9_000)] {
            all[number].received = Some(time);
        }
        assert_eq!(Vec::from_iter(messages.iter()), all);
        assert_eq!(Vec::from_iter(messages.range(6..8)), all[6..8]);
    }
}
