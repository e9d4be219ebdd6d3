//! The file tree that a guest sees: the machine's, read-only, with a few folders of its own.
//!
//! Those are in memory and belong to its mount namespace, so they go with its last process.

use std::{
    fs, io,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

use nix::{
    NixPath,
    errno::Errno,
    mount::{MsFlags, mount},
};

use super::Plan;
use crate::DIRECTORY;

/// Where the tree is put together. Every machine has this folder, and no guest sees it.
pub(super) const STAGE: &str = "/sys";
/// A folder of the guest's tree for the tracer's files.
pub(crate) const SPARE_FILES: &str = "/caplab/run";
/// The guest's user and group, whoever runs caplab.
pub(crate) const USER: u32 = 1000;
/// For its directory, and again for its temporary one.
pub(crate) const MOST_DISK_BYTES: u64 = 1 << 30;
const MOST_FILES: u32 = 100_000;

const OWN: [&str; 5] = ["caplab", "dev", "proc", "sys", "tmp"];
const DEVICES: [&str; 5] = ["null", "zero", "full", "random", "urandom"];

fn staged(path: impl AsRef<Path>) -> PathBuf {
    let path = path.as_ref();
    Path::new(STAGE).join(path.strip_prefix("/").unwrap_or(path))
}

/// Builds the tree and enters it. Call it only in a new mount namespace.
pub(super) fn enter(plan: &Plan) -> io::Result<()> {
    let none = None::<&str>;
    mount(none, "/", none, MsFlags::MS_REC | MsFlags::MS_PRIVATE, none)?;
    in_memory("/")?;
    for entry in fs::read_dir("/")?.collect::<io::Result<Vec<_>>>()? {
        if !OWN.iter().any(|it| entry.file_name() == *it) {
            show(&entry.path(), &entry.path())?;
        }
    }
    for folder in [DIRECTORY, "/tmp", "/dev/shm", SPARE_FILES] {
        in_memory(folder)?;
    }
    for (real, seen) in &plan.shown {
        show(real, seen)?;
    }
    for device in DEVICES.map(|it| Path::new("/dev").join(it)) {
        fs::write(staged(&device), "")?;
        mount(
            Some(&device),
            &staged(&device),
            none,
            MsFlags::MS_BIND,
            none,
        )?;
    }
    symlink("/proc/self/fd", staged("/dev/fd"))?;
    for (number, name) in ["stdin", "stdout", "stderr"].iter().enumerate() {
        symlink(format!("fd/{number}"), staged("/dev").join(name))?;
    }
    let (proc, flags) = (staged("/proc"), MsFlags::MS_RDONLY | MsFlags::MS_NOEXEC);
    let flags = flags | MsFlags::MS_NOSUID | MsFlags::MS_NODEV;
    fs::create_dir(&proc)?;
    mount(Some("proc"), &proc, Some("proc"), flags, Some("subset=pid"))?;
    make_read_only(Path::new(STAGE), 0)?;
    nix::unistd::chroot(STAGE)?;
    std::env::set_current_dir(DIRECTORY)
}

fn in_memory(folder: &str) -> io::Result<()> {
    let options = format!("size={MOST_DISK_BYTES},nr_inodes={MOST_FILES},mode=700");
    let (kind, folder) = (Some("tmpfs"), staged(folder));
    fs::create_dir_all(&folder)?;
    Ok(mount(
        kind,
        &folder,
        kind,
        MsFlags::empty(),
        Some(&*options),
    )?)
}

/// Lets the guest read the machine's `real` at `seen`.
fn show(real: &Path, seen: &Path) -> io::Result<()> {
    let (Ok(status), seen) = (fs::symlink_metadata(real), staged(seen)) else {
        return Ok(());
    };
    if status.is_symlink() {
        return symlink(fs::read_link(real)?, seen);
    } else if status.is_dir() {
        fs::create_dir(&seen)?;
    } else {
        fs::write(&seen, "")?;
    }
    let flags = MsFlags::MS_BIND | MsFlags::MS_REC;
    mount(Some(real), &seen, None::<&str>, flags, None::<&str>)?;
    make_read_only(&seen, libc::AT_RECURSIVE)
}

fn make_read_only(path: &Path, flags: i32) -> io::Result<()> {
    let change = libc::mount_attr {
        attr_set: libc::MOUNT_ATTR_RDONLY | libc::MOUNT_ATTR_NODEV,
        attr_clr: 0,
        propagation: 0,
        userns_fd: 0,
    };
    let (call, size) = (libc::SYS_mount_setattr, size_of_val(&change));
    // SAFETY: the kernel only reads the path and `change`, which outlive the call.
    let result = path.with_nix_path(|path| unsafe {
        libc::syscall(call, libc::AT_FDCWD, path.as_ptr(), flags, &change, size)
    })?;
    Ok(Errno::result(result).map(drop)?)
}
