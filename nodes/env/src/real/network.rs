//! TCP through tokio.

use std::{
    io,
    os::fd::AsRawFd,
    pin::{Pin, pin},
    task::{Context, Poll},
    time::Duration,
};

use bytes::{BufMut, BytesMut};
use rustix::net::{Shutdown, sockopt};
use tokio::{
    io::{AsyncReadExt, AsyncWrite},
    net::{TcpListener, TcpStream},
};

use crate::{
    Address, Listener, Stream,
    backend::{Acceptor, Descriptors, Socket},
};

const SMALLEST_READ: usize = 4 << 10;
const LARGEST_READ: usize = 128 << 10;
/// With these, a silent connection whose peer has vanished ends after two minutes.
const KEEPALIVE_IDLE: Duration = Duration::from_secs(60);
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(10);
const KEEPALIVE_PROBES: u32 = 6;

pub(super) fn listen(address: &Address) -> io::Result<Listener> {
    let listener = std::net::TcpListener::bind((address.host(), address.port()))?;
    listener.set_nonblocking(true)?;
    let bound = listener.local_addr()?.into();
    Ok(Listener::new(
        Box::new(TcpListener::from_std(listener)?),
        bound,
    ))
}

pub(super) async fn connect(address: Address) -> io::Result<Stream> {
    let stream = TcpStream::connect(&*super::names::resolve(&address).await?).await?;
    wrap(stream, address)
}

fn wrap(stream: TcpStream, peer: Address) -> io::Result<Stream> {
    stream.set_nodelay(true)?;
    sockopt::set_socket_keepalive(&stream, true)?;
    sockopt::set_tcp_keepidle(&stream, KEEPALIVE_IDLE)?;
    sockopt::set_tcp_keepintvl(&stream, KEEPALIVE_INTERVAL)?;
    sockopt::set_tcp_keepcnt(&stream, KEEPALIVE_PROBES)?;
    let socket = RealSocket {
        stream,
        read_size: SMALLEST_READ,
    };
    Ok(Stream::new(Box::new(socket), peer))
}

impl Acceptor for TcpListener {
    fn poll_accept(&mut self, context: &mut Context<'_>) -> Poll<io::Result<Stream>> {
        TcpListener::poll_accept(self, context)
            .map(|accepted| accepted.and_then(|(stream, peer)| wrap(stream, peer.into())))
    }
}

struct RealSocket {
    stream: TcpStream,
    /// Grows while reads fill it, so that only busy connections have large buffers.
    read_size: usize,
}

impl Socket for RealSocket {
    fn poll_read(
        &mut self,
        context: &mut Context<'_>,
        into: &mut BytesMut,
    ) -> Poll<io::Result<usize>> {
        into.reserve(self.read_size);
        let read = pin!(self.stream.read_buf(&mut into.limit(self.read_size))).poll(context);
        if matches!(read, Poll::Ready(Ok(length)) if length == self.read_size) {
            self.read_size = LARGEST_READ.min(2 * self.read_size);
        }
        read
    }

    fn poll_write(&mut self, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn awaits_input(&mut self, context: &mut Context<'_>) -> bool {
        self.stream.poll_read_ready(context).is_pending()
    }

    fn shutdown(&mut self) {
        // It fails only on a connection that has ended, which the next read reports.
        let _ = rustix::net::shutdown(&self.stream, Shutdown::Write);
    }

    /// The system gives out the lowest free number, so all below this socket's are taken.
    fn descriptors(&self) -> Option<Descriptors> {
        Some(Descriptors {
            used: u64::from(self.stream.as_raw_fd().unsigned_abs()) + 1,
            limit: super::descriptor_limit()?,
        })
    }
}
