//! Making, naming and connecting sockets.
//!
//! An IPv4 socket is a real one that is never connected, so that flags and options just work, with
//! a [`Socket`] of the simulated network behind it. Unix sockets are the real kernel's.

use std::{
    ffi::OsStr,
    net::{Ipv4Addr, SocketAddrV4},
    os::{fd::OwnedFd, unix::ffi::OsStrExt},
    path::Path,
    rc::Rc,
};

use rustix::{
    fs::{OFlags, fcntl_getfl, fstat},
    net::sockopt::{Timeout, socket_reuseport, socket_timeout},
};
use syscalls::Sysno;

use super::{DONE, PASS, Reply, real_events};
use crate::platform::{
    NEVER,
    epoll::Pollable,
    failure::{Failure, Outcome, errno, refuse},
    process::Object,
    socket::Socket,
    thread::Thread,
};

impl Thread {
    pub(super) fn socket(&self, descriptor: i32) -> Option<Rc<Socket>> {
        match self.process.object(descriptor)? {
            Object::Socket(socket) => Some(socket),
            _ => None,
        }
    }

    /// Does `action` to a simulated socket, and leaves any other descriptor to the real kernel.
    pub(super) fn on_socket(
        &self,
        descriptor: i32,
        action: impl FnOnce(&Socket) -> Outcome<()>,
    ) -> Reply {
        match self.socket(descriptor) {
            Some(socket) => action(&socket).and(DONE),
            None => {
                self.kernel.stir();
                PASS
            }
        }
    }

    pub(super) fn create_socket(&self, family: i32, kind: i32, protocol: i32) -> Reply {
        let is_stream = match (family, kind & 0xf, protocol) {
            (libc::AF_UNIX, ..) | (libc::AF_NETLINK, _, libc::NETLINK_ROUTE) => return PASS,
            (libc::AF_INET, libc::SOCK_STREAM, 0 | libc::IPPROTO_TCP) => true,
            (libc::AF_INET, libc::SOCK_DGRAM, 0 | libc::IPPROTO_UDP) => false,
            (libc::AF_INET, ..) => return errno(libc::EPROTONOSUPPORT),
            _ => return errno(libc::EAFNOSUPPORT),
        };
        let descriptor = self.forward()? as i32;
        self.keep(
            descriptor,
            Object::Socket(Socket::new(&self.kernel, is_stream)),
        )
    }

    /// `None` for an address of no family, which ends an association.
    pub(super) fn read_address(&self, address: u64, length: u64) -> Outcome<Option<SocketAddrV4>> {
        let [family, _, high, low, a, b, c, d]: [u8; 8] = self.tracee().read(address)?;
        let port = u16::from_be_bytes([high, low]);
        match i32::from(family) {
            libc::AF_UNSPEC => Ok(None),
            libc::AF_INET if length as u32 >= 16 => {
                Ok(Some(SocketAddrV4::new(Ipv4Addr::new(a, b, c, d), port)))
            }
            libc::AF_INET => errno(libc::EINVAL),
            _ => errno(libc::EAFNOSUPPORT),
        }
    }

    pub(super) fn write_address(
        &self,
        address: Option<SocketAddrV4>,
        into: u64,
        length: u64,
    ) -> Outcome<()> {
        let bytes = |it: SocketAddrV4| {
            [
                &[libc::AF_INET as u8, 0][..],
                &it.port().to_be_bytes(),
                &it.ip().octets(),
                &[0; 8],
            ]
            .concat()
        };
        match into {
            0 => Ok(()),
            _ => self.write_sized(&address.map(bytes).unwrap_or_default(), into, length),
        }
    }

    /// Writes as much of `bytes` as the number at `length` allows, and their length there.
    fn write_sized(&self, bytes: &[u8], into: u64, length: u64) -> Outcome<()> {
        let room = self.tracee().read::<u32>(length)? as usize;
        self.tracee()
            .write_bytes(into, &bytes[..room.min(bytes.len())])?;
        self.tracee().write(length, bytes.len() as u32)
    }

    /// A read-only mount does not stop a connection to a Unix socket on it, such as a daemon's.
    pub(super) fn check_unix_address(&self, address: u64, length: u64) -> Outcome<()> {
        let bytes = self
            .tracee()
            .read_many::<u8>(address, (length as u32).min(110) as usize)?;
        let Some((&[family, 0], rest)) = bytes.split_first_chunk() else {
            return Ok(());
        };
        let path = rest.split(|it| *it == 0).next().unwrap_or_default();
        if i32::from(family) != libc::AF_UNIX || path.is_empty() {
            return Ok(());
        }
        let path = self.absolute(libc::AT_FDCWD, Path::new(OsStr::from_bytes(path)))?;
        match self
            .kernel
            .devices
            .contains(&fstat(self.open_inside(&path)?)?.st_dev)
        {
            true => Ok(()),
            false => errno(libc::ENOENT),
        }
    }

    pub(super) fn bind(&self, descriptor: i32, address: u64, length: u64) -> Reply {
        self.on_socket(descriptor, |socket| {
            match self.read_address(address, length)? {
                Some(address) => socket.bind(&self.kernel, address),
                None => errno(libc::EAFNOSUPPORT),
            }
        })
    }

