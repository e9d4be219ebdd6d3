//! A hash table that holds no keys, for checks that look at every operation of a long history.

use std::hash::{BuildHasher, Hash};

use hashbrown::HashTable;
use hashbrown::hash_table::Entry;
use rustc_hash::FxBuildHasher;

/// Small handles, such as the numbers of operations, with at most one for each key. `key_of` finds
/// a handle's key in the history.
pub(crate) struct Index<T, F> {
    handles: HashTable<T>,
    key_of: F,
}

impl<T: Copy, K: Hash + Eq, F: Fn(T) -> K> Index<T, F> {
    pub(crate) fn new(capacity: usize, key_of: F) -> Self {
        Self {
            handles: HashTable::with_capacity(capacity),
            key_of,
        }
    }

    fn entry(&mut self, handle: T) -> Entry<'_, T> {
        let key = (self.key_of)(handle);
        self.handles.entry(
            FxBuildHasher.hash_one(&key),
            |it| (self.key_of)(*it) == key,
            |it| FxBuildHasher.hash_one((self.key_of)(*it)),
        )
    }

    /// Gives the handle that had the same key, whose place this one takes.
    pub(crate) fn replace(&mut self, handle: T) -> Option<T> {
        match self.entry(handle) {
            Entry::Occupied(entry) => Some(std::mem::replace(entry.into_mut(), handle)),
            Entry::Vacant(entry) => {
                entry.insert(handle);
                None
            }
        }
    }

    /// The handle that has the same key, or else this one.
    pub(crate) fn or_insert(&mut self, handle: T) -> &mut T {
        self.entry(handle).or_insert(handle).into_mut()
    }

    pub(crate) fn get(&self, key: K) -> Option<T> {
        let hash = FxBuildHasher.hash_one(&key);
        (self.handles.find(hash, |it| (self.key_of)(*it) == key)).copied()
    }

    pub(crate) fn get_mut(&mut self, key: K) -> Option<&mut T> {
        let hash = FxBuildHasher.hash_one(&key);
        self.handles.find_mut(hash, |it| (self.key_of)(*it) == key)
    }

    pub(crate) fn remove(&mut self, key: K) -> Option<T> {
        let hash = FxBuildHasher.hash_one(&key);
        let entry = (self.handles).find_entry(hash, |it| (self.key_of)(*it) == key);
        Some(entry.ok()?.remove().0)
    }
}
