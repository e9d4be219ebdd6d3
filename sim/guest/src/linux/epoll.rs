//! An epoll set. The real one keeps the real descriptors, such as pipes; the simulated sockets are
//! kept here beside it.

use std::{
    cell::{Cell, RefCell},
    os::fd::OwnedFd,
    rc::{Rc, Weak},
};

use rustix::{buffer::spare_capacity, event::Timespec};

use super::{
    calls::real_events,
    failure::{Outcome, errno},
};

/// These are reported whether or not they were asked for.
pub(super) const ALWAYS: u32 = (libc::EPOLLERR | libc::EPOLLHUP) as u32;

/// Something whose readiness the tracer knows.
pub(super) trait Pollable {
    /// As the bits of `poll` and `epoll`.
    fn events(&self) -> u32;
    /// A count of its changes, for edge-triggered waits. With `None` it is level-triggered.
    fn edges(&self) -> Option<u64>;
}

struct Interest {
    descriptor: i32,
    /// It leaves the set when its last descriptor is closed.
    target: Weak<dyn Pollable>,
    /// `None` once a one-shot interest has been reported.
    wanted: Option<u32>,
    data: u64,
    edges_seen: Option<u64>,
}

impl Interest {
    /// What to report, and the edge that this would use up.
    fn news(&self) -> Option<(u32, Option<u64>)> {
        let (target, wanted) = (self.target.upgrade()?, self.wanted?);
        let edges = target
            .edges()
            .filter(|_| wanted & libc::EPOLLET as u32 != 0);
        let events = target.events() & (wanted | ALWAYS);
        (events != 0 && (edges.is_none() || edges != self.edges_seen)).then_some((events, edges))
    }
}

pub(super) struct Epoll {
    real: OwnedFd,
    pub(super) has_real_members: Cell<bool>,
    interests: RefCell<Vec<Interest>>,
}

impl Epoll {
    pub(super) fn new(real: OwnedFd) -> Self {
        Self {
            real,
            has_real_members: Cell::new(false),
            interests: RefCell::default(),
        }
    }

    pub(super) fn control(
        &self,
        operation: i32,
        descriptor: i32,
        target: &Rc<dyn Pollable>,
        (wanted, data): (u32, u64),
    ) -> Outcome<()> {
        let (mut interests, target) = (self.interests.borrow_mut(), Rc::downgrade(target));
        interests.retain(|it| it.target.strong_count() > 0);
        let is_it = |it: &Interest| it.descriptor == descriptor && it.target.ptr_eq(&target);
        let position = interests.iter().position(is_it);
        let interest = Interest {
            descriptor,
            target,
            wanted: Some(wanted),
            data,
            edges_seen: None,
        };
        match (operation, position) {
            (libc::EPOLL_CTL_ADD, None) => interests.push(interest),
            (libc::EPOLL_CTL_ADD, Some(_)) => return errno(libc::EEXIST),
            (libc::EPOLL_CTL_MOD, Some(position)) => interests[position] = interest,
            (libc::EPOLL_CTL_DEL, Some(position)) => drop(interests.remove(position)),
            (libc::EPOLL_CTL_MOD | libc::EPOLL_CTL_DEL, None) => return errno(libc::ENOENT),
            _ => return errno(libc::EINVAL),
        }
        Ok(())
    }

    /// Takes up to `most` events, each with its data.
    pub(super) fn take(&self, most: usize) -> Outcome<Vec<(u32, u64)>> {
        let mut taken = Vec::new();
        if self.has_real_members.get() {
            let mut real = Vec::with_capacity(most.min(64));
            let at_once = Some(&Timespec {
                tv_sec: 0,
                tv_nsec: 0,
            });
            rustix::event::epoll::wait(&self.real, spare_capacity(&mut real), at_once)?;
            taken.extend(
                real.iter()
                    .map(|it| ({ it.flags }.bits(), { it.data }.u64())),
            );
        }
        let (mut interests, mut visited) = (self.interests.borrow_mut(), 0);
        while taken.len() < most
            && let Some(interest) = interests.get_mut(visited)
        {
            visited += 1;
            if let Some((events, edges)) = interest.news() {
                taken.push((events, interest.data));
                interest.edges_seen = edges;
                interest
                    .wanted
                    .take_if(|it| *it & libc::EPOLLONESHOT as u32 != 0);
            }
        }
        // Those that found no room come first next time.
        interests.rotate_left(visited);
        Ok(taken)
    }
}

impl Pollable for Epoll {
    fn events(&self) -> u32 {
        let has_news = self.interests.borrow().iter().any(|it| it.news().is_some());
        real_events(&self.real, libc::POLLIN) as u32 | (u32::from(has_news) * libc::EPOLLIN as u32)
    }

    fn edges(&self) -> Option<u64> {
        None
    }
}
