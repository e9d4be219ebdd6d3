//! A guest's standard input, output and error. What it writes is taken from its memory, and never
//! enters the pipes.

use std::{
    cell::{Cell, RefCell},
    os::fd::OwnedFd,
};

use rustix::fs::{OFlags, Stat, fcntl_setfl, fstat};

use super::{
    SECOND,
    failure::{Outcome, refuse},
};
use crate::{Event, LONGEST_LINE, Output};

/// In one simulated second, which only a runaway loop reaches.
const MOST_OUTPUT: usize = 128 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Channel {
    Input,
    Output(Output),
}

const CHANNELS: [Channel; 3] = [
    Channel::Input,
    Channel::Output(Output::Standard),
    Channel::Output(Output::Error),
];

pub(super) struct Console {
    /// The device and the inode of each pipe.
    identities: [(u64, u64); 3],
    input: OwnedFd,
    /// What did not fit into the pipe yet.
    unsent: RefCell<Vec<u8>>,
    unfinished_lines: [RefCell<Vec<u8>>; 2],
    /// The second in which it last wrote, and how many bytes it wrote in that.
    written: Cell<(u64, usize)>,
}

impl Console {
    pub(super) fn new(pipes: &[OwnedFd; 3]) -> Outcome<Self> {
        let identity = |index: usize| fstat(&pipes[index]).map(|it| (it.st_dev, it.st_ino));
        fcntl_setfl(&pipes[0], OFlags::NONBLOCK)?;
        Ok(Self {
            identities: [identity(0)?, identity(1)?, identity(2)?],
            input: pipes[0].try_clone()?,
            unsent: RefCell::default(),
            unfinished_lines: Default::default(),
            written: Cell::default(),
        })
    }

    pub(super) fn channel(&self, file: &Stat) -> Option<Channel> {
        let is_it = |it: &(u64, u64)| *it == (file.st_dev, file.st_ino);
        Some(CHANNELS[self.identities.iter().position(is_it)?])
    }

    pub(super) fn queue_input(&self, bytes: &[u8]) {
        self.unsent.borrow_mut().extend(bytes);
    }

    pub(super) fn unsent(&self) -> usize {
        self.unsent.borrow().len()
    }

    /// Whether any input went into the pipe.
    pub(super) fn feed(&self) -> bool {
        let mut unsent = self.unsent.borrow_mut();
        let sent = (!unsent.is_empty()).then(|| rustix::io::write(&self.input, &unsent));
        (sent.and_then(Result::ok)).is_some_and(|length| unsent.drain(..length).len() > 0)
    }

    pub(super) fn take(
        &self,
        now: u64,
        channel: Channel,
        bytes: &[u8],
        tell: impl Fn(Event),
    ) -> Outcome<()> {
        let (second, before) = self.written.get();
        let written = bytes.len() + if second == now / SECOND { before } else { 0 };
        self.written.set((now / SECOND, written));
        if written > MOST_OUTPUT {
            return refuse(format!(
                "wrote more than {} MiB of output and log in one second",
                MOST_OUTPUT >> 20
            ));
        }
        let Channel::Output(output) = channel else {
            tell(Event::Report(bytes.to_vec()));
            return Ok(());
        };
        for part in bytes.split_inclusive(|it| *it == b'\n') {
            let mut line = self.unfinished_lines[output as usize].borrow_mut();
            line.extend(part);
            if line.pop_if(|it| *it == b'\n').is_some() || line.len() >= LONGEST_LINE {
                tell(finish(output, &mut line));
            }
        }
        Ok(())
    }

    /// Gives what a guest that has ended left without a line's end.
    pub(super) fn flush(&self, tell: impl Fn(Event)) {
        for output in [Output::Standard, Output::Error] {
            let mut line = self.unfinished_lines[output as usize].borrow_mut();
            if !line.is_empty() {
                tell(finish(output, &mut line));
            }
        }
    }
}

fn finish(output: Output, line: &mut Vec<u8>) -> Event {
    let text = String::from_utf8_lossy(line)
        .trim_end_matches('\r')
        .to_owned();
    line.clear();
    Event::Line(output, text)
}
