//! Asks Linux's `/proc` who is behind a connection.

use std::{fs, net::SocketAddr, path::Path};

/// The inode of the IPv4 socket that is bound to `local` and connected to `remote`.
pub(super) fn inode(local: SocketAddr, remote: SocketAddr) -> Option<u64> {
    let spelled = |address| match address {
        SocketAddr::V4(it) => Some(format!(
            "{:08X}:{:04X}",
            u32::from_ne_bytes(it.ip().octets()),
            it.port()
        )),
        SocketAddr::V6(_) => None,
    };
    let wanted = [spelled(local)?, spelled(remote)?];
    // Java's IPv4 sockets are in the second table, with the IPv4 address last.
    ["/proc/net/tcp", "/proc/net/tcp6"]
        .into_iter()
        .find_map(|table| {
            fs::read_to_string(table).ok()?.lines().find_map(|row| {
                let columns: Vec<_> = row.split_whitespace().collect();
                let matches = columns
                    .get(1..3)?
                    .iter()
                    .zip(&wanted)
                    .all(|(it, wanted)| it.ends_with(wanted));
                columns.get(9).filter(|_| matches)?.parse().ok()
            })
        })
}

/// Whether `process`, or one of its descendants, has the socket with this inode.
pub(super) fn is_held_by(inode: u64, process: u32) -> bool {
    let home = Path::new("/proc").join(process.to_string());
    let socket = format!("socket:[{inode}]");
    let mut files = fs::read_dir(home.join("fd"))
        .into_iter()
        .flatten()
        .flatten();
    if files.any(|file| fs::read_link(file.path()).is_ok_and(|it| it.as_os_str() == &*socket)) {
        return true;
    }
    let children =
        fs::read_to_string(home.join(format!("task/{process}/children"))).unwrap_or_default();
    children
        .split_whitespace()
        .flat_map(str::parse)
        .any(|child| is_held_by(inode, child))
}
