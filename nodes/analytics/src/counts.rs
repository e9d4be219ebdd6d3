//! What a run of records adds to the results, and the changes that add it.

use std::{cmp::Reverse, collections::BTreeMap};

use caplab_kv::Transaction;

use crate::{Config, FIELDS, Keys, catalog::Catalog, event::Event, time};

/// The counts over all time name this many times the values that a window names.
const ALL_TIME_FACTOR: u64 = 100;
const UNLIMITED: u64 = u64::MAX;
/// The most that a window's keys, and those of one that it displaces, add to a transaction.
const WINDOW_BYTES: usize = 1_400;
/// What a value adds besides its text.
const VALUE_BYTES: usize = 8;

type Values = [BTreeMap<String, u64>; FIELDS.len()];

#[derive(Debug, Default)]
struct Window {
    events: u64,
    late: u64,
    values: Values,
}

#[derive(Debug, Default)]
pub(crate) struct Counts {
    windows: BTreeMap<i64, Window>,
    dead: BTreeMap<&'static str, u64>,
    pub(crate) duplicates: u64,
    /// Records that the stream deleted before they were read.
    pub(crate) missed: u64,
    /// No less than they take in a transaction.
    pub(crate) bytes: usize,
    /// The latest time that the worker's own clock makes believable, in seconds since 1970.
    pub(crate) latest: i64,
}

impl Counts {
    pub(crate) fn add(&mut self, event: Event<'_>, window: i64, is_late: bool) {
        let window = self.windows.entry(window).or_insert_with(|| {
            self.bytes += WINDOW_BYTES;
            Window::default()
        });
        window.events += 1;
        window.late += u64::from(is_late);
        for (counts, value) in window.values.iter_mut().zip(event.values) {
            if let Some(count) = counts.get_mut(&*value) {
                *count += 1;
            } else if !value.is_empty() {
                // Once for its window, and once for all time.
                self.bytes += 2 * (value.len() + VALUE_BYTES);
                counts.insert(value.into_owned(), 1);
            }
        }
    }

    pub(crate) fn add_dead(&mut self, reason: &'static str, records: u64) {
        *self.dead.entry(reason).or_default() += records;
    }

    pub(crate) fn late(&self) -> u64 {
        self.windows.values().map(|it| it.late).sum()
    }

    /// Adds the changes to `transaction`, and gives the windows that they delete.
    pub(crate) fn write(
        &self,
        transaction: &mut Transaction,
        catalog: &mut Catalog,
        config: &Config,
    ) -> Vec<i64> {
        let keys = Keys::new(&config.name);
        let windows = self.windows.keys().copied();
        let dropped = catalog.admit(windows, config.keep_windows, self.latest);
        let expired = self.windows.iter().filter(|it| !catalog.has(*it.0));
        let expired = expired.map(|(_, window)| window.events).sum();
        transaction.add(keys.totals(), [("expired", expired)], UNLIMITED);
        self.write_all_time(transaction, &keys, config.most_values * ALL_TIME_FACTOR);
        for &start in &dropped {
            transaction.forget(keys.windows(), time::label(start));
            transaction.forget(keys.late(), time::label(start));
            for field in FIELDS {
                transaction.delete(keys.top(field, Some(start)));
            }
        }
        for (&start, window) in self.windows.iter().filter(|it| catalog.has(*it.0)) {
            let label = time::label(start);
            for (key, count) in [(keys.windows(), window.events), (keys.late(), window.late)] {
                transaction.add(key, (count > 0).then(|| (label.clone(), count)), UNLIMITED);
            }
            for (field, counts) in FIELDS.into_iter().zip(&window.values) {
                let counts = commonest_first(counts);
                transaction.add(keys.top_in(field, &label), counts, config.most_values);
            }
        }
        dropped
    }

    fn write_all_time(&self, transaction: &mut Transaction, keys: &Keys, most_values: u64) {
        let totals = [
            ("events", self.windows.values().map(|it| it.events).sum()),
            ("late", self.late()),
            ("dead", self.dead.values().sum()),
            ("duplicates", self.duplicates),
            ("missed", self.missed),
        ];
        transaction.add(keys.totals(), totals, UNLIMITED);
        transaction.add(keys.dead(), self.dead.clone(), UNLIMITED);
        for (number, field) in FIELDS.into_iter().enumerate() {
            let mut sums = BTreeMap::<&str, u64>::new();
            for (value, count) in self.windows.values().flat_map(|it| &it.values[number]) {
                *sums.entry(value).or_default() += count;
            }
            transaction.add(keys.top(field, None), commonest_first(&sums), most_values);
        }
    }
}

/// If not all of them fit their tally, these are the ones to name.
fn commonest_first(counts: &BTreeMap<impl ToString, u64>) -> Vec<(String, u64)> {
    let mut counts = Vec::from_iter(counts.iter().map(|(it, count)| (it.to_string(), *count)));
    counts.sort_by_key(|(_, count)| Reverse(*count));
    counts
}
