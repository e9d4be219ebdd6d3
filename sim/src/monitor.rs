//! Watches the servers: keeps their roles, checks the invariants among them, and records the trace.

use std::{
    borrow::Cow,
    cell::{Cell, OnceCell, RefCell},
    fmt::Display,
    rc::Rc,
    task::{Context, Poll, Waker},
};

use caplab_env::{Probe, Role, Step, backend};
use caplab_faults::{Happening, Kind, Lookup, Place, Rank, Topology};
use rustc_hash::FxHashMap;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::{
    Incident, Mail, Message, Note, Position, RoleChange, Taken, Trace,
    coverage::{Coverage, Event, Glance},
    summary::Summaries,
};

/// The observer of one run, simulated or real.
pub struct Monitor {
    topology: Topology,
    detail: bool,
    clock: Box<dyn Fn() -> u64>,
    /// When the load began.
    origin: Cell<u64>,
    digest: Cell<u64>,
    message_count: Cell<u64>,
    is_covering: Cell<bool>,
    summaries: Summaries,
    state: RefCell<State>,
    state_watcher: OnceCell<Box<StateWatcher>>,
}

/// Hears the time, the process and the state that it reported.
type StateWatcher = dyn Fn(u64, Place, Rc<dyn backend::State>);

#[derive(Default)]
struct State {
    trace: Trace,
    processes: Vec<Standing>,
    leaders: FxHashMap<(usize, u64), Place>,
    /// For each service, the pages of its settled indexes.
    settled: Vec<FxHashMap<u64, Box<Page>>>,
    watches: Vec<Watch>,
    /// The watches that fired, and on whom.
    fired: Vec<(usize, Place)>,
    nemesis: Option<Waker>,
    on_halt: Option<Waker>,
    /// How often a process has claimed to lead without an epoch.
    claims: u64,
    coverage: Option<Coverage>,
}

impl State {
    fn see(&mut self, time: impl FnOnce() -> u64, place: Place, event: Event) {
        if let Some(coverage) = &mut self.coverage {
            coverage.see(time(), place, event, |it| {
                self.processes[it.index()].glance()
            });
        }
    }
}

/// The digest at each of some consecutive indexes, and who reported it first. Indexes come in
/// runs, so pages spare a cache miss for each.
#[derive(Clone)]
struct Page {
    digests: [u64; PAGE],
    /// Hosts count from 1, so 0 is an index that nobody has reported.
    hosts: [u32; PAGE],
}

const PAGE: usize = 64;

impl Page {
    const EMPTY: Self = Self {
        digests: [0; PAGE],
        hosts: [0; PAGE],
    };
}

#[derive(Clone, Copy)]
struct Standing {
    role: Role,
    epoch: u64,
    /// The index and the digest last reported since the process started.
    applied: Option<(u64, u64)>,
    /// The latest epoch that its peers rely on it to remember.
    promised: u64,
    /// How often it has gone down.
    deaths: u32,
    /// The number of its last claim to lead without an epoch, or 0.
    claim: u64,
}

impl Standing {
    fn glance(&self) -> Glance {
        Glance {
            role: self.role,
            epoch: self.epoch,
            applied: self.applied.map(|it| it.0),
        }
    }
}

/// A fault that waits for an event.
struct Watch {
    key: usize,
    service: usize,
    happening: Happening,
    skip: u32,
}

impl Monitor {
    /// A monitor that reads nanoseconds from `clock`. With `detail` it keeps what reports draw.
    pub fn new(topology: Topology, detail: bool, clock: impl Fn() -> u64 + 'static) -> Self {
        let down = Standing {
            role: Role::Down,
            epoch: 0,
            applied: None,
            promised: 0,
            deaths: 0,
            claim: 0,
        };
        Self {
            state: RefCell::new(State {
                processes: vec![down; topology.places().len()],
                settled: vec![FxHashMap::default(); topology.services().len()],
                ..State::default()
            }),
            topology,
            detail,
            clock: Box::new(clock),
            origin: Cell::new(u64::MAX),
            digest: Cell::new(0),
            message_count: Cell::new(0),
            is_covering: Cell::new(false),
            summaries: Summaries::new(),
            state_watcher: OnceCell::new(),
        }
    }

    /// Keeps the abstract states from now on.
    pub(crate) fn cover(&self) {
        self.is_covering.set(true);
        self.state.borrow_mut().coverage = Some(Coverage::new(&self.topology));
    }

    /// Hears that a fault of `kind` strikes `places`, or heals.
    pub(crate) fn report_fault(&self, kind: Kind, places: &[Place], strikes: bool) {
        let state = &mut *self.state.borrow_mut();
        for place in places {
            state.see(|| self.now(), *place, Event::Fault { kind, strikes });
        }
    }

