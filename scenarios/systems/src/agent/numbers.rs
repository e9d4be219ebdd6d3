//! Sets and maps of numbers that come in runs, as a workload's and an origin's do.

use caplab_agent::EventId;
use rustc_hash::FxHashMap;

/// How many neighbours share an entry of an [`EventMap`].
const BLOCK: usize = 16;

/// A set that takes about a bit for each number.
#[derive(Clone, Default)]
pub(crate) struct NumberSet(FxHashMap<u64, u64>);

fn word_and_bit(number: u64) -> (u64, u64) {
    (number / 64, 1 << (number % 64))
}

impl NumberSet {
    /// Gives whether it is new.
    pub(crate) fn insert(&mut self, number: u64) -> bool {
        let (word, bit) = word_and_bit(number);
        let bits = self.0.entry(word).or_default();
        std::mem::replace(bits, *bits | bit) & bit == 0
    }

    /// Gives whether it was there.
    pub(crate) fn remove(&mut self, number: u64) -> bool {
        let (word, bit) = word_and_bit(number);
        let Some(bits) = self.0.get_mut(&word).filter(|it| **it & bit != 0) else {
            return false;
        };
        *bits &= !bit;
        if *bits == 0 {
            self.0.remove(&word);
        }
        true
    }

    pub(crate) fn contains(&self, number: u64) -> bool {
        let (word, bit) = word_and_bit(number);
        self.0.get(&word).is_some_and(|it| it & bit != 0)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl Extend<u64> for NumberSet {
    fn extend<I: IntoIterator<Item = u64>>(&mut self, numbers: I) {
        numbers.into_iter().for_each(|it| _ = self.insert(it));
    }
}

/// The same for events.
#[derive(Clone, Default)]
pub(super) struct EventSet(FxHashMap<u64, NumberSet>);

impl EventSet {
    pub(super) fn contains(&self, id: EventId) -> bool {
        (self.0.get(&id.origin)).is_some_and(|it| it.contains(id.sequence))
    }
}

impl Extend<EventId> for EventSet {
    fn extend<I: IntoIterator<Item = EventId>>(&mut self, ids: I) {
        for id in ids {
            self.0.entry(id.origin).or_default().insert(id.sequence);
        }
    }
}

/// A value for each event.
#[derive(Clone, Default)]
pub(super) struct EventMap<T>(FxHashMap<(u64, u64), Box<[Option<T>; BLOCK]>>);

impl<T> EventMap<T> {
    /// Gives the value that it replaces.
    pub(super) fn insert(&mut self, id: EventId, value: T) -> Option<T> {
        let block = self.0.entry((id.origin, id.sequence / BLOCK as u64));
        block.or_default()[id.sequence as usize % BLOCK].replace(value)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::{BTreeMap, BTreeSet};

    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_set_agrees_with_a_plain_one(steps in prop::collection::vec((any::<bool>(), 60..70u64), 0..60)) {
            let (mut set, mut plain) = (NumberSet::default(), BTreeSet::new());
            for (inserts, number) in steps {
                prop_assert_eq!(set.contains(number), plain.contains(&number));
                match inserts {
                    true => prop_assert_eq!(set.insert(number), plain.insert(number)),
                    false => prop_assert_eq!(set.remove(number), plain.remove(&number)),
                }
                prop_assert_eq!(set.is_empty(), plain.is_empty());
            }
        }

        #[test]
        fn events_are_told_apart(ids in prop::collection::vec((0..2u64, 0..80u64), 0..200)) {
            let (mut set, mut map, mut plain) = (EventSet::default(), EventMap::default(), BTreeMap::new());
            for (step, (origin, sequence)) in ids.into_iter().enumerate() {
                let id = EventId::new(origin, sequence);
                prop_assert_eq!(set.contains(id), plain.contains_key(&id));
                prop_assert_eq!(map.insert(id, step), plain.insert(id, step));
                set.extend([id]);
            }
        }
    }
}
