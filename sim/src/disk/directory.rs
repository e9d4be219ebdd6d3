//! A directory's names: those that processes see, and those that are on the disk.

use std::{collections::VecDeque, rc::Rc};

use caplab_faults::Random;
use rand::Rng;
use rustc_hash::FxHashMap;

use super::contents::{Fate, Inode};
use crate::Hardware;

/// What a power loss did to a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loss {
    /// It undid the creation or the rename that gave the file its name.
    Name,
    /// It may have taken writes that were not synced.
    Writes {
        /// Whether some of their sectors may now hold anything.
        may_be_garbled: bool,
    },
}

pub(super) type Names = FxHashMap<Rc<str>, Inode>;

fn in_order(names: &Names) -> impl Iterator<Item = (&Rc<str>, &Inode)> {
    let mut entries = Vec::from_iter(names);
    entries.sort_unstable_by_key(|it| it.0);
    entries.into_iter()
}

/// A creation, a removal or, with both names, a rename. It is atomic.
struct Change {
    file: Inode,
    old_name: Option<Rc<str>>,
    new_name: Option<Rc<str>>,
}

impl Change {
    fn apply(&self, names: &mut Names) {
        let is_this = |file: &Inode| Rc::ptr_eq(file, &self.file);
        match &self.old_name {
            Some(name) if names.get(name).is_some_and(is_this) => drop(names.remove(name)),
            // The change that gave it its old name was lost, so it may have an older one still.
            Some(_) if self.new_name.is_some() => names.retain(|_, file| !is_this(file)),
            _ => {}
        }
        if let Some(name) = &self.new_name {
            names.insert(name.clone(), self.file.clone());
        }
    }
}

#[derive(Default)]
pub(super) struct Directory {
    /// The permissions that a guest has given it.
    pub(super) mode: Option<u32>,
    visible: Names,
    durable: Names,
    unsynced: VecDeque<Change>,
    /// How many changes there have ever been.
    changes: usize,
    /// How many of them were removals.
    removals: usize,
}

impl Directory {
    pub(super) fn names(&self) -> impl Iterator<Item = &str> {
        self.entries().map(|it| &**it.0)
    }

    pub(super) fn files(&self) -> impl Iterator<Item = &Inode> {
        self.entries().map(|it| it.1)
    }

    pub(super) fn entries(&self) -> impl Iterator<Item = (&Rc<str>, &Inode)> {
        in_order(&self.visible)
    }

    pub(super) fn get(&self, name: &str) -> Option<Inode> {
        self.visible.get(name).cloned()
    }

    /// Takes `old_name` from `file`, and gives it `new_name`.
    pub(super) fn change(&mut self, file: Inode, old_name: Option<&str>, new_name: Option<&str>) {
        let change = Change {
            file,
            old_name: old_name.map(Rc::from),
            new_name: new_name.map(Rc::from),
        };
        change.apply(&mut self.visible);
        self.unsynced.push_back(change);
        self.changes += 1;
        self.removals += usize::from(new_name.is_none());
    }

    pub(super) fn changes(&self) -> usize {
        self.changes
    }

    /// How many changes, and how many removals, are left if all unsynced ones are kept, or none.
    pub(super) fn kept_changes(&self, has_unsynced: bool) -> (usize, usize) {
        let lost = self.unsynced.iter().filter(|_| !has_unsynced);
        let lost_removals = lost.clone().filter(|it| it.new_name.is_none()).count();
        (self.changes - lost.count(), self.removals - lost_removals)
    }

    /// The names that are left if all unsynced changes are kept, or none.
    pub(super) fn kept(&self, has_unsynced: bool) -> &Names {
        match has_unsynced {
            true => &self.visible,
            false => &self.durable,
        }
    }

    /// Makes durable the first `changes` changes that were ever made.
    pub(super) fn sync(&mut self, changes: usize) {
        let covered = self
            .unsynced
            .len()
            .saturating_sub(self.changes.saturating_sub(changes));
        for change in self.unsynced.drain(..covered) {
            change.apply(&mut self.durable);
        }
    }

    pub(super) fn lose_unsynced(&mut self, random: &mut Random) {
        self.unsynced.clear();
        self.visible = self.durable.clone();
        for file in self.files() {
            file.borrow_mut().lose_power(Fate::AllLost, random);
        }
    }

    /// Tells `note` the name of each file that suffered, and how.
    pub(super) fn lose_power(
        &mut self,
        fate: Fate,
        hardware: &Hardware,
        random: &mut Random,
        mut note: impl FnMut(&str, Loss),
    ) {
        let prefix = random.random_range(0..=self.unsynced.len());
        for (position, change) in self.unsynced.drain(..).enumerate() {
            let kept = match fate {
                Fate::AllKept => true,
                Fate::AllLost => false,
                Fate::PrefixKept { .. } => position < prefix,
                Fate::EachOnItsOwn { .. } if hardware.journals_names => position < prefix,
                Fate::EachOnItsOwn { .. } => random.random(),
            };
            if kept {
                change.apply(&mut self.durable);
            }
        }
        let before = std::mem::replace(&mut self.visible, self.durable.clone());
        for (name, file) in in_order(&before) {
            if !self.get(name).is_some_and(|it| Rc::ptr_eq(&it, file)) {
                note(name, Loss::Name);
            }
        }
        for (name, file) in self.entries() {
            // Mostly one fate for the disk; but a file's data is written apart from its name.
            let fate = if random.random_bool(0.25) {
                Fate::draw(hardware, random)
            } else {
                fate
            };
            if file.borrow_mut().lose_power(fate, random) && fate != Fate::AllKept {
                let may_be_garbled = fate == Fate::EachOnItsOwn { garbles: true };
                note(name, Loss::Writes { may_be_garbled });
            }
        }
    }
}
