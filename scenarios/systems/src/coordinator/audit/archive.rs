//! Log entries that are seldom read again, kept small.
//!
//! Entries of one length are mostly the same request with other numbers in it. So each is kept as
//! its length, and then for each eight bytes a mask and those that differ from the last such entry.

use bytes::{Buf, BufMut, Bytes};
use caplab_coordinator::wire::Zxid;
use rustc_hash::FxHashMap;

#[derive(Clone, Default)]
pub(super) struct Archive {
    differences: Vec<u8>,
    /// The last entry of each length, after its zxid.
    latest: FxHashMap<usize, Vec<u8>>,
}

impl Archive {
    pub(super) fn push(&mut self, zxid: Zxid, body: &[u8]) {
        let entry = [&zxid.to_be_bytes(), body].concat();
        let (length, out) = (entry.len(), &mut self.differences);
        let last = self.latest.entry(length).or_insert_with(|| vec![0; length]);
        out.put_u32(length as u32);
        for (new, old) in entry.chunks(8).zip(last.chunks(8)) {
            let mask = out.len();
            out.push(0);
            for position in (0..new.len()).filter(|it| new[*it] != old[*it]) {
                out[mask] |= 1 << position;
                out.push(new[position]);
            }
        }
        *last = entry;
    }

    /// All that was pushed, in order.
    pub(super) fn entries(&self) -> impl Iterator<Item = (Zxid, Bytes)> {
        let (mut rest, mut latest) = (&self.differences[..], FxHashMap::default());
        std::iter::from_fn(move || {
            let length = rest.try_get_u32().ok()? as usize;
            let last = latest.entry(length).or_insert_with(|| vec![0; length]);
            for chunk in last.chunks_mut(8) {
                let mask = rest.get_u8();
                for position in (0..8).filter(|it| mask >> it & 1 == 1) {
                    chunk[position] = rest.get_u8();
                }
            }
            let mut entry = Bytes::copy_from_slice(last);
            Some((entry.get_u64(), entry))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn entries_come_back_whole_and_similar_ones_take_little_room() {
        let body = |zxid| Bytes::from(format!("{:>100}", zxid * 37).repeat(zxid as usize % 3));
        let entries = Vec::from_iter((1..=300).map(|zxid| (zxid, body(zxid))));
        let mut archive = Archive::default();
        entries.iter().for_each(|it| archive.push(it.0, &it.1));
        assert_eq!(Vec::from_iter(archive.entries()), entries);
        assert!(archive.differences.len() < 300 * 30);
    }
}
