//! Counts a process's open files and sockets, and refuses those beyond its limit.

use std::{cell::Cell, io, rc::Rc};

use caplab_env::backend::Descriptors;

/// `EMFILE`, "Too many open files", as Linux and macOS number it.
pub(crate) fn refusal() -> io::Error {
    io::Error::from_raw_os_error(24)
}

/// What lasts through all the lives of a process.
#[derive(Default)]
pub(crate) struct Limit {
    most: Cell<Option<u64>>,
    /// The most that it has held while it had no limit.
    needed: Cell<u64>,
    /// How many faults keep the limit in force.
    faults: Cell<u32>,
}

impl Limit {
    pub(crate) fn get(&self) -> Option<u64> {
        self.most.get()
    }

    /// No reserve helps against a limit below what is `held`, which may include an earlier crowd.
    /// So of overlapping limits the first counts.
    pub(crate) fn impose(&self, spare: u32, held: u64) {
        self.faults.update(|it| it + 1);
        let most = self.needed.get().max(held) + u64::from(spare);
        self.most.update(|it| it.or(Some(most)));
    }

    pub(crate) fn lift(&self) {
        self.faults.update(|it| it - 1);
        self.most.update(|it| it.filter(|_| self.faults.get() > 0));
    }
}

/// The descriptors of one life of a process.
pub(crate) struct Table {
    limit: Rc<Limit>,
    used: Cell<u64>,
}

impl Table {
    pub(crate) fn new(limit: Rc<Limit>) -> Rc<Self> {
        Rc::new(Self {
            limit,
            used: Cell::new(0),
        })
    }

    pub(crate) fn open(self: &Rc<Self>) -> io::Result<Descriptor> {
        let used = self.used.get() + 1;
        if self.limit.get().is_some_and(|limit| used > limit) {
            return Err(refusal());
        }
        self.needs(used);
        self.used.set(used);
        Ok(Descriptor(self.clone()))
    }

    pub(crate) fn needs(&self, count: u64) {
        if self.limit.get().is_none() {
            self.limit.needed.update(|it| it.max(count));
        }
    }

    pub(crate) fn usage(&self) -> Option<Descriptors> {
        Some(Descriptors {
            used: self.used.get(),
            limit: self.limit.get()?,
        })
    }

    pub(crate) fn used(&self) -> u64 {
        self.used.get()
    }
}

/// One open file or socket.
pub(crate) struct Descriptor(Rc<Table>);

impl Descriptor {
    pub(crate) fn table(&self) -> &Rc<Table> {
        &self.0
    }
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        self.0.used.update(|it| it - 1);
    }
}
