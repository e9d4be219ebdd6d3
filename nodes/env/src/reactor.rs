//! A process's event loop. It says which source has news, so that a turn polls no other.

use std::task::{Context, Poll, Waker};

use rustc_hash::FxHashMap;

use crate::{Connections, Env, Instant, NetworkEvent, Timer};

/// After so many rounds the task yields, or a flood would starve the runtime's own timers and disk.
const ROUNDS_IN_A_TURN: u32 = 16;

/// What has happened at a source.
#[derive(Debug)]
pub enum Event {
    /// On one of the [sockets](Reactor::sockets) that it opened.
    Network(NetworkEvent),
    /// Its [waker](Reactor::waker) was called, so whatever was polled with that is to be polled again.
    Woken,
    /// Its [deadline](Reactor::set_deadline) has come, and is no longer set.
    Deadline,
}

/// Holds all of a process's sockets and its one timer, and hands out `(source, event)`. `S` names
/// the sources, and is usually an enum with a variant for each part of the process.
///
/// Events come in *rounds*. A driver gives each event to its part, and then lets the parts act on
/// all that they have heard. So under load many requests share one write to the disk, and one to
/// each socket.
///
/// ```
/// # use std::{future::poll_fn, time::Duration};
/// # use caplab_env::{Event, Reactor};
/// #[derive(Clone, Copy, PartialEq)]
/// enum Source { Election, Heartbeat }
///
/// # caplab_env::real::run(async |env| {
/// let mut reactor = Reactor::new(&env);
/// reactor.set_deadline(Source::Election, env.now() + Duration::from_secs(60));
/// reactor.set_deadline(Source::Heartbeat, env.now() + Duration::from_millis(1));
/// poll_fn(|context| reactor.poll_round(context)).await;
/// assert!(matches!(reactor.next_event(), Some((Source::Heartbeat, Event::Deadline))));
/// assert!(reactor.next_event().is_none());
/// # }).unwrap();
/// ```
pub struct Reactor<S> {
    env: Env,
    sockets: Connections,
    /// The sources that have opened sockets. A socket knows its owner by a position in here.
    owners: Vec<S>,
    /// The source of each waker, by its key on the ready list.
    wakers: FxHashMap<u64, S>,
    deadlines: Vec<(S, Instant)>,
    timer: Timer,
    /// The timer's key on the ready list, and its waker.
    alarm: (u64, Waker),
    /// When the timer rings, at the latest.
    armed_for: Instant,
    now: Instant,
    rounds: u32,
}

impl<S: Copy + PartialEq> Reactor<S> {
    /// One with no sources.
    pub fn new(env: &Env) -> Self {
        let mut sockets = Connections::new(env);
        Self {
            env: env.clone(),
            alarm: sockets.new_key(),
            sockets,
            owners: Vec::new(),
            wakers: FxHashMap::default(),
            deadlines: Vec::new(),
            timer: env.timer(),
            armed_for: Instant::NEVER,
            now: env.now(),
            rounds: 0,
        }
    }

    /// When this round began.
    #[inline]
    pub fn now(&self) -> Instant {
        self.now
    }

    /// Brings [`now`](Self::now) up to date, for work that is done outside a round.
    pub fn read_clock(&mut self) {
        self.now = self.env.now();
    }

    /// The process's sockets. A port or a connection that is opened through this borrow belongs to
    /// `source`, and so does each connection that such a port accepts. Do not poll them yourself.
    #[inline]
    pub fn sockets(&mut self, source: S) -> &mut Connections {
        let known = self.owners.iter().position(|it| *it == source);
        self.sockets.owner = known.unwrap_or_else(|| {
            self.owners.push(source);
            self.owners.len() - 1
        });
        &mut self.sockets
    }

    /// Closes the ports and the connections of `source`. No event about them follows.
    pub fn close_sockets(&mut self, source: S) {
        self.sockets(source).close_all_of_owner();
    }

    /// A waker with which to poll anything else, such as a journal or a future. The first
    /// [`Event::Woken`] comes unasked.
    pub fn waker(&mut self, source: S) -> Waker {
        let (key, waker) = self.sockets.new_key();
        self.wakers.insert(key, source);
        waker.wake_by_ref();
        waker
    }

    /// Lets go of the wakers of a source that is gone.
    pub fn forget(&mut self, source: S) {
        self.wakers.retain(|_, it| *it != source);
    }

    /// Replaces the deadline of `source`. It costs next to nothing, so set it after every round.
    #[inline]
    pub fn set_deadline(&mut self, source: S, deadline: Instant) {
        match self.deadlines.iter_mut().find(|it| it.0 == source) {
            Some(entry) => entry.1 = deadline,
            None => self.deadlines.push((source, deadline)),
        }
    }

    /// Sees that another round follows this one, for a part that has work left.
    pub fn ask_for_round(&mut self) {
        self.alarm.1.wake_by_ref();
    }

    /// Writes what was sent, and is ready when the next round begins.
    pub fn poll_round(&mut self, context: &mut Context<'_>) -> Poll<()> {
        self.sockets.flush();
        if self.rounds == ROUNDS_IN_A_TURN {
            self.rounds = 0;
            context.waker().wake_by_ref();
            return Poll::Pending;
        }
        if self.sockets.begin_round(context.waker()) || self.is_due() {
            (self.now, self.rounds) = (self.env.now(), self.rounds + 1);
            return Poll::Ready(());
        }
        self.rounds = 0;
        Poll::Pending
    }

    /// Whether a deadline has come. If not, the timer will ring by the first one.
    fn is_due(&mut self) -> bool {
        let first = (self.deadlines.iter()).fold(Instant::NEVER, |first, it| first.min(it.1));
        // Deadlines mostly move later, and to ring early now and then costs less than to follow them.
        if first >= self.armed_for {
            return false;
        }
        let context = &mut Context::from_waker(&self.alarm.1);
        let is_due = self.timer.poll_until(context, first).is_ready();
        self.armed_for = if is_due { Instant::NEVER } else { first };
        is_due
    }

    /// The next event of this round.
    ///
    /// Deadlines come last. After a stall of the process its peers' heartbeats wait in the sockets,
    /// and must be read before those peers are taken for dead.
    pub fn next_event(&mut self) -> Option<(S, Event)> {
        while let Some(key) = self.sockets.next_key() {
            if let Some((owner, event)) = self.sockets.step(key) {
                return Some((self.owners[owner], Event::Network(event)));
            } else if let Some(source) = self.wakers.get(&key) {
                return Some((*source, Event::Woken));
            } else if key == self.alarm.0 {
                self.armed_for = Instant::NEVER;
            }
        }
        let (source, deadline) = self.deadlines.iter_mut().find(|it| it.1 <= self.now)?;
        *deadline = Instant::NEVER;
        Some((*source, Event::Deadline))
    }
}
