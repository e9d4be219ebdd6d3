//! Names that users choose, for the places that keep a name for good.

use std::{collections::BTreeSet, sync::Mutex};

pub(crate) const LONGEST_NAME: usize = 40;
/// A node could put a new name in every message.
const MOST_NAMES: usize = 10_000;

/// `name`, kept once however often it comes. `None` if it is too long, or there is no more room.
pub(crate) fn intern(name: &str) -> Option<&'static str> {
    static NAMES: Mutex<BTreeSet<&'static str>> = Mutex::new(BTreeSet::new());
    let mut names = NAMES.lock().expect("nothing panics under this lock");
    if !names.contains(name) && name.len() <= LONGEST_NAME && names.len() < MOST_NAMES {
        names.insert(name.to_owned().leak());
    }
    names.get(name).copied()
}
