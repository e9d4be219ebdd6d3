//! A file's bytes in memory. A long run's logs are mostly padding, so their old pages are compressed.

use std::{borrow::Cow, ops::Range};

const PAGE: usize = 64 << 10;

#[derive(Default)]
pub(super) struct Pages {
    /// The first pages, each compressed on its own.
    packed: Vec<Box<[u8]>>,
    /// The bytes after them.
    plain: Vec<u8>,
    /// Whether packed bytes had to be changed. Such a file is left plain, or it would be unpacked
    /// again and again.
    is_restless: bool,
}

fn unpack(page: &[u8]) -> Vec<u8> {
    lz4_flex::block::decompress(page, PAGE).expect("it was compressed here")
}

impl Pages {
    fn packed_length(&self) -> usize {
        self.packed.len() * PAGE
    }

    pub(super) fn len(&self) -> usize {
        self.packed_length() + self.plain.len()
    }

    /// What there is of `range`.
    pub(super) fn get(&self, range: Range<usize>) -> Cow<'_, [u8]> {
        let (boundary, end) = (self.packed_length(), range.end.min(self.len()));
        let start = range.start.min(end);
        let plain = &self.plain[start.saturating_sub(boundary)..end.saturating_sub(boundary)];
        if start >= boundary {
            return plain.into();
        }
        let mut bytes = Vec::with_capacity(end - start);
        for number in start / PAGE..end.min(boundary).div_ceil(PAGE) {
            let within = |offset: usize| offset.saturating_sub(number * PAGE).min(PAGE);
            bytes.extend_from_slice(&unpack(&self.packed[number])[within(start)..within(end)]);
        }
        bytes.extend_from_slice(plain);
        bytes.into()
    }

    /// Adds `bytes` at `offset`, after zeros if that is beyond the end.
    pub(super) fn append(&mut self, offset: usize, bytes: &[u8]) {
        let length = offset.max(self.len()) - self.packed_length();
        self.plain.resize(length, 0);
        self.plain.extend_from_slice(bytes);
    }

    pub(super) fn truncate(&mut self, size: usize) {
        if size < self.packed_length() {
            self.plain = self.get(size - size % PAGE..size).into_owned();
            self.packed.truncate(size / PAGE);
        }
        self.plain.truncate(size - self.packed_length());
    }

    /// All the bytes, to change any of them.
    pub(super) fn all_mut(&mut self) -> &mut [u8] {
        if !self.packed.is_empty() {
            self.plain = self.get(0..usize::MAX).into_owned();
            (self.packed, self.is_restless) = (Vec::new(), true);
        }
        &mut self.plain
    }

    /// Compresses the pages that end a whole page before `offset`. Readers follow close behind it.
    pub(super) fn pack_before(&mut self, offset: usize) {
        let count = (offset / PAGE).saturating_sub(self.packed.len() + 1);
        if count > 0 && !self.is_restless {
            let pages = self.plain.chunks(PAGE).take(count);
            let pack = |page| Box::from(&lz4_flex::block::compress(page)[..]);
            self.packed.extend(pages.map(pack));
            self.plain.drain(..count * PAGE);
            self.plain.shrink_to(4 * PAGE);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn packed_pages_read_and_change_like_plain_ones() {
        let mut model = Vec::from_iter((0..6 * PAGE + 77).map(|it| (it % 251) as u8));
        let mut pages = Pages::default();
        pages.append(0, &model);
        pages.pack_before(model.len());
        assert_eq!(pages.packed.len(), 5);
        let edges = [
            0,
            9,
            PAGE,
            2 * PAGE + 1,
            5 * PAGE,
            5 * PAGE + 3,
            model.len(),
        ];
        for (start, end) in edges.iter().flat_map(|a| edges.map(|b| (*a, b.max(*a)))) {
            assert!(
                *pages.get(start..end) == model[start..end],
                "{start}..{end}"
            );
        }
        pages.truncate(3 * PAGE + 5);
        pages.append(4 * PAGE, b"after a gap");
        pages.all_mut()[7] ^= 1;
        model.truncate(3 * PAGE + 5);
        model.resize(4 * PAGE, 0);
        model.extend(b"after a gap");
        model[7] ^= 1;
        assert!(*pages.get(0..usize::MAX) == model);
    }
}
