//! Configurations of the search, and the table of those already explored.

use std::hash::BuildHasher;

use rustc_hash::{FxBuildHasher, FxHashMap};

use super::steps::State;

const PLACE: usize = 0;
const STATE: usize = 1;
const PENDING: usize = 2;

/// Where the search stands, as one run of words so that it is cheap to copy, hash and compare.
///
/// Steps that overlap have different *slots*, and sets of steps are sets of slots. So the size
/// depends on how many steps overlap, not on the length of the history.
pub(super) struct Configuration {
    /// Place, state and pending slots; hidden slots; the `unobserved` flag; sorted pairs of a class
    /// of timeouts and its count.
    pub(super) words: Vec<u32>,
    /// The words in one set of slots.
    width: usize,
}

impl Configuration {
    pub(super) fn new(slots: usize, state: State) -> Self {
        let width = slots.div_ceil(32);
        let mut words = vec![0; PENDING + 2 * width + 1];
        words[STATE] = state;
        Self { words, width }
    }

    fn hidden_at(&self) -> usize {
        PENDING + self.width
    }

    fn flag_at(&self) -> usize {
        PENDING + 2 * self.width
    }

    /// How many starts and ends of steps are behind it.
    pub(super) fn place(&self) -> usize {
        self.words[PLACE] as usize
    }

    pub(super) fn set_place(&mut self, place: usize) {
        self.words[PLACE] = place as u32;
    }

    pub(super) fn state(&self) -> State {
        self.words[STATE]
    }

    pub(super) fn set_state(&mut self, state: State) {
        self.words[STATE] = state;
    }

    /// Whether the last move is pointless unless the next one depends on it.
    pub(super) fn is_unobserved(&self) -> bool {
        self.words[self.flag_at()] != 0
    }

    pub(super) fn set_unobserved(&mut self, unobserved: bool) {
        let at = self.flag_at();
        self.words[at] = unobserved.into();
    }

    /// The slots of steps that have begun and have not taken effect.
    pub(super) fn pending(&self) -> impl Iterator<Item = usize> {
        self.words[PENDING..self.hidden_at()]
            .iter()
            .enumerate()
            .flat_map(|(index, &word)| {
                let rests =
                    std::iter::successors(Some(word), |rest| Some(rest & rest.wrapping_sub(1)));
                rests
                    .take_while(|&rest| rest != 0)
                    .map(move |rest| index * 32 + rest.trailing_zeros() as usize)
            })
    }

    pub(super) fn is_pending(&self, slot: usize) -> bool {
        self.words[PENDING + slot / 32] & (1 << (slot % 32)) != 0
    }

    pub(super) fn begin(&mut self, slot: usize) {
        self.words[PENDING + slot / 32] |= 1 << (slot % 32);
    }

    pub(super) fn finish(&mut self, slot: usize) {
        for set in [PENDING, self.hidden_at()] {
            self.words[set + slot / 32] &= !(1 << (slot % 32));
        }
    }

    /// Whether the pending step could already have taken effect and been overwritten.
    pub(super) fn is_hidden(&self, slot: usize) -> bool {
        self.words[self.hidden_at() + slot / 32] & (1 << (slot % 32)) != 0
    }

    pub(super) fn hide(&mut self, slot: usize) {
        let at = self.hidden_at() + slot / 32;
        self.words[at] |= 1 << (slot % 32);
    }

    fn counts(&self) -> &[[u32; 2]] {
        self.words[self.flag_at() + 1..].as_chunks().0
    }

    /// How many timeouts of this class have taken effect.
    pub(super) fn used(&self, class: u32) -> usize {
        self.counts()
            .iter()
            .find(|[used, _]| *used == class)
            .map_or(0, |[_, count]| *count as usize)
    }

    pub(super) fn use_one(&mut self, class: u32) {
        let found = self
            .counts()
            .binary_search_by_key(&class, |[used, _]| *used);
        let at = self.flag_at() + 1 + 2 * found.unwrap_or_else(|index| index);
        match found {
            Ok(_) => self.words[at + 1] += 1,
            Err(_) => drop(self.words.splice(at..at, [class, 1])),
        }
    }

    pub(super) fn forget_counts(&mut self, has_expired: impl Fn(u32) -> bool) {
        for at in (self.flag_at() + 1..self.words.len()).step_by(2).rev() {
            if has_expired(self.words[at]) {
                self.words.drain(at..at + 2);
            }
        }
    }

    /// Whether `other` is in the same place and state, and has every freedom that this one has.
    fn is_covered_by(&self, other: &[u32]) -> bool {
        let (hidden, flag) = (self.hidden_at(), self.flag_at());
        let mut counts = self.counts().iter();
        self.words[..hidden] == other[..hidden]
            && (hidden..flag).all(|at| self.words[at] & !other[at] == 0)
            && other[flag] <= self.words[flag]
            && other[flag + 1..]
                .as_chunks()
                .0
                .iter()
                .all(|[class, count]| {
                    counts
                        .find(|[used, _]| used >= class)
                        .is_some_and(|[used, mine]| used == class && mine >= count)
                })
    }
}

/// The configurations reached so far.
#[derive(Default)]
pub(super) struct Memo {
    /// From the hash of place, state and pending slots to the newest such entry.
    newest: FxHashMap<u64, u32>,
    /// Entries, one after another: the previous one with that hash, a length, and the words.
    entries: Vec<u32>,
}

impl Memo {
    /// Remembers `configuration` and returns true, unless one at least as good is known.
    pub(super) fn insert(&mut self, configuration: &Configuration, comparisons: &mut u64) -> bool {
        let hash = FxBuildHasher.hash_one(&configuration.words[..configuration.hidden_at()]);
        let newest = self.newest.entry(hash).or_insert(u32::MAX);
        let mut next = *newest;
        while let Some([previous, length, words @ ..]) = self.entries.get(next as usize..) {
            *comparisons += 1;
            if configuration.is_covered_by(&words[..*length as usize]) {
                return false;
            }
            next = *previous;
        }
        let previous = std::mem::replace(newest, self.entries.len() as u32);
        self.entries
            .extend([previous, configuration.words.len() as u32]);
        self.entries.extend_from_slice(&configuration.words);
        true
    }

    /// Forgets everything if it takes more than `bytes`. That costs time, never correctness.
    pub(super) fn limit(&mut self, bytes: usize) {
        if self.entries.len() * 4 + self.newest.capacity() * 17 > bytes {
            *self = Self::default();
        }
    }
}
