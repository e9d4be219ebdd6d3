//! One direction of a connection: the bytes that were written and not yet read.

use std::collections::VecDeque;

use bytes::{Buf, BytesMut};

use crate::clock::{Clock, NEVER, Sleeper};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Load {
    Data(usize),
    Close,
    Reset,
}

#[derive(Clone, Copy)]
pub(super) struct Packet {
    /// Never earlier than the packet before it. [`NEVER`] while a partition holds it.
    pub(super) arrives: u64,
    pub(super) load: Load,
}

#[derive(Default)]
pub(super) struct Pipe {
    bytes: BytesMut,
    pub(super) packets: VecDeque<Packet>,
    pub(super) reader: Sleeper,
    /// How many bytes have ever been read.
    read: u64,
    /// The messages of the trace that are on their way, each with its place in the stream.
    labels: VecDeque<(u64, usize)>,
}

impl Pipe {
    pub(super) fn unread(&self) -> usize {
        self.bytes.len()
    }

    pub(super) fn push(&mut self, arrives: u64, load: Load) {
        let arrives = self
            .packets
            .back()
            .map_or(arrives, |it| it.arrives.max(arrives));
        self.packets.push_back(Packet { arrives, load });
    }

    /// Adds `bytes` for the packets that were pushed for them.
    pub(super) fn copy_in(&mut self, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
    }

    /// The same, and it leaves `bytes` empty. Buffers change hands where they can, so a message
    /// usually reaches its reader without a copy.
    pub(super) fn move_in(&mut self, bytes: &mut BytesMut) {
        match self.bytes.is_empty() {
            true => std::mem::swap(&mut self.bytes, bytes),
            false => self.copy_in(bytes),
        }
        bytes.clear();
    }

    /// Moves the data that has arrived into `into`, and gives its length.
    pub(super) fn read(&mut self, now: u64, into: &mut BytesMut) -> usize {
        let mut length = 0;
        while let Some(&Packet {
            arrives,
            load: Load::Data(more),
        }) = self.packets.front()
            && arrives <= now
        {
            length += more;
            self.packets.pop_front();
        }
        if length > 0 && length == self.bytes.len() && into.is_empty() {
            std::mem::swap(&mut self.bytes, into);
        } else if length > 0 {
            into.extend_from_slice(&self.bytes[..length]);
            self.bytes.advance(length);
        }
        self.read += length as u64;
        length
    }

    /// Whether data has arrived that is not read.
    pub(super) fn has_data(&self, now: u64) -> bool {
        let is_data = |it: &Packet| it.arrives <= now && matches!(it.load, Load::Data(_));
        self.packets.front().is_some_and(is_data)
    }

    /// Sees that the reader is woken for the next packet.
    pub(super) fn alert_reader(&mut self, clock: &Clock) {
        if let Some(next) = self.packets.front().filter(|it| it.arrives > clock.now()) {
            self.reader.wake_by(next.arrives);
        }
    }

    /// When a reset arrives, if one is on its way.
    pub(super) fn reset_time(&self) -> Option<u64> {
        let last = self.packets.back().filter(|it| it.load == Load::Reset);
        last.map(|it| it.arrives)
    }

    /// How many packets arrive by `time`.
    pub(super) fn arrived_by(&self, time: u64) -> usize {
        self.packets.partition_point(|it| it.arrives <= time)
    }

    /// How many packets no partition holds.
    pub(super) fn unheld(&self) -> usize {
        self.arrived_by(NEVER - 1)
    }

    /// Makes every packet from `first` on arrive at `time`.
    pub(super) fn postpone(&mut self, first: usize, time: u64) {
        self.packets
            .range_mut(first..)
            .for_each(|it| it.arrives = time);
    }

    /// Loses every packet from `first` on.
    pub(super) fn lose(&mut self, first: usize) {
        for packet in self.packets.drain(first..) {
            if let Load::Data(length) = packet.load {
                self.bytes.truncate(self.bytes.len() - length);
            }
        }
    }

    /// Notes that message `number` starts with the next write.
    pub(super) fn label(&mut self, number: usize) {
        self.labels
            .push_back((self.read + self.bytes.len() as u64, number));
    }

    /// Takes the next message that the reader has got to.
    pub(super) fn take_received(&mut self) -> Option<usize> {
        let received = self.labels.pop_front_if(|(start, _)| *start < self.read);
        received.map(|(_, number)| number)
    }
}
