//! A host's disk: how long its operations take, and how they fail.
//!
//! An operation takes effect when it completes, so one that a crash interrupts has none. What a
//! power loss does to a file is in [`contents`] and [`overwrites`], and what it does to names in
//! [`directory`].

mod contents;
mod damage;
mod directories;
mod directory;
mod image;
mod inspector;
mod mount;
mod overwrites;
mod pages;
mod volume;

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    io,
    path::PathBuf,
    rc::Rc,
};

use caplab_faults::Random;
use rand::Rng;

use self::{
    contents::{Contents, Extent},
    directories::Directories,
};
pub use self::{
    directory::Loss,
    image::DiskImage,
    volume::{Entry, StoredFile, Volume},
};
pub(crate) use self::{inspector::Inspector, mount::Mount};
use crate::{Monitor, clock::Clock, hardware::Hardware};

/// A run that syncs less than this on a disk is too short to be worth compressing its files.
const PLAIN_BYTES: usize = 16 << 20;

pub(crate) struct Drive {
    clock: Rc<Clock>,
    monitor: Rc<Monitor>,
    hardware: Hardware,
    random: RefCell<Random>,
    directories: RefCell<Directories>,
    /// The host's own, while it runs on another cluster's.
    set_aside: RefCell<Option<Directories>>,
    files_created: Cell<u64>,
    bytes_synced: Cell<usize>,
    added_delay: Cell<u64>,
    /// How often it has lost power.
    boots: Cell<u64>,
    /// How often a fault has taken or changed synced data.
    harms: Cell<u32>,
    /// How many directories have been removed.
    removals: Cell<u64>,
    /// How many syncs of files have failed, and so may have lost bytes that could be read before.
    failed_syncs: Cell<u64>,
    /// What power losses did to each file, until a guest's log has told it.
    losses: RefCell<BTreeMap<PathBuf, Loss>>,
    /// How many `disk-full` faults are in force.
    pub(crate) full: Cell<u32>,
    /// How many `disk-error` faults are in force.
    pub(crate) failing: Cell<u32>,
}

impl Drive {
    pub(crate) fn new(
        clock: Rc<Clock>,
        monitor: Rc<Monitor>,
        hardware: Hardware,
        random: Random,
    ) -> Self {
        Self {
            clock,
            monitor,
            hardware,
            random: RefCell::new(random),
            directories: RefCell::default(),
            set_aside: RefCell::default(),
            files_created: Cell::new(0),
            bytes_synced: Cell::new(0),
            added_delay: Cell::new(0),
            boots: Cell::new(0),
            harms: Cell::new(0),
            removals: Cell::new(0),
            failed_syncs: Cell::new(0),
            losses: RefCell::default(),
            full: Cell::new(0),
            failing: Cell::new(0),
        }
    }

    pub(crate) fn slow_down(&self, delay: u64, on: bool) {
        self.added_delay
            .update(|it| if on { it + delay } else { it - delay });
    }

    pub(crate) fn lose_power(&self) {
        self.boots.update(|it| it + 1);
        let random = &mut self.random.borrow_mut();
        let fate = contents::Fate::draw(&self.hardware, random);
        let mut directories = self.directories.borrow_mut();
        let mut in_order = Vec::from_iter(directories.iter_mut());
        in_order.sort_unstable_by_key(|it| it.0);
        for (path, directory) in in_order {
            directory.lose_power(fate, &self.hardware, random, |name, loss| {
                self.losses.borrow_mut().insert(path.join(name), loss);
            });
        }
    }

    /// A power loss that keeps nothing unsynced. It draws no random number.
    pub(crate) fn lose_unsynced(&self) {
        self.boots.update(|it| it + 1);
        for (_, directory) in self.directories.borrow_mut().iter_mut() {
            directory.lose_unsynced(&mut self.random.borrow_mut());
        }
    }

    /// The changes of names that a sync which begins now covers, besides its own subject.
    fn journaled_names(&self) -> Vec<(PathBuf, usize)> {
        if !self.hardware.journals_names {
            return Vec::new();
        }
        let directories = self.directories.borrow();
        Vec::from_iter(
            directories
                .iter()
                .map(|(path, it)| (path.to_owned(), it.changes())),
        )
    }

    fn sync_names(&self, covered: Vec<(PathBuf, usize)>) {
        for (path, changes) in covered {
            if let Some(directory) = self.directories.borrow_mut().get_mut(&path) {
                directory.sync(changes);
            }
        }
    }

    fn complete_sync(&self, contents: &mut Contents, extent: Extent) {
        let before = contents.synced();
        contents.sync(extent);
        self.bytes_synced
            .update(|it| it + (contents.synced() - before));
        if self.bytes_synced.get() > PLAIN_BYTES {
            contents.pack();
        }
    }

    fn new_inode(&self) -> contents::Inode {
        self.files_created.update(|it| it + 1);
        let inode = contents::Inode::default();
        inode.borrow_mut().number = self.files_created.get();
        inode
    }

    /// When an operation that starts now completes.
    fn completion(&self, syncs: bool) -> u64 {
        let usual = if syncs {
            self.hardware.sync
        } else {
            self.hardware.cached
        };
        self.clock.now() + usual.draw(&mut self.random.borrow_mut()) + self.added_delay.get()
    }

    /// A failing disk fails most syncs, and a few other operations.
    fn roll_for_error(&self, syncs: bool) -> io::Result<()> {
        let chance = if syncs { 0.7 } else { 0.03 };
        if self.failing.get() > 0 && self.random.borrow_mut().random_bool(chance) {
            return Err(io::Error::other("input/output error"));
        }
        Ok(())
    }
}
