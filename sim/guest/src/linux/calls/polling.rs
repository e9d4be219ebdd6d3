//! `poll`, `select` and `epoll`, over simulated sockets and real descriptors together.

use std::{os::fd::OwnedFd, rc::Rc};

use libc::{POLLERR, POLLHUP, POLLIN, POLLNVAL, POLLOUT, POLLPRI, POLLRDNORM, POLLWRNORM};
use rustix::event::{PollFd, PollFlags, Timespec};

use super::{DONE, PASS, Reply, time::split, value};
use crate::platform::{
    NEVER,
    epoll::{ALWAYS, Epoll, Pollable},
    failure::{Outcome, errno},
    host::MOST_DESCRIPTORS,
    process::Object,
    thread::Thread,
};

/// Which of `wanted` a real descriptor is ready for, with any error.
pub(crate) fn real_events(file: &OwnedFd, wanted: i16) -> i16 {
    let mut entry = [PollFd::new(
        file,
        PollFlags::from_bits_retain(wanted as u16),
    )];
    let at_once = Timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // The tracer's own ticks can interrupt even a poll that does not wait.
    let _ = rustix::io::retry_on_intr(|| rustix::event::poll(&mut entry, Some(&at_once)));
    entry[0].revents().bits() as i16
}

enum Source {
    Simulated(Rc<dyn Pollable>),
    Real(OwnedFd),
    Closed,
}

impl Source {
    fn events(&self, wanted: i16) -> i16 {
        match self {
            Self::Simulated(it) => {
                let events = it.events() as i16;
                let alias = |one, other| if events & one != 0 { other } else { 0 };
                (events | alias(POLLIN, POLLRDNORM) | alias(POLLOUT, POLLWRNORM))
                    & (wanted | ALWAYS as i16)
            }
            Self::Real(file) => real_events(file, wanted),
            Self::Closed => POLLNVAL,
        }
    }
}

impl Thread {
    fn pollable(&self, descriptor: i32) -> Option<Rc<dyn Pollable>> {
        match self.process.object(descriptor)? {
            Object::Socket(socket) => Some(socket),
            Object::Epoll(epoll) => Some(epoll),
            Object::Signals(source) => Some(source),
            Object::Timer(_) => None,
        }
    }

    fn source(&self, descriptor: i32) -> Source {
        match self.pollable(descriptor) {
            Some(it) => Source::Simulated(it),
            None => (self.process.borrow_file(descriptor)).map_or(Source::Closed, Source::Real),
        }
    }

    /// Waits for `look` to find something. One that finds nothing, and does not wait, may be
    /// polling in a loop.
    async fn watch<T>(
        &self,
        deadline: u64,
        mask: u64,
        mut look: impl FnMut() -> Outcome<Option<T>>,
    ) -> Outcome<Option<T>> {
        if deadline > self.kernel.now() {
            self.note_progress();
        } else if let Some(found) = look()? {
            return Ok(Some(found));
        } else {
            self.note_empty_poll().await;
        }
        self.wait_under(mask, deadline, look).await
    }

    pub(super) async fn poll(&self, list: u64, count: u64, deadline: u64, mask: u64) -> Reply {
        if count > MOST_DESCRIPTORS {
            return errno(libc::EINVAL);
        }
        // Each is a descriptor in two halves, the wanted events and the found ones.
        let mut entries = self.tracee().read_many::<[i16; 4]>(list, count as usize)?;
        let descriptors = entries
            .iter()
            .map(|it| bytemuck::cast::<_, i32>([it[0], it[1]]));
        let sources = Vec::from_iter(descriptors.map(|it| (it >= 0).then(|| self.source(it))));
        let look = || {
            for (entry, source) in entries.iter_mut().zip(&sources) {
                entry[3] = source.as_ref().map_or(0, |it| it.events(entry[2]));
            }
            Ok(Some(entries.iter().filter(|it| it[3] != 0).count()).filter(|it| *it > 0))
        };
        let ready = self.watch(deadline, mask, look).await?;
        self.tracee()
            .write_bytes(list, bytemuck::cast_slice(&entries))?;
        value(ready.unwrap_or(0))
    }

