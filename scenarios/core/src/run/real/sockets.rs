//! Asks Linux's `/proc` who is behind a connection.

use std::net::SocketAddr;

use procfs::{
    net::{tcp, tcp6},
    process::{FDTarget, Process},
};

/// The inode of the IPv4 socket that is bound to `local` and connected to `remote`.
pub(super) fn inode(local: SocketAddr, remote: SocketAddr) -> Option<u64> {
    // Java's IPv4 sockets are in the second table, with their addresses mapped into IPv6.
    let plain = |it: SocketAddr| SocketAddr::new(it.ip().to_canonical(), it.port());
    [tcp, tcp6]
        .into_iter()
        .flat_map(|table| table().unwrap_or_default())
        .find(|it| plain(it.local_address) == local && plain(it.remote_address) == remote)
        .map(|it| it.inode)
}

/// Whether `process`, or one of its descendants, has the socket with this inode.
pub(super) fn is_held_by(inode: u64, process: u32) -> bool {
    let Ok(process) = Process::new(process.cast_signed()) else {
        return false;
    };
    let mut files = process.fd().into_iter().flatten().flatten();
    if files.any(|file| matches!(file.target, FDTarget::Socket(it) if it == inode)) {
        return true;
    }
    let children = process.task_main_thread().and_then(|it| it.children());
    children.is_ok_and(|all| all.into_iter().any(|child| is_held_by(inode, child)))
}

#[cfg(test)]
mod tests {
    use std::net::{Ipv4Addr, TcpListener, TcpStream};

    use super::*;

    #[test]
    fn a_connection_leads_to_the_process_that_made_it() {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let server = listener.local_addr().unwrap();
        let client = TcpStream::connect(server).unwrap();
        let socket = inode(client.local_addr().unwrap(), server).unwrap();
        assert!(is_held_by(socket, std::process::id()));
        drop(client);
        assert!(!is_held_by(socket, std::process::id()));
    }
}
