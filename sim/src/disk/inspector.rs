//! What a drive would keep: the back end of `DiskView`.

use std::{
    path::Path,
    rc::{Rc, Weak},
};

use caplab_env::{Generation, backend::DiskInspector};

use super::Drive;

/// The monitor holds it and the drive holds the monitor, so it must not hold the drive.
pub(crate) struct Inspector(pub(crate) Weak<Drive>);

impl Inspector {
    fn drive(&self) -> Rc<Drive> {
        (self.0.upgrade()).expect("a view is not used after its run")
    }
}

impl DiskInspector for Inspector {
    fn list(&self, directory: &Path, has_unsynced: bool) -> Vec<String> {
        let drive = self.drive();
        let directories = drive.directories.borrow();
        let files = (directories.get(directory).into_iter()).flat_map(|it| it.kept(has_unsynced));
        let children = (directories.keys()).filter(|it| it.parent() == Some(directory));
        let children = children.filter_map(|it| Some(it.file_name()?.to_str()?.to_owned()));
        let mut names = Vec::from_iter(files.map(|it| it.0.clone()).chain(children));
        names.sort_unstable();
        names
    }

    fn read(&self, path: &Path, offset: usize, has_unsynced: bool) -> Option<Vec<u8>> {
        let drive = self.drive();
        let directories = drive.directories.borrow();
        let names = directories.get(path.parent()?)?.kept(has_unsynced);
        let file = names.get(path.file_name()?.to_str()?)?.borrow();
        Some(file.kept(offset, has_unsynced))
    }

    fn generation(&self, directory: &Path, has_unsynced: bool) -> Generation {
        let drive = self.drive();
        let changes =
            (drive.directories.borrow().get(directory)).map(|it| it.kept_changes(has_unsynced));
        let (names, removals) = changes.unwrap_or_default();
        let losses = drive.boots.get() + drive.failed_syncs.get() + drive.removals.get();
        Generation {
            disk: losses + u64::from(drive.harms.get()),
            names: names as u64,
            removals: removals as u64,
        }
    }

    fn harms(&self) -> u32 {
        self.drive().harms.get()
    }

    fn is_foreign(&self) -> bool {
        self.drive().set_aside.borrow().is_some()
    }
}
