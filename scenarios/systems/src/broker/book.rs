//! Which messages the committed log leaves in each mailbox, worked out apart from the broker's own
//! ledger. The mailboxes of drills are left out.

use std::collections::BTreeMap;

use caplab_broker::reports::{Entry, Report};
use caplab_core::Change;
use rustc_hash::FxHashMap;

use super::{Body, DEAD_LETTERS, drill};

/// A record that has just been applied for the first time, and its index.
pub(super) type Committed<'a> = Option<(u64, &'a Entry)>;

#[derive(Clone, Copy)]
pub(super) struct Letter {
    /// -1 for a drill's.
    pub(super) value: i64,
    /// Milliseconds since 1970; 0 is never.
    pub(super) expires: u64,
}

#[derive(Clone, Default)]
pub(super) struct Mailbox {
    /// By id.
    pub(super) letters: BTreeMap<u64, Letter>,
    /// The id of each value.
    pub(super) ids: FxHashMap<i64, u64>,
    collects: bool,
}

impl Mailbox {
    fn add(&mut self, id: u64, letter: Letter) {
        self.letters.insert(id, letter);
        self.ids.insert(letter.value, id);
    }

    fn take(&mut self, id: u64) -> Option<Letter> {
        let letter = self.letters.remove(&id)?;
        self.ids.remove(&letter.value);
        Some(letter)
    }
}

/// The value under `name`, which is made if there is none. The name is copied only then.
pub(super) fn named<'a, V: Default>(map: &'a mut BTreeMap<String, V>, name: &str) -> &'a mut V {
    if !map.contains_key(name) {
        map.insert(name.to_owned(), V::default());
    }
    map.get_mut(name).expect("it is there now")
}

#[derive(Clone, Default)]
pub(super) struct Book {
    pub(super) mailboxes: BTreeMap<String, Mailbox>,
    /// The index at which each value was first stored.
    pub(super) stored: FxHashMap<i64, u64>,
    /// The last index that any replica has applied.
    pub(super) last: u64,
    /// So many disks were harmed that the log may have gone back, or be another cluster's.
    pub(super) is_void: bool,
}

impl Book {
    pub(super) fn see<'a>(&mut self, change: &Change<'a, Report>) -> Committed<'a> {
        let is_behind = matches!(change.now, Report::Opened(applied) if *applied < self.last);
        if is_behind || change.disk(change.host).is_foreign() {
            let hosts = change.topology().hosts();
            let harmed = (1..=hosts).filter(|it| change.disk(*it).harms() > 0);
            self.is_void |= 2 * harmed.count() >= hosts;
        }
        match change.now {
            Report::Applied(index, record) if *index > self.last => {
                self.last = *index;
                self.apply(*index, record.entry());
                Some((*index, record.entry()))
            }
            _ => None,
        }
    }

    fn apply(&mut self, index: u64, entry: &Entry) {
        match entry {
            Entry::Publish {
                destination,
                expires,
                body,
                ..
            } if !destination.contains(drill::MARK) => {
                let (value, expires) = (Body::decode(body).value, *expires);
                // Any later copy is a resend.
                if *self.stored.entry(value).or_insert(index) != index {
                    return;
                }
                let letter = Letter { value, expires };
                if destination.starts_with("/queue/") {
                    return self.mailbox(destination).add(index, letter);
                }
                let collectors = self.mailboxes.values_mut().filter(|it| it.collects);
                collectors.for_each(|it| it.add(index, letter));
            }
            Entry::Remove(name, ids) if let Some(mailbox) = self.mailboxes.get_mut(name) => {
                ids.iter().for_each(|id| _ = mailbox.take(*id));
            }
            Entry::DeadLetter(name, id) => {
                let value = match self.mailboxes.get_mut(name) {
                    Some(mailbox) => mailbox.take(*id).map(|it| it.value),
                    None => Some(-1),
                };
                if let Some(value) = value {
                    (self.mailbox(DEAD_LETTERS)).add(index, Letter { value, expires: 0 });
                }
            }
            Entry::Collect(name) if !name.contains(drill::MARK) => {
                self.mailbox(name).collects = true;
            }
            _ => {}
        }
    }

    fn mailbox(&mut self, name: &str) -> &mut Mailbox {
        named(&mut self.mailboxes, name)
    }

    pub(super) fn letter(&self, mailbox: &str, id: u64) -> Option<Letter> {
        self.mailboxes.get(mailbox)?.letters.get(&id).copied()
    }
}
