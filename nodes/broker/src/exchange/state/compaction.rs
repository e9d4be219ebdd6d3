//! How far the copying of old messages to the end of the journal has come.

use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;

use crate::record::Location;

#[derive(Default)]
pub(crate) struct Compaction {
    /// The ledger's volume at the last search for stragglers.
    pub(crate) searched_at: u64,
    pub(crate) waiting: VecDeque<(Rc<str>, Location)>,
    /// The mailboxes and ids whose body is being read from each location.
    pub(crate) reading: BTreeMap<Location, Vec<(Rc<str>, Location)>>,
    /// The count of records after which the last batch has committed.
    pub(crate) batch_ends: u64,
}