    pub(super) async fn select(
        &self,
        count: u64,
        sets: [u64; 3],
        (timeout, unit): (u64, u64),
        mask: u64,
    ) -> Reply {
        const EVENTS: [i16; 3] = [POLLIN | POLLHUP | POLLERR, POLLOUT | POLLERR, POLLPRI];

        let (tracee, deadline) = (self.tracee(), self.after(timeout, unit)?);
        let count = u64::from(count as u32).min(MOST_DESCRIPTORS) as usize;
        let mask = if mask == 0 { 0 } else { tracee.read(mask)? };
        let mut watched = Vec::new();
        for (set, address) in sets.into_iter().enumerate().filter(|it| it.1 != 0) {
            let words = tracee.read_many::<u64>(address, count.div_ceil(64))?;
            for descriptor in (0..count).filter(|it| words[it / 64] >> (it % 64) & 1 == 1) {
                match self.source(descriptor as i32) {
                    Source::Closed => return errno(libc::EBADF),
                    source => watched.push((set, descriptor, source)),
                }
            }
        }
        let look = || {
            let ready = watched
                .iter()
                .filter(|(set, _, it)| it.events(EVENTS[*set]) & EVENTS[*set] != 0);
            Ok(Some(Vec::from_iter(ready)).filter(|it| !it.is_empty()))
        };
        let ready = self.watch(deadline, mask, look).await?.unwrap_or_default();
        for (set, address) in sets.into_iter().enumerate().filter(|it| it.1 != 0) {
            let mut words = vec![0u64; count.div_ceil(64)];
            for (_, descriptor, _) in ready.iter().filter(|it| it.0 == set) {
                words[descriptor / 64] |= 1 << (descriptor % 64);
            }
            tracee.write_bytes(address, bytemuck::cast_slice(&words))?;
        }
        if deadline != NEVER {
            tracee.write(
                timeout,
                split(deadline.saturating_sub(self.kernel.now()), unit),
            )?;
        }
        value(ready.len())
    }

    pub(super) fn create_epoll(&self) -> Reply {
        let descriptor = self.forward()? as i32;
        let epoll = Epoll::new(self.process.borrow_file(descriptor)?);
        self.keep(descriptor, Object::Epoll(Rc::new(epoll)))
    }

    fn epoll(&self, descriptor: i32) -> Outcome<Rc<Epoll>> {
        match self.process.object(descriptor) {
            Some(Object::Epoll(epoll)) => Ok(epoll),
            _ => self
                .process
                .borrow_file(descriptor)
                .and(errno(libc::EINVAL)),
        }
    }

    pub(super) fn control_epoll(
        &self,
        descriptor: i32,
        operation: i32,
        member: i32,
        event: u64,
    ) -> Reply {
        let epoll = self.epoll(descriptor)?;
        self.kernel.stir();
        let Some(target) = self.pollable(member).filter(|_| member != descriptor) else {
            epoll.has_real_members.set(true);
            return PASS;
        };
        let [wanted, low, high]: [u32; 3] = match operation {
            libc::EPOLL_CTL_DEL => [0; 3],
            _ => self.tracee().read(event)?,
        };
        epoll.control(
            operation,
            member,
            &target,
            (wanted, bytemuck::cast([low, high])),
        )?;
        DONE
    }

    pub(super) async fn wait_for_epoll(
        &self,
        descriptor: i32,
        into: u64,
        most: u64,
        deadline: u64,
        mask: u64,
    ) -> Reply {
        let epoll = self.epoll(descriptor)?;
        if most as i32 <= 0 {
            return errno(libc::EINVAL);
        }
        let look = || Ok(Some(epoll.take(most as u32 as usize)?).filter(|it| !it.is_empty()));
        let events = self.watch(deadline, mask, look).await?.unwrap_or_default();
        let packed = events
            .iter()
            .map(|&(events, data)| [events, data as u32, (data >> 32) as u32]);
        self.tracee()
            .write_bytes(into, bytemuck::cast_slice(&Vec::from_iter(packed)))?;
        value(events.len())
    }
}