    /// The cluster being watched.
    pub fn topology(&self) -> &Topology {
        &self.topology
    }

    /// Makes this moment time 0.
    pub fn begin(&self) {
        self.origin.set((self.clock)());
    }

    /// Nanoseconds since [`begin`](Self::begin), and 0 before it.
    pub fn now(&self) -> u64 {
        (self.clock)().saturating_sub(self.origin.get())
    }

    /// The clock's own reading, which also runs before time 0.
    pub fn uptime(&self) -> u64 {
        (self.clock)()
    }

    /// Whether time 0 has come.
    pub fn has_begun(&self) -> bool {
        self.origin.get() != u64::MAX
    }

    /// Whether it keeps what reports draw.
    pub fn has_detail(&self) -> bool {
        self.detail
    }

    /// The role that `place` last reported.
    pub fn role(&self, place: Place) -> Role {
        self.state.borrow().processes[place.index()].role
    }

    pub(crate) fn has_role(&self, place: Place, role: Role, epoch: u64) -> bool {
        let standing = self.state.borrow().processes[place.index()];
        (standing.role, standing.epoch) == (role, epoch)
    }

    /// How often `place` has gone down.
    pub fn deaths(&self, place: Place) -> u32 {
        self.state.borrow().processes[place.index()].deaths
    }

    /// The index and the digest that `place` last reported since it started.
    pub fn applied(&self, place: Place) -> Option<(u64, u64)> {
        self.state.borrow().processes[place.index()].applied
    }

    /// Records a change of role.
    pub fn report_role(&self, place: Place, role: Role, epoch: u64) {
        self.change_role(place, role, Some(epoch));
    }

    /// Records a role that comes with no epoch, as from a line of a log. Two such leaders are no
    /// violation, and the later one outranks the earlier.
    pub fn guess_role(&self, place: Place, role: Role) {
        if role == Role::Leader {
            let state = &mut *self.state.borrow_mut();
            let own = state.processes[place.index()];
            let service = self.topology.service(place);
            let mut peers = (service.into_iter()).flat_map(|it| self.topology.processes(it));
            let is_outranked = peers.any(|it| state.processes[it.index()].claim > own.claim);
            state.claims += 1;
            let standing = &mut state.processes[place.index()];
            standing.claim = state.claims;
            if is_outranked {
                // It may never have said that it stood down, and this is a new term all the same.
                standing.role = Role::Electing;
            }
        }
        self.change_role(place, role, None);
    }

    fn change_role(&self, place: Place, role: Role, known_epoch: Option<u64>) {
        let epoch = known_epoch.unwrap_or(0);
        let Some(service) = self.topology.service(place) else {
            return;
        };
        let time = self.now();
        let mut state = self.state.borrow_mut();
        let standing = &mut state.processes[place.index()];
        if (standing.role, standing.epoch) == (role, epoch) {
            return;
        }
        (standing.role, standing.epoch) = (role, epoch);
        if role == Role::Down {
            standing.applied = None;
            standing.deaths += 1;
        }
        let change = RoleChange {
            time,
            place,
            role,
            epoch,
        };
        state.trace.roles.push(change);
        state.see(|| time, place, Event::Role(role));
        if role == Role::Leader && known_epoch.is_some() {
            let first = *state.leaders.entry((service, epoch)).or_insert(place);
            if first != place {
                let (first, second) = (self.topology.name(first), self.topology.name(place));
                let summary = format!("{first} and {second} both led in epoch {epoch}.");
                state
                    .trace
                    .second_leader
                    .get_or_insert(Incident { time, summary });
            }
        }
        drop(state);
        let happening = match role {
            Role::Electing => Happening::Electing,
            Role::CatchingUp => Happening::CatchingUp,
            Role::Follower => Happening::Following,
            Role::Preparing => Happening::Elected,
            Role::Leader => Happening::Leading,
            _ => return,
        };
        self.happened(place, happening);
    }

    pub(crate) fn report_promise(&self, place: Place, epoch: u64) {
        let standing = &mut self.state.borrow_mut().processes[place.index()];
        standing.promised = standing.promised.max(epoch);
    }

    /// Two leaders need a forgotten promise and much bad luck, so the first alone is the violation.
    pub(crate) fn report_memory(&self, place: Place, promise: Option<u64>) {
        let state = &mut *self.state.borrow_mut();
        let promised = std::mem::take(&mut state.processes[place.index()].promised);
        match promise {
            Some(epoch) if epoch < promised => {
                let summary = format!(
                    "{} had promised epoch {promised}, and came back as a voter that knows only {epoch}.",
                    self.topology.name(place)
                );
                let time = self.now();
                state
                    .trace
                    .second_leader
                    .get_or_insert(Incident { time, summary });
            }
            Some(_) => state.processes[place.index()].promised = promised,
            None => {}
        }
    }

