//! The faults that take away what was synced.

use std::path::{Component, Path};

use caplab_faults::Random;
use rand::{Rng, seq::IndexedRandom};

use super::{Drive, contents::Inode, directory::Directory};

impl Drive {
    /// A disk that was set aside goes too. The host will start afresh and make new promises, and
    /// to put the old disk back then would be another fault: a restore from a stale backup.
    pub(crate) fn wipe(&self) {
        self.harms.update(|it| it + 1);
        self.directories.take();
        self.set_aside.take();
    }

    /// Flips one bit of each service's synced data.
    pub(crate) fn rot(&self) {
        self.harms.update(|it| it + 1);
        let random = &mut *self.random.borrow_mut();
        for files in self.synced_files() {
            choose(&files, random).borrow_mut().flip_a_bit(random);
        }
    }

    /// Cuts the tail off one synced file of each service.
    pub(crate) fn cut_tails(&self) {
        self.harms.update(|it| it + 1);
        let random = &mut *self.random.borrow_mut();
        for files in self.synced_files() {
            // The file that was last written is the one whose loss is hardest to notice.
            let newest = files.iter().max_by_key(|it| it.borrow().modified);
            let newest = newest.filter(|_| random.random());
            let file = newest.unwrap_or_else(|| choose(&files, random));
            file.borrow_mut().lose_tail(random);
        }
    }

    /// The files with synced bytes, for each top-level directory that has any.
    fn synced_files(&self) -> Vec<Vec<Inode>> {
        let directories = self.directories.borrow();
        let mut in_order = Vec::from_iter(directories.iter());
        in_order.sort_unstable_by_key(|it| it.0);
        let groups = in_order.chunk_by(|one, next| top(one.0) == top(next.0));
        let synced = |group: &[(&Path, &Directory)]| {
            let files = group.iter().flat_map(|it| it.1.files());
            Vec::from_iter(files.filter(|it| it.borrow().synced() > 0).cloned())
        };
        groups.map(synced).filter(|it| !it.is_empty()).collect()
    }
}

fn top(path: &Path) -> Option<Component<'_>> {
    path.components().find(|it| *it != Component::RootDir)
}

/// By size, small files that matter would never be hit; evenly, logs seldom.
fn choose<'a>(files: &'a [Inode], random: &mut Random) -> &'a Inode {
    let by_size = random.random_bool(0.7);
    let weight = |file: &Inode| if by_size { file.borrow().synced() } else { 1 };
    let chosen = files.choose_weighted(random, weight);
    chosen.expect("each has synced bytes")
}
