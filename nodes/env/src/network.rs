//! Ordered byte streams, as TCP gives them.

use std::{
    fmt::Display,
    future::poll_fn,
    io,
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::BytesMut;

use crate::{
    Address, ReadBuffer,
    backend::{Acceptor, Descriptors, Socket},
    summary,
};

/// The pause after a failed accept, which is usually a lack of file descriptors.
pub(crate) const ACCEPT_RETRY: Duration = Duration::from_millis(100);

/// The descriptors that clients may not take. Peers may take half of them, and the other half is
/// left for files and for the process's own calls.
fn reserve(limit: u64) -> u64 {
    (limit / 8).clamp(32, 1024)
}

/// A listening port. Dropping it refuses new connections.
///
/// It closes a new connection at once if that would leave the process short of descriptors, so
/// that no crowd of clients can keep a server from opening its next file.
pub struct Listener {
    acceptors: Vec<Box<dyn Acceptor>>,
    address: Address,
    is_for_peers: bool,
    /// So that a crowd is logged once, and not once for each of its members.
    is_turning_away: bool,
}

impl Listener {
    /// Wraps a world's listener, bound to `address`.
    pub fn new(acceptor: Box<dyn Acceptor>, address: Address) -> Self {
        Self {
            acceptors: vec![acceptor],
            address,
            is_for_peers: false,
            is_turning_away: false,
        }
    }

    /// The same port, for the cluster's own servers: they still get in when clients no longer do.
    #[must_use]
    pub fn for_peers(mut self) -> Self {
        self.is_for_peers = true;
        self
    }

    /// Takes the connections of `other` too.
    pub fn also(&mut self, other: Self) {
        self.acceptors.extend(other.acceptors);
    }

    /// The address that it is bound to, with the port that was picked for port 0.
    pub fn address(&self) -> &Address {
        &self.address
    }

    /// Takes the next connection, if there is one.
    pub fn poll_accept(&mut self, context: &mut Context<'_>) -> Poll<io::Result<Stream>> {
        let accepted = self.acceptors.iter_mut().map(|it| it.poll_accept(context));
        let Some(Poll::Ready(outcome)) = { accepted }.find(Poll::is_ready) else {
            return Poll::Pending;
        };
        // A busy interface must not starve the others.
        self.acceptors.rotate_left(1);
        let stream = outcome?;
        let is_short = |it: &Descriptors| {
            it.used + reserve(it.limit) / if self.is_for_peers { 2 } else { 1 } > it.limit
        };
        let Some(Descriptors { limit, .. }) = stream.socket.descriptors().filter(is_short) else {
            self.is_turning_away = false;
            return Poll::Ready(Ok(stream));
        };
        if !std::mem::replace(&mut self.is_turning_away, true) {
            tracing::warn!(
                "{} turns connections away: this process is near its limit of {limit} open files, \
                 which `ulimit -n` raises",
                self.address
            );
        }
        context.waker().wake_by_ref();
        Poll::Pending
    }

    /// Waits for the next connection.
    pub async fn accept(&mut self) -> io::Result<Stream> {
        poll_fn(|context| self.poll_accept(context)).await
    }
}

/// One end of a connection. Bytes arrive in order, split anywhere. Dropping it closes the
/// connection after what was written, unless input is unread: then the peer gets a reset, and
/// may miss the end of what was written.
///
/// It implements `AsyncRead` and `AsyncWrite`, both tokio's and those of futures, so codecs, buffered
/// readers and `split` work on it in either world. They can be mixed with its own methods, and no
/// byte is lost. Three of its own methods hide those of the same name in the `Ext` traits:
///
/// - [`read`](Self::read) takes a slice, an array or a `Vec` as theirs does. It appends to a `BytesMut`.
/// - [`write_all`](Self::write_all) does what theirs does.
/// - [`shutdown`](Self::shutdown) needs no `.await`, unlike tokio's.
///
/// To call a trait's own, name it: `AsyncWriteExt::shutdown(&mut stream).await`.
pub struct Stream {
    socket: Box<dyn Socket>,
    /// What the socket gave beyond the room in a reader's slice.
    surplus: BytesMut,
    peer: Address,
}

impl Stream {
    /// Wraps a world's socket, connected to `peer`.
    pub fn new(socket: Box<dyn Socket>, peer: Address) -> Self {
        Self {
            socket,
            surplus: BytesMut::new(),
            peer,
        }
    }

    /// The other end's address.
    pub fn peer(&self) -> &Address {
        &self.peer
    }

    /// Names the message about to be written. The simulator counts it and draws it in reports.
    #[inline]
    pub fn label(&mut self, name: &'static str) {
        self.socket.label(name, None);
    }

    /// Like [`label`](Self::label), with a summary of the content, such as `|| format!("term {term}")`.
    /// Reports show its first 400 characters, and can follow what it [names](crate::summary).
    ///
    /// `summary` is called only in a run that keeps detail, so never in a sweep or a real server.
    /// It must therefore have no effects, such as drawing a random number.
    #[inline]
    pub fn label_with<S: Display>(&mut self, name: &'static str, summary: impl FnOnce() -> S) {
        self.socket.label(name, Some(&summary::lazy(summary)));
    }

    /// Appends what has arrived to `into` and gives its length, which is 0 once the peer closed.
    #[inline]
    pub fn poll_read(
        &mut self,
        context: &mut Context<'_>,
        into: &mut BytesMut,
    ) -> Poll<io::Result<usize>> {
        if self.surplus.is_empty() {
            return self.socket.poll_read(context, into);
        }
        let surplus = std::mem::take(&mut self.surplus);
        into.extend_from_slice(&surplus);
        Poll::Ready(Ok(surplus.len()))
    }

    /// Takes up to `most` of the bytes that have arrived, and keeps the rest for the next read.
    pub(crate) fn poll_take(
        &mut self,
        context: &mut Context<'_>,
        most: usize,
    ) -> Poll<io::Result<BytesMut>> {
        if self.surplus.is_empty() && most > 0 {
            ready!(self.socket.poll_read(context, &mut self.surplus))?;
        }
        Poll::Ready(Ok(self.surplus.split_to(most.min(self.surplus.len()))))
    }

    /// Writes as many of `bytes` as the send buffer has room for.
    #[inline]
    pub fn poll_write(
        &mut self,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.socket.poll_write(context, bytes)
    }

    #[inline]
    pub(crate) fn poll_hand_over(
        &mut self,
        context: &mut Context<'_>,
        bytes: &mut BytesMut,
    ) -> Poll<io::Result<()>> {
        self.socket.poll_hand_over(context, bytes)
    }

    #[inline]
    pub(crate) fn awaits_input(&mut self, context: &mut Context<'_>) -> bool {
        self.surplus.is_empty() && self.socket.awaits_input(context)
    }

    /// Half-closes: the peer reads to the end of what was written, and can still answer.
    pub fn shutdown(&mut self) {
        self.socket.shutdown();
    }

    /// Waits for bytes, puts them [`into`](ReadBuffer) a buffer and gives their length, which is 0
    /// once the peer closed. Cancelling this loses nothing.
    pub async fn read(&mut self, into: &mut (impl ReadBuffer + ?Sized)) -> io::Result<usize> {
        poll_fn(|context| into.poll_fill(context, self)).await
    }

    /// Writes all of `bytes`.
    pub async fn write_all(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            let written = poll_fn(|context| self.poll_write(context, bytes)).await?;
            bytes = &bytes[written..];
        }
        Ok(())
    }
}