    pub(crate) fn report_applied(&self, place: Place, index: u64, digest: u64, settled: bool) {
        let Some(service) = self.topology.service(place) else {
            return;
        };
        let state = &mut *self.state.borrow_mut();
        state.processes[place.index()].applied = Some((index, digest));
        if self.detail && state.trace.positions.len() < Trace::MOST_DETAILS {
            let time = self.now();
            state.trace.positions.push(Position { time, place, index });
        }
        if !settled {
            return;
        }
        let page = state.settled[service].entry(index / PAGE as u64);
        let page = page.or_insert_with(|| Box::new(Page::EMPTY));
        let slot = index as usize % PAGE;
        if page.hosts[slot] == 0 {
            (page.digests[slot], page.hosts[slot]) = (digest, self.topology.host(place) as u32);
        } else if page.digests[slot] != digest {
            let first = self.topology.process(service, page.hosts[slot] as usize);
            state.trace.disagreement.get_or_insert_with(|| Incident {
                time: self.now(),
                summary: format!(
                    "{} reached log index {index} in another state than {} had there.",
                    self.topology.name(place),
                    self.topology.name(first),
                ),
            });
        }
    }

    /// Hands each state that a process reports from now on to `watcher`, with the time. Only the
    /// first watcher counts.
    pub fn watch_states(&self, watcher: impl Fn(u64, Place, Rc<dyn backend::State>) + 'static) {
        self.state_watcher.get_or_init(|| Box::new(watcher));
    }

    pub(crate) fn wants_state(&self) -> bool {
        self.state_watcher.get().is_some()
    }

    pub(crate) fn report_state(&self, place: Place, state: Rc<dyn backend::State>) {
        if let Some(watcher) = self.state_watcher.get() {
            watcher(self.now(), place, state);
        }
    }

    pub(crate) fn report_probe(&self, place: Place, probe: &'static Probe) {
        let mut state = self.state.borrow_mut();
        *state.trace.probes.entry(probe.name).or_default() += 1;
        state.see(|| self.now(), place, Event::Probe(probe.name));
        drop(state);
        self.note(place, || probe.description);
    }

