//! What a simulated disk would keep, for invariants to read. Node code never sees it.

use std::{fmt, path::Path, rc::Rc};

use crate::backend::DiskInspector;

/// One host's disk as it would be if the power went now, and every unsynced change were lost.
/// Reading it takes no simulated time and changes nothing. Cheap to clone.
#[derive(Clone)]
pub struct DiskView {
    disk: Rc<dyn DiskInspector>,
    has_unsynced: bool,
}

/// While it stays the same, a directory has the same files, and no fault has touched them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Generation {
    /// Rises with each power loss, failed sync, fault that harms synced data, and removed directory.
    pub disk: u64,
    /// Rises with each creation, rename and removal in the directory.
    pub names: u64,
    /// Rises with each removal alone.
    pub removals: u64,
}

impl DiskView {
    /// The view of what `disk` has synced.
    pub fn new(disk: Rc<dyn DiskInspector>) -> Self {
        let has_unsynced = false;
        Self { disk, has_unsynced }
    }

    /// The same disk with every unsynced change kept, as a crash of the process leaves it.
    #[must_use]
    pub fn with_unsynced(&self) -> Self {
        Self {
            disk: self.disk.clone(),
            has_unsynced: true,
        }
    }

    /// The names of the files and directories in `directory`, sorted.
    pub fn list(&self, directory: impl AsRef<Path>) -> Vec<String> {
        self.disk.list(directory.as_ref(), self.has_unsynced)
    }

    /// The bytes of a file, without the room that is only reserved. `None` if there is none.
    pub fn read(&self, path: impl AsRef<Path>) -> Option<Vec<u8>> {
        self.read_from(path, 0)
    }

    /// The same from `offset` on, so that a log can be followed as it grows.
    pub fn read_from(&self, path: impl AsRef<Path>, offset: usize) -> Option<Vec<u8>> {
        let mut bytes = Vec::new();
        self.read_into(path, offset, &mut bytes).then_some(bytes)
    }

    /// The same in place of what `buffer` holds. Gives whether there is such a file.
    pub fn read_into(&self, path: impl AsRef<Path>, offset: usize, buffer: &mut Vec<u8>) -> bool {
        buffer.clear();
        (self.disk).read(path.as_ref(), offset, self.has_unsynced, buffer)
    }

    /// Whether there is such a file.
    pub fn exists(&self, path: impl AsRef<Path>) -> bool {
        self.read_from(path, usize::MAX).is_some()
    }

    /// Tells whether what was read from `directory` earlier may be out of date.
    pub fn generation(&self, directory: impl AsRef<Path>) -> Generation {
        self.disk.generation(directory.as_ref(), self.has_unsynced)
    }

    /// How often a fault has wiped, damaged or swapped what was synced.
    pub fn harms(&self) -> u32 {
        self.disk.harms()
    }

    /// Whether it is another cluster's, which `foreign-disk` has put in.
    pub fn is_foreign(&self) -> bool {
        self.disk.is_foreign()
    }
}

impl fmt::Debug for DiskView {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("DiskView")
    }
}
