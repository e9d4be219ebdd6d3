//! Requests on their way through the store.
//!
//! Each request builds one *unit of work*, whose records commit together or not at all. The store
//! applies this term's records in the order in which they were logged, so counting them is enough
//! to tell which request has committed.

use std::collections::VecDeque;
use std::mem::take;
use std::rc::Rc;

use bytes::Bytes;
use caplab_env::ConnectionId;

use super::slot::{Kept, OVERHEAD};
use crate::delivery::{Answer, ConsumerId};
use crate::record::{Location, Record};

/// The most ids in one record, which keeps it far below any record limit.
const REMOVAL_LIMIT: usize = 4096;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Shortage {
    Memory,
    Backlog,
}

/// The request being built.
#[derive(Default)]
pub(crate) struct Unit {
    pub(crate) records: usize,
    pub(crate) bytes: usize,
    pub(crate) steps: Vec<Step>,
    pub(crate) shortage: Option<Shortage>,
    /// The names of its messages, in a run that keeps summaries.
    pub(crate) summary: String,
}

/// What happens in memory once a unit has committed.
pub(crate) enum Step {
    Route(Rc<Kept>),
    Activate(ConsumerId),
}

/// A request that has ended, with its reply.
pub(crate) struct Request {
    pub(crate) client: ConnectionId,
    pub(crate) unit: Unit,
    pub(crate) answer: Option<Answer>,
}

impl Request {
    /// What it counts for against its client's window.
    pub(crate) fn weight(&self) -> usize {
        self.unit.bytes + self.answer.as_ref().map_or(0, |it| it.bytes.len()) + OVERHEAD
    }
}

#[derive(Default)]
pub(crate) struct Units {
    pub(crate) current: Unit,
    /// Removals from one mailbox, which are gathered into one record.
    removals: (Rc<str>, Vec<Location>),
    /// Records that the store has yet to take, and how many of them make each unit.
    unwritten: VecDeque<Bytes>,
    lengths: VecDeque<usize>,
    /// Counts of this term's records.
    pub(crate) logged: u64,
    pub(crate) applied: u64,
    /// Each is done when that many records are applied.
    waiting: VecDeque<(u64, Request)>,
}

impl Units {
    pub(crate) fn log(&mut self, record: Bytes) {
        self.current.records += 1;
        self.current.bytes += record.len();
        self.logged += 1;
        self.unwritten.push_back(record);
    }

    pub(crate) fn log_removal(&mut self, mailbox: &Rc<str>, id: Location) {
        if self.removals.0 != *mailbox || self.removals.1.len() == REMOVAL_LIMIT {
            self.end_removals();
            self.removals.0 = mailbox.clone();
        }
        self.removals.1.push(id);
    }

    fn end_removals(&mut self) {
        if !self.removals.1.is_empty() {
            let (mailbox, ids) = (&self.removals.0, take(&mut self.removals.1));
            self.log(Record::Remove { mailbox, ids }.encode());
        }
    }

    pub(crate) fn then(&mut self, step: Step) {
        self.current.steps.push(step);
    }

    /// Ends the unit of a client's request.
    pub(crate) fn end(&mut self) -> Unit {
        self.end_removals();
        if self.current.records > 0 {
            self.lengths.push_back(self.current.records);
        }
        take(&mut self.current)
    }

    /// Ends the broker's own records. Each stands alone, so however many there are, no unit is too large.
    pub(crate) fn end_own(&mut self) {
        self.end_removals();
        let records = take(&mut self.current).records;
        self.lengths.extend(std::iter::repeat_n(1, records));
    }

    /// Keeps `request` until all that is logged so far has been applied.
    pub(crate) fn hold(&mut self, request: Request) {
        self.waiting.push_back((self.logged, request));
    }

    /// The oldest unit that the store has yet to take.
    pub(crate) fn next_unwritten(&self) -> Option<impl Iterator<Item = &Bytes> + Clone> {
        Some(self.unwritten.range(..*self.lengths.front()?))
    }

    pub(crate) fn mark_written(&mut self) {
        let length = self.lengths.pop_front().expect("a unit was unwritten");
        self.unwritten.drain(..length);
    }

    pub(crate) fn mark_applied(&mut self) {
        self.applied += 1;
        assert!(
            self.applied + self.unwritten.len() as u64 <= self.logged,
            "a master applies only the records that it has written itself"
        );
    }

    /// The client of the oldest request that waits.
    pub(crate) fn oldest_client(&self) -> Option<ConnectionId> {
        Some(self.waiting.front()?.1.client)
    }

    pub(crate) fn next_committed(&mut self) -> Option<Request> {
        Some(self.waiting.pop_front_if(|it| it.0 <= self.applied)?.1)
    }
}
