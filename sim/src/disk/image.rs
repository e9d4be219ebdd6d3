//! A copy of a disk, which can be taken in one world and put into a host of another.

use std::{collections::BTreeMap, fmt, path::PathBuf};

use super::{Drive, directories::Directories, directory::Directory};

/// Every file of one host's disk.
#[derive(Clone, Default)]
pub struct DiskImage(BTreeMap<PathBuf, Vec<Copied>>);

/// A file's name, mode and bytes, and its length with the room that is reserved.
type Copied = (String, u32, Vec<u8>, usize);

impl fmt::Debug for DiskImage {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_list().entries(self.0.keys()).finish()
    }
}

impl Drive {
    pub(crate) fn image(&self) -> DiskImage {
        let files = |directory: &Directory| {
            let entries = directory.entries();
            entries
                .map(|(name, file)| {
                    let file = file.borrow();
                    (
                        name.to_string(),
                        file.mode,
                        file.written().into_owned(),
                        file.length(),
                    )
                })
                .collect()
        };
        let directories = self.directories.borrow();
        DiskImage(
            directories
                .iter()
                .map(|(path, it)| (path.to_owned(), files(it)))
                .collect(),
        )
    }

    /// Sets the host's own disk aside, and puts `image` in its place.
    pub(crate) fn swap_in(&self, image: &DiskImage) {
        let mut restored = Directories::default();
        for (path, files) in &image.0 {
            let directory = restored.make(path);
            for (name, mode, bytes, length) in files {
                let inode = self.new_inode();
                let mut contents = inode.borrow_mut();
                contents.mode = *mode;
                contents.reserve(*length);
                contents.write_durably(bytes);
                directory.change(inode.clone(), None, Some(name));
            }
            directory.sync(directory.changes());
        }
        self.harms.update(|it| it + 1);
        let own = self.directories.replace(restored);
        self.set_aside.borrow_mut().get_or_insert(own);
    }

    pub(crate) fn swap_back(&self) {
        if let Some(own) = self.set_aside.take() {
            self.directories.replace(own);
        }
    }
}
