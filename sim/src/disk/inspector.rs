//! What a drive would keep: the back end of `DiskView`.

use std::{
    path::Path,
    rc::{Rc, Weak},
};

use caplab_env::{Generation, backend::DiskInspector};

use super::{Drive, directories::split};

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
        let names = files
            .map(|it| &**it.0)
            .chain(directories.children(directory));
        let mut names = Vec::from_iter(names.map(str::to_owned));
        names.sort_unstable();
        names
    }

    fn read(&self, path: &Path, offset: usize, has_unsynced: bool, into: &mut Vec<u8>) -> bool {
        let drive = self.drive();
        let directories = drive.directories.borrow();
        let find = |(parent, name)| directories.get(parent)?.kept(has_unsynced).get::<str>(name);
        let file = split(path).and_then(find);
        file.inspect(|it| it.borrow().kept(offset, has_unsynced, into))
            .is_some()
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
