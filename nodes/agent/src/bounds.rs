//! Keeps a centrally set flow from following a symbolic link out of what [`Allow`] names.

use std::path::{Path, PathBuf};

use caplab_env::Disk;

use crate::{Allow, Flow, SourceKind, source::is_rotation_of};

/// Where the allowed paths really lie. They are looked up once, so that a link which takes the
/// place of an allowed directory later does not move it.
#[derive(Default)]
pub(crate) struct Bounds {
    read: Vec<Root>,
    write: Vec<Root>,
}

#[derive(Clone)]
struct Root {
    named: PathBuf,
    real: PathBuf,
}

impl Bounds {
    pub(crate) async fn find(disk: &Disk, allow: &Allow) -> Self {
        let find = async |paths: &[PathBuf]| {
            let mut roots = Vec::new();
            for named in paths.iter().filter(|it| it.is_absolute()).cloned() {
                let real = disk.resolve(&named).await.unwrap_or_else(|_| named.clone());
                roots.push(Root { named, real });
            }
            roots
        };
        Self {
            read: find(&allow.read).await,
            write: find(&allow.write).await,
        }
    }

    /// `disk` as the source of `flow` may see it.
    pub(crate) fn for_source(&self, disk: &Disk, flow: &Flow) -> Disk {
        let is_followed =
            |root: &&Root| matches!(&flow.source, SourceKind::File(path) if *path == root.named);
        let file = self.read.iter().find(is_followed).cloned();
        let roots = self.read.clone();
        disk.confined(move |asked, real| {
            is_within(&roots, real) || file.iter().any(|it| is_beside(&it.real, asked, real))
        })
    }

    /// `disk` as a sink may see it.
    pub(crate) fn for_sink(&self, disk: &Disk) -> Disk {
        let roots = self.write.clone();
        disk.confined(move |_, real| is_within(&roots, real))
    }
}

fn is_within(roots: &[Root], real: &Path) -> bool {
    roots.iter().any(|root| real.starts_with(&root.real))
}

/// A file that is allowed on its own is looked for in its directory once it is rotated. A link
/// there may lead to a rotation, and to no other neighbour.
fn is_beside(file: &Path, asked: &Path, real: &Path) -> bool {
    let name = |path: &Path| path.file_name().unwrap_or_default().display().to_string();
    let is_neighbour = real.parent() == file.parent()
        && (name(real) == name(asked) || is_rotation_of(&name(file), &name(real)));
    is_neighbour || file.parent() == Some(real)
}
