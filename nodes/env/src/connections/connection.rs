//! One connection of the hub: its buffers, and the steps that move bytes through them.

use std::{
    io,
    task::{Context, Poll, Waker},
};

use bytes::BytesMut;

use super::{ConnectionId, ListenerId, NetworkEvent};
use crate::{Io, Stream};

/// An emptied buffer larger than this is given back, so that one burst does not pin memory.
const KEPT_CAPACITY: usize = 1 << 20;

pub(super) enum Link {
    Connecting(Io<Stream>),
    Open(Stream),
}

pub(super) struct Connection {
    pub(super) link: Link,
    pub(super) waker: Waker,
    pub(super) accepted_by: Option<ListenerId>,
    pub(super) owner: usize,
    pub(super) inbox: BytesMut,
    pub(super) outbox: BytesMut,
    pub(super) reading: bool,
    /// The socket refused part of the outbox, and will wake us when it has room.
    pub(super) blocked: bool,
    /// The owner has let go, and the connection lives only to finish writing.
    pub(super) closing: bool,
    pub(super) may_half_close: bool,
    /// The peer has sent its last byte.
    input_ended: bool,
    /// Our own side is shut.
    output_ended: bool,
    write_error: Option<io::Error>,
}

impl Connection {
    pub(super) fn new(
        link: Link,
        waker: Waker,
        accepted_by: Option<ListenerId>,
        owner: usize,
    ) -> Self {
        Self {
            link,
            waker,
            accepted_by,
            owner,
            inbox: BytesMut::new(),
            outbox: BytesMut::new(),
            reading: true,
            blocked: false,
            closing: false,
            may_half_close: false,
            input_ended: false,
            output_ended: false,
            write_error: None,
        }
    }

    /// Writes as much of the outbox as the socket takes.
    pub(super) fn write(&mut self) {
        let Link::Open(stream) = &mut self.link else {
            return;
        };
        let mut context = Context::from_waker(&self.waker);
        while !self.outbox.is_empty() {
            match stream.poll_hand_over(&mut context, &mut self.outbox) {
                Poll::Ready(Ok(())) => {
                    if self.outbox.is_empty() && self.outbox.capacity() > KEPT_CAPACITY {
                        self.outbox = BytesMut::new();
                    }
                }
                Poll::Ready(Err(error)) => {
                    self.outbox.clear();
                    self.write_error = Some(error);
                    self.waker.wake_by_ref();
                }
                Poll::Pending => {
                    self.blocked = true;
                    return;
                }
            }
        }
    }

    /// Whether nothing is left to read, and the waker will tell when there is.
    pub(super) fn awaits_input(&mut self) -> bool {
        let context = &mut Context::from_waker(&self.waker);
        match &mut self.link {
            Link::Open(stream) => self.write_error.is_none() && stream.awaits_input(context),
            Link::Connecting(_) => false,
        }
    }

    /// Makes progress until there is something to tell the owner.
    pub(super) fn step(&mut self, id: ConnectionId) -> Option<NetworkEvent> {
        if self.blocked {
            self.write();
            if self.outbox.is_empty() && (self.write_error.is_none() || self.input_ended) {
                self.blocked = false;
                return Some(NetworkEvent::Drained(id));
            }
        }
        if self.input_ended {
            return None;
        }
        // What a peer sent before it went away is bounded by the socket's buffer.
        let reading = self.reading || (self.may_half_close && self.write_error.is_some());
        let mut context = Context::from_waker(&self.waker);
        let read = match &mut self.link {
            Link::Connecting(attempt) => {
                let Poll::Ready(outcome) = attempt.as_mut().poll(&mut context) else {
                    return None;
                };
                return Some(match outcome {
                    Ok(stream) => {
                        self.link = Link::Open(stream);
                        self.write();
                        NetworkEvent::Connected(id)
                    }
                    Err(error) => NetworkEvent::Closed(id, error),
                });
            }
            Link::Open(stream) if reading => stream.poll_read(&mut context, &mut self.inbox),
            Link::Open(_) => Poll::Pending,
        };
        let error = match read {
            Poll::Ready(Ok(0)) => io::ErrorKind::UnexpectedEof.into(),
            Poll::Ready(Ok(_)) => return Some(NetworkEvent::Received(id)),
            Poll::Ready(Err(error)) => error,
            Poll::Pending => self.write_error.take()?,
        };
        if !self.may_half_close {
            return Some(NetworkEvent::Closed(id, error));
        }
        self.input_ended = true;
        Some(NetworkEvent::Ended(id))
    }

    /// Makes progress on a connection that the owner has let go of, and says whether it is done.
    pub(super) fn linger(&mut self) -> bool {
        self.write();
        let mut context = Context::from_waker(&self.waker);
        let stream = match &mut self.link {
            Link::Open(stream) => stream,
            Link::Connecting(_) if self.outbox.is_empty() => return true,
            Link::Connecting(attempt) => {
                return match attempt.as_mut().poll(&mut context) {
                    Poll::Ready(Ok(stream)) => {
                        self.link = Link::Open(stream);
                        self.linger()
                    }
                    outcome => outcome.is_ready(),
                };
            }
        };
        if self.outbox.is_empty() && !std::mem::replace(&mut self.output_ended, true) {
            stream.shutdown();
        }
        if !self.input_ended {
            self.inbox.clear();
            match stream.poll_read(&mut context, &mut self.inbox) {
                Poll::Ready(Ok(1..)) => self.waker.wake_by_ref(),
                Poll::Ready(_) => self.input_ended = true,
                Poll::Pending => {}
            }
        }
        self.write_error.is_some() || (self.input_ended && self.output_ended)
    }
}