    /// Records something that `place` did, if detail is wanted.
    pub fn note<T: Into<Cow<'static, str>>>(&self, place: Place, text: impl FnOnce() -> T) {
        let notes = &mut self.state.borrow_mut().trace.notes;
        if self.detail && notes.len() < Trace::MOST_DETAILS {
            let (time, text) = (self.now(), text().into());
            notes.push(Note { time, place, text });
        }
    }

    /// How many steps have been recorded.
    pub fn step_count(&self) -> usize {
        self.state.borrow().trace.steps.len()
    }

    /// Records a step of `place`, if detail is wanted.
    pub(crate) fn step(&self, place: Place, step: impl FnOnce() -> Step) {
        let steps = &mut self.state.borrow_mut().trace.steps;
        if self.detail && steps.len() < Trace::MOST_STEPS {
            let (time, step) = (self.now(), step());
            steps.push(Taken { time, place, step });
        }
    }

    /// Ends the run, because something panicked or spins.
    pub fn halt(&self, summary: String) {
        let time = self.now();
        let mut state = self.state.borrow_mut();
        state.trace.halt.get_or_insert(Incident { time, summary });
        if let Some(waker) = state.on_halt.take() {
            waker.wake();
        }
    }

    /// Ends the run with no verdict, because a program could not be run.
    pub fn refuse(&self, summary: String) {
        let is_first = self.state.borrow().trace.halt.is_none();
        self.state.borrow_mut().trace.is_refused |= is_first;
        self.halt(summary);
    }

    /// Ready once the run is halted. For one task only.
    pub fn poll_halted(&self, context: &mut Context<'_>) -> Poll<()> {
        let mut state = self.state.borrow_mut();
        if state.trace.halt.is_some() {
            return Poll::Ready(());
        }
        state.on_halt = Some(context.waker().clone());
        Poll::Pending
    }

    /// Takes the trace so far.
    pub fn take_trace(&self) -> Trace {
        let state = &mut *self.state.borrow_mut();
        Trace {
            visits: (state.coverage.take()).map_or(Vec::new(), |it| it.visits),
            digest: self.digest.get(),
            message_count: self.message_count.get(),
            end: self.now(),
            ..std::mem::take(&mut state.trace)
        }
    }

    /// Adds an event to the digest: its time, a number that says what and where, and its bytes.
    #[inline]
    pub(crate) fn hash(&self, time: u64, what: u64, bytes: &[u8]) {
        let seed = (self.digest.get() ^ time).wrapping_mul(0x9E37_79B9_7F4A_7C15) ^ what;
        self.digest.set(xxh3_64_with_seed(bytes, seed));
    }

    pub(crate) fn keeps_summaries(&self) -> bool {
        self.detail
    }

    /// Formats the summary of the next message, if that will be kept. This runs a node's code, so
    /// call it with nothing borrowed.
    #[inline]
    pub(crate) fn summarize(&self, summary: Option<&dyn Display>) -> Option<Box<str>> {
        let is_kept = self.detail && self.state.borrow().trace.messages.len() < Trace::MOST_DETAILS;
        self.summaries.clip(summary.filter(|_| is_kept)?)
    }

    /// Counts a message, and gives its number if it is kept.
    #[inline]
    pub(crate) fn sent(
        &self,
        name: &'static str,
        summary: Option<Box<str>>,
        from: Place,
        to: Place,
    ) -> Option<usize> {
        self.message_count.update(|it| it + 1);
        if self.is_covering.get() {
            let state = &mut *self.state.borrow_mut();
            let ends = [from, to].map(|it| (it, state.processes[it.index()].glance()));
            (state.coverage.iter_mut()).for_each(|it| it.see_message(self.now(), name, ends));
        }
        if !self.detail {
            return None;
        }
        let messages = &mut self.state.borrow_mut().trace.messages;
        (messages.len() < Trace::MOST_DETAILS).then(|| {
            messages.push(Message {
                name,
                from,
                to,
                sent: self.now(),
                received: None,
                summary,
            })
        })
    }

    pub(crate) fn count_mail(&self, count: impl FnOnce(&mut Mail)) {
        count(self.state.borrow_mut().trace.mail.get_or_insert_default());
    }

    pub(crate) fn received(&self, number: usize) {
        let messages = &mut self.state.borrow_mut().trace.messages;
        messages.receive(number, self.now());
    }

    /// Asks to be told, under `key`, of a `happening` in `service` after `skip` others.
    pub(crate) fn watch(&self, key: usize, service: usize, happening: Happening, skip: u32) {
        self.state.borrow_mut().watches.push(Watch {
            key,
            service,
            happening,
            skip,
        });
    }

    pub(crate) fn take_fired(&self, context: &mut Context<'_>) -> Vec<(usize, Place)> {
        let mut state = self.state.borrow_mut();
        state.nemesis = Some(context.waker().clone());
        std::mem::take(&mut state.fired)
    }

    pub(crate) fn stop_watching(&self) {
        let mut state = self.state.borrow_mut();
        state.watches.clear();
        state.fired.clear();
    }

    /// Hears that a client beside `host` starts an operation of the load.
    pub fn report_operation(&self, host: usize) {
        if !self.state.borrow().watches.is_empty() {
            let beside = self.topology.process(self.topology.front_service(), host);
            self.happened(beside, Happening::Operation);
        }
    }

    pub(crate) fn happened(&self, place: Place, happening: Happening) {
        let state = &mut *self.state.borrow_mut();
        if let Some(service) = self.topology.service(place) {
            let seen = &mut state.trace.happenings;
            seen.insert((service, happening), self.now());
        }
        // Syncs are too many to tell anything.
        if happening.is_of_files() && happening != Happening::Sync {
            state.see(|| self.now(), place, Event::Files(happening));
        }
        state.watches.retain_mut(|watch| {
            if watch.happening != happening || Some(watch.service) != self.topology.service(place) {
                return true;
            }
            if watch.skip > 0 {
                watch.skip -= 1;
                return true;
            }
            state.fired.push((watch.key, place));
            state.nemesis.iter().for_each(Waker::wake_by_ref);
            false
        });
    }
}

impl Lookup for Monitor {
    fn ranked(&self, service: usize, rank: Rank) -> Vec<Place> {
        let state = self.state.borrow();
        let standing = |place: &Place| state.processes[place.index()];
        let mut all = self.topology.processes(service);
        let leaders = all.clone().filter(|it| standing(it).role == Role::Leader);
        let leader = leaders.max_by_key(|it| (standing(it).epoch, standing(it).claim));
        match rank {
            Rank::Leader => Vec::from_iter(leader),
            Rank::Follower => Vec::from_iter(all.find(|it| standing(it).role == Role::Follower)),
            Rank::Followers => all
                .filter(|it| Some(*it) != leader && standing(it).role != Role::Down)
                .collect(),
            _ => all.collect(),
        }
    }
}
