//! The queue of all that is due later: packets' arrivals, disks' completions and timers.
//!
//! An entry is three numbers and says whom to wake. It can be moved or cancelled, and allocates
//! nothing, where each of madsim's timers boxes a closure and always fires.

use std::{
    cmp::Reverse,
    collections::{BinaryHeap, binary_heap::PeekMut},
    task::Waker,
};

use slab::Slab;

/// A time that never comes.
pub(crate) const NEVER: u64 = u64::MAX;

/// An event further ahead than this is most likely a timeout, which will be cancelled.
const SOON: u64 = 20_000_000;

/// Of events at one time, the one that was queued first comes first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Event {
    time: u64,
    number: u32,
    waiter: u32,
}

struct Waiter {
    waker: Waker,
    /// When it wants to be woken.
    due: u64,
    /// The time and the number of its event, which is never later than `due`. Any other is stale.
    queued: (u64, u32),
}

#[derive(Default)]
pub(crate) struct Events {
    /// Most events come soon after they are queued. Apart from the many timeouts, they are quick
    /// to sort.
    soon: BinaryHeap<Reverse<Event>>,
    later: BinaryHeap<Reverse<Event>>,
    /// The time of the last event that was taken.
    now: u64,
    waiters: Slab<Waiter>,
    last_number: u32,
}

impl Events {
    /// Gives the key of a new waiter, for which nothing is due.
    pub(crate) fn add(&mut self, waker: Waker) -> usize {
        self.waiters.insert(Waiter {
            waker,
            due: NEVER,
            queued: (NEVER, 0),
        })
    }

    pub(crate) fn remove(&mut self, key: usize) -> Waker {
        self.waiters.remove(key).waker
    }

    #[inline]
    pub(crate) fn waker(&mut self, key: usize) -> &mut Waker {
        &mut self.waiters[key].waker
    }

    #[inline]
    pub(crate) fn due(&self, key: usize) -> u64 {
        self.waiters[key].due
    }

    /// Wakes the waiter at `time`, and not when it wanted before.
    #[inline]
    pub(crate) fn set_due(&mut self, key: usize, time: u64) {
        let waiter = &mut self.waiters[key];
        waiter.due = time;
        if time < waiter.queued.0 {
            self.last_number = self.last_number.wrapping_add(1);
            waiter.queued = (time, self.last_number);
            let queue = match time.saturating_sub(self.now) < SOON {
                true => &mut self.soon,
                false => &mut self.later,
            };
            queue.push(Reverse(Event {
                time,
                number: self.last_number,
                waiter: key as u32,
            }));
        }
    }

    /// Whether [`wake_next`](Self::wake_next) may find a waiter.
    #[inline]
    pub(crate) fn has_any_by(&self, limit: u64) -> bool {
        let is_due = |it: &Reverse<Event>| it.0.time <= limit;
        self.soon.peek().is_some_and(is_due) || self.later.peek().is_some_and(is_due)
    }

    #[inline]
    fn take_first(&mut self, limit: u64) -> Option<Event> {
        // The greater is the earlier, and an empty queue is the least.
        let queue = match self.soon.peek() > self.later.peek() {
            true => &mut self.soon,
            false => &mut self.later,
        };
        let first = queue.peek_mut().filter(|it| it.0.time <= limit)?;
        self.now = first.0.time;
        Some(PeekMut::pop(first).0)
    }

    /// Wakes the first waiter that is due by `limit`, and gives the time at which it was.
    pub(crate) fn wake_next(&mut self, limit: u64) -> Option<u64> {
        while let Some(event) = self.take_first(limit) {
            let key = event.waiter as usize;
            let is_current = |it: &&mut Waiter| it.queued == (event.time, event.number);
            let Some(waiter) = self.waiters.get_mut(key).filter(is_current) else {
                continue;
            };
            let due = std::mem::replace(&mut waiter.due, NEVER);
            waiter.queued.0 = NEVER;
            if due == event.time {
                waiter.waker.wake_by_ref();
                return Some(due);
            }
            self.set_due(key, due);
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_waiter_is_woken_once_at_the_time_that_it_last_asked_for() {
        let mut events = Events::default();
        let [later, earlier, cancelled, gone] = [(); 4].map(|()| events.add(Waker::noop().clone()));
        for (key, first, last) in [(later, 10, 40), (earlier, 30, 20), (cancelled, 5, NEVER)] {
            events.set_due(key, first);
            events.set_due(key, last);
        }
        events.set_due(gone, 15);
        events.remove(gone);
        // It takes the key of the one that has gone, and must not inherit that one's event.
        let heir = events.add(Waker::noop().clone());
        events.set_due(heir, 50);
        assert_eq!(events.wake_next(19), None);
        let times = Vec::from_iter(std::iter::from_fn(|| events.wake_next(NEVER)));
        assert_eq!(times, [20, 40, 50]);
    }

    #[test]
    fn events_that_were_queued_long_and_shortly_before_come_in_order() {
        let mut events = Events::default();
        let keys = [(); 4].map(|()| events.add(Waker::noop().clone()));
        events.set_due(keys[0], 2 * SOON);
        events.set_due(keys[1], 2 * SOON + 2);
        assert_eq!(events.wake_next(NEVER), Some(2 * SOON));
        events.set_due(keys[2], 2 * SOON + 3);
        events.set_due(keys[3], 2 * SOON + 1);
        let times = std::iter::from_fn(|| events.wake_next(NEVER));
        assert_eq!(Vec::from_iter(times.map(|it| it - 2 * SOON)), [1, 2, 3]);
    }
}
