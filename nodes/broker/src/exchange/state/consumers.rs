//! The consumers, and the deliveries that each holds.

use std::collections::{BTreeMap, VecDeque};
use std::ops::{Index, Range};
use std::rc::Rc;

use caplab_env::{ConnectionId, Instant};

use super::slot::Slot;
use crate::delivery::{ConsumerId, Reach};
use crate::envelope::Tag;
use crate::refusal::Refusal;

/// A delivery that awaits its acknowledgement.
pub(crate) struct Held {
    /// `None` for a browser's copy.
    pub(crate) feed: Option<Rc<str>>,
    pub(crate) slot: Slot,
    pub(crate) tag: Tag,
    pub(crate) number: u64,
    /// It counts against the prefetch.
    pub(crate) counted: bool,
}

pub(crate) struct Consumer {
    pub(crate) client: ConnectionId,
    pub(crate) feeds: Vec<Rc<str>>,
    pub(crate) auto_acknowledge: bool,
    pub(crate) exclusive: bool,
    pub(crate) priority: i8,
    /// False until the request that made it has committed.
    pub(crate) active: bool,
    pub(crate) prefetch: usize,
    /// Deliveries that count against the prefetch.
    pub(crate) outstanding: usize,
    /// Delivered and not acknowledged, in order of delivery.
    pub(crate) held: VecDeque<Held>,
    /// Dead letters that it has rejected. They wait here until it leaves, or it would get them for ever.
    pub(crate) declined: Vec<Held>,
    /// The orders that a browser has yet to see.
    pub(crate) unbrowsed: Option<Range<u64>>,
}

impl Consumer {
    /// Takes out the deliveries that an acknowledgement means, which frees their part of the prefetch.
    pub(crate) fn take_held(&mut self, reach: Reach) -> Result<Vec<Held>, Refusal> {
        let find = |tag| {
            self.held
                .iter()
                .position(|it| it.tag == tag)
                .ok_or(Refusal::NotHeld)
        };
        let range = match reach {
            Reach::Only(tag) => find(tag).map(|at| at..=at)?,
            Reach::Through(tag) => 0..=find(tag)?,
            // Two dead letters of one publication share a tag, so the end is found by counting.
            Reach::Run { first, last, count } => {
                let start = first.map_or(Ok(0), find)?;
                let end = count.checked_sub(1).and_then(|it| it.checked_add(start));
                let ends_well = |end: &usize| self.held.get(*end).is_some_and(|it| it.tag == last);
                start..=end.filter(ends_well).ok_or(Refusal::NotHeld)?
            }
        };
        let mut taken: Vec<Held> = self.held.drain(range).collect();
        let counted = taken
            .iter_mut()
            .map(|it| usize::from(std::mem::take(&mut it.counted)));
        self.outstanding = (self.outstanding.checked_sub(counted.sum()))
            .expect("each counted delivery is outstanding");
        Ok(taken)
    }
}

#[derive(Default)]
pub(crate) struct Consumers {
    all: BTreeMap<ConsumerId, Consumer>,
    /// Those of queue wildcards, which also join queues that appear later.
    pub(crate) roaming: Vec<(Rc<str>, ConsumerId)>,
    /// Those that have asked for one message, and until when they wait.
    pub(crate) pulls: BTreeMap<ConsumerId, Instant>,
    last_id: u64,
    last_delivery: u64,
}

impl Index<&ConsumerId> for Consumers {
    type Output = Consumer;

    fn index(&self, id: &ConsumerId) -> &Consumer {
        &self.all[id]
    }
}

impl Consumers {
    pub(crate) fn next_id(&mut self) -> ConsumerId {
        self.last_id += 1;
        ConsumerId(self.last_id)
    }

    pub(crate) fn next_delivery_number(&mut self) -> u64 {
        self.last_delivery += 1;
        self.last_delivery
    }

    pub(crate) fn insert(&mut self, id: ConsumerId, consumer: Consumer) {
        self.all.insert(id, consumer);
    }

    pub(crate) fn remove(&mut self, id: ConsumerId) -> Option<Consumer> {
        self.roaming.retain(|(_, other)| *other != id);
        self.pulls.remove(&id);
        self.all.remove(&id)
    }

    pub(crate) fn get(&self, id: &ConsumerId) -> Option<&Consumer> {
        self.all.get(id)
    }

    pub(crate) fn get_mut(&mut self, id: &ConsumerId) -> Option<&mut Consumer> {
        self.all.get_mut(id)
    }

    pub(crate) fn values(&self) -> impl Iterator<Item = &Consumer> {
        self.all.values()
    }

    /// When the next pull runs out.
    pub(crate) fn deadline(&self) -> Instant {
        self.pulls.values().copied().min().unwrap_or(Instant::NEVER)
    }
}
