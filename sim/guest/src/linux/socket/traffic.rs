//! Reading from a socket, and writing to it.

use std::{fmt, net::SocketAddrV4, task::Poll};

use bytes::{Buf, Bytes};
use caplab_env::{Address, UdpSocket};

use super::{Socket, State, UNBOUND};
use crate::platform::{
    failure::{Outcome, errno, number},
    kernel::Kernel,
};

/// How much of a message a report shows.
const SHOWN_BYTES: usize = 80;

impl Socket {
    /// Gives up to `most` bytes of a stream, or a whole datagram with its sender. `None` if the
    /// caller must wait.
    pub(crate) fn receive(
        &self,
        kernel: &Kernel,
        most: usize,
        peeks: bool,
    ) -> Outcome<Option<(Bytes, Option<SocketAddrV4>)>> {
        let received = match &mut *self.state.borrow_mut() {
            State::Connected(it) if it.inbox.is_empty() && most > 0 => {
                self.take_error()?;
                return Ok(it.is_drained.then(|| (Bytes::new(), None)));
            }
            State::Connected(it) => {
                let bytes = Bytes::copy_from_slice(&it.inbox[..most.min(it.inbox.len())]);
                it.inbox.advance(if peeks { 0 } else { bytes.len() });
                Some((bytes, None))
            }
            State::Datagrams(_, next) => {
                let datagram = if peeks { next.clone() } else { next.take() };
                datagram.map(|(bytes, sender)| (bytes, Some(sender)))
            }
            State::Connecting(_) => None,
            _ if self.is_stream => return self.take_error().and(errno(libc::ENOTCONN)),
            _ => None,
        };
        self.refresh(kernel);
        Ok(received)
    }

    /// Gives how many of `bytes` it took. `None` if the caller must wait.
    pub(crate) fn send(
        &self,
        kernel: &Kernel,
        bytes: &[u8],
        to: Option<SocketAddrV4>,
    ) -> Outcome<Option<usize>> {
        if !self.is_stream {
            return self.send_datagram(kernel, bytes, to).map(Some);
        }
        let state = &mut *self.state.borrow_mut();
        let it = match state {
            State::Connecting(_) => return Ok(None),
            State::Connected(it) if !it.is_broken && !it.is_shut => it,
            _ => return self.take_error().and(errno(libc::EPIPE)),
        };
        let written = kernel.poll(|context| {
            std::task::ready!(it.wire.poll_write(context, &[]))?;
            if !bytes.is_empty() {
                it.wire.label("tcp", &self.summary(bytes, self.peer.get()));
            }
            it.wire.poll_write(context, bytes)
        });
        let written = match written {
            Poll::Ready(Ok(length)) => Some(length),
            Poll::Pending => None,
            Poll::Ready(Err(error)) => {
                it.is_broken = true;
                return errno(if it.is_drained {
                    libc::EPIPE
                } else {
                    number(&error)
                });
            }
        };
        it.is_full = written != Some(bytes.len());
        if it.is_full {
            // A short write has not yet asked to be woken.
            let _ = kernel.poll(|context| it.wire.poll_write(context, &[]));
        }
        Ok(written)
    }

    fn send_datagram(
        &self,
        kernel: &Kernel,
        bytes: &[u8],
        to: Option<SocketAddrV4>,
    ) -> Outcome<usize> {
        let Some(to) = to.or(self.peer.get()) else {
            return errno(libc::EDESTADDRREQ);
        };
        let target = Address::new(format!("host-{}", kernel.host_at(*to.ip())?), to.port());
        if bytes.len() > UdpSocket::MAX_BYTES {
            return errno(libc::EMSGSIZE);
        }
        self.bind_if_unbound(kernel)?;
        if let State::Datagrams(socket, _) = &*self.state.borrow() {
            socket.label_with("udp", || self.summary(bytes, Some(to)));
            let _ = kernel.poll(|context| socket.poll_send_to(context, bytes, &target))?;
        }
        Ok(bytes.len())
    }

    fn summary(&self, bytes: &[u8], to: Option<SocketAddrV4>) -> impl fmt::Display {
        let (from, to) = (self.local.get().port(), to.unwrap_or(UNBOUND).port());
        let shown = bytes[..bytes.len().min(SHOWN_BYTES)].escape_ascii();
        fmt::from_fn(move |out| write!(out, "port {from} to {to}, {} bytes: {shown}", bytes.len()))
    }
}