    pub(super) fn listen(&self, descriptor: i32) -> Reply {
        let reuses_port = || Outcome::Ok(socket_reuseport(self.process.borrow_file(descriptor)?)?);
        self.on_socket(descriptor, |it| it.listen(&self.kernel, reuses_port()?))
    }

    /// The receiver of a simulated socket would get only its placeholder.
    pub(super) fn check_control(&self, [address, length]: [u64; 2]) -> Outcome<()> {
        let words = self
            .tracee()
            .read_many::<i32>(address, length.min(1 << 16) as usize / 4)?;
        let mut rest = &words[..];
        while let [bytes @ (16..), _, level, kind, data @ ..] = rest {
            let mut data = data.iter().take(*bytes as usize / 4 - 4);
            if (*level, *kind) == (libc::SOL_SOCKET, libc::SCM_RIGHTS)
                && data.any(|it| self.process.object(*it).is_some())
            {
                return refuse(
                    "sent a socket, a timer or an epoll set to another process, which caplab cannot follow",
                );
            }
            rest = rest
                .get((*bytes as usize).next_multiple_of(8) / 4..)
                .unwrap_or_default();
        }
        Ok(())
    }

    /// Repeats `attempt` for as long as a call on `descriptor` may block, and then gives `EAGAIN`.
    pub(super) async fn block<T>(
        &self,
        descriptor: i32,
        (direction, flags): (Timeout, i32),
        mut attempt: impl FnMut() -> Outcome<Option<T>>,
    ) -> Outcome<T> {
        if let Some(done) = attempt()? {
            return Ok(done);
        }
        let file = self.process.borrow_file(descriptor)?;
        if flags & libc::MSG_DONTWAIT != 0 || is_nonblocking(&file)? {
            self.note_empty_poll().await;
            return attempt()?.map_or(errno(libc::EAGAIN), Ok);
        }
        let limit = socket_timeout(file, direction).ok().flatten();
        let deadline = limit.map_or(NEVER, |it| {
            self.kernel.now().saturating_add(it.as_nanos() as u64)
        });
        self.wait(deadline, attempt)
            .await?
            .map_or(errno(libc::EAGAIN), Ok)
    }

    pub(super) async fn accept(
        &self,
        descriptor: i32,
        address: u64,
        length: u64,
        flags: u64,
    ) -> Reply {
        let Some(socket) = self.socket(descriptor) else {
            let file = self.process.borrow_file(descriptor)?;
            let is_ready = || Ok((real_events(&file, libc::POLLIN) != 0).then_some(()));
            return self
                .block(descriptor, (Timeout::Recv, 0), is_ready)
                .await
                .and(PASS);
        };
        let is_ready = || match socket.is_listening() {
            true => {
                socket.refresh(&self.kernel);
                Ok((socket.events() != 0).then_some(()))
            }
            false => errno(libc::EINVAL),
        };
        self.block(descriptor, (Timeout::Recv, 0), is_ready).await?;
        let kind = libc::SOCK_STREAM as u64 | u64::from(flags as u32);
        let placeholder = self.forward_as(Sysno::socket, &[libc::AF_INET as u64, kind]);
        match placeholder {
            // A server that is out of descriptors may try again at once, for as long as that lasts.
            Err(Failure::Errno(_)) => self.note_empty_poll().await,
            _ => self.note_progress(),
        }
        let new = placeholder? as i32;
        let accepted = socket
            .accept(&self.kernel)
            .expect("one waits, and no other thread has run");
        self.write_address(accepted.aim(), address, length)?;
        self.keep(new, Object::Socket(accepted))
    }

    pub(super) async fn connect(&self, descriptor: i32, address: u64, length: u64) -> Reply {
        let Some(socket) = self.socket(descriptor) else {
            self.kernel.stir();
            return self.check_unix_address(address, length).and(PASS);
        };
        let Some(peer) = self.read_address(address, length)? else {
            socket.disconnect();
            return DONE;
        };
        socket.connect(&self.kernel, peer)?;
        let has_ended = || Ok((!socket.is_connecting()).then_some(()));
        match self.block(descriptor, (Timeout::Send, 0), has_ended).await {
            Err(Failure::Errno(libc::EAGAIN)) => errno(libc::EINPROGRESS),
            outcome => outcome
                .map_err(Failure::without_restart)
                .and_then(|()| socket.take_error())
                .and(DONE),
        }
    }

    pub(super) fn socket_option(
        &self,
        descriptor: i32,
        option: (i32, i32),
        into: u64,
        length: u64,
    ) -> Reply {
        let answer = match (self.socket(descriptor), option) {
            (Some(socket), (libc::SOL_SOCKET, libc::SO_ERROR)) => socket.error.take(),
            (Some(socket), (libc::SOL_SOCKET, libc::SO_ACCEPTCONN)) => socket.is_listening().into(),
            _ => return PASS,
        };
        self.write_sized(&answer.to_ne_bytes(), into, length)
            .and(DONE)
    }
}

pub(super) fn is_nonblocking(file: &OwnedFd) -> Outcome<bool> {
    Ok(fcntl_getfl(file)?.contains(OFlags::NONBLOCK))
}
