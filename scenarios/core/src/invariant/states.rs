//! Judges the states that processes report, while a run goes on.

mod panel;

use std::{
    any::{Any, TypeId, type_name},
    cell::{Cell, RefCell},
    collections::BTreeMap,
    fmt::{Debug, Write},
    rc::Rc,
    sync::Arc,
    time::Duration,
};

use caplab_env::{DiskView, Role, backend::State};
use caplab_faults::{Place, Topology};
use caplab_history::{Check, Finding, Witness};
use caplab_report::{clip, seconds};
use caplab_sim::{Episode, Monitor};

use super::{Invariant, Judge, Judgement, unless_it_panics};

/// How much of a state a witness shows, in characters.
const LONGEST_STATE: usize = 300;
/// How many other processes' states it shows.
const MOST_OTHERS: usize = 8;

/// A process has reported its state.
#[non_exhaustive]
pub struct Change<'a, S> {
    /// The process's host, from 1.
    pub host: usize,
    /// What it has reported.
    pub now: &'a S,
    /// What it reported last time, even if that was before a restart. It is `None` at first, and
    /// after a restart on a disk that a fault has wiped, damaged or swapped.
    pub before: Option<&'a S>,
    /// Whether it has restarted since `before`.
    pub restarted: bool,
    peers: &'a BTreeMap<usize, Latest<S>>,
    report: &'a Report<'a>,
    /// Whether the judge has looked at the others, so that the witness should show them.
    has_compared: Cell<bool>,
}

impl<S> Change<'_, S> {
    /// The host and the latest state of each other process of the same service, up or down.
    pub fn others(&self) -> impl Iterator<Item = (usize, &S)> {
        self.has_compared.set(true);
        let others = self.peers.iter().filter(|(host, _)| **host != self.host);
        others.map(|(host, latest)| (*host, &*latest.state))
    }

    /// The true time since the load began. It is zero until then.
    pub fn time(&self) -> Duration {
        Duration::from_nanos(self.report.time)
    }

    /// The hosts and the services.
    pub fn topology(&self) -> &Topology {
        self.report.monitor.topology()
    }

    /// The process that has reported, or the clients beside its host.
    pub fn place(&self) -> Place {
        self.report.place
    }

    /// The role that the process at `place` has now.
    pub fn role(&self, place: Place) -> Role {
        self.report.monitor.role(place)
    }

    /// What the disk of `host` would keep. A service's files are in `/` and its name.
    pub fn disk(&self, host: usize) -> &DiskView {
        &self.report.disks[host - 1]
    }

    /// The faults that have struck so far, in that order. Those in force have no `end`.
    pub fn faults(&self) -> &[Episode] {
        self.report.faults
    }
}

struct Latest<S> {
    state: Rc<S>,
    /// How often the process had gone down by then.
    deaths: u32,
}

/// One report, of any type.
pub(super) struct Report<'a> {
    monitor: &'a Monitor,
    disks: &'a [DiskView],
    faults: &'a [Episode],
    time: u64,
    place: Place,
    state: Rc<dyn Any>,
}

/// One judge in one run.
pub(super) trait Watcher {
    /// The type of the states that it judges. It sees no others.
    fn state_type(&self) -> TypeId;
    fn see(&mut self, report: &Report<'_>);
    /// What it has found of `check`, which is one that it answers for.
    fn finding(&self, check: Check) -> Finding;
}

pub(super) struct Watching<S, F> {
    judge: F,
    /// By service, and then by host.
    latest: BTreeMap<Option<usize>, BTreeMap<usize, Latest<S>>>,
    finding: Finding,
}

impl<S, F> Watching<S, F> {
    pub(super) fn new(judge: F) -> Self {
        Self {
            judge,
            latest: BTreeMap::new(),
            finding: Finding::Held,
        }
    }
}

impl<S: Any + Debug, J: Judgement, F: FnMut(&Change<'_, S>) -> J> Watcher for Watching<S, F> {
    fn state_type(&self) -> TypeId {
        TypeId::of::<S>()
    }

    fn see(&mut self, report: &Report<'_>) {
        if self.finding.is_violated() {
            return;
        }
        let state = (report.state.clone().downcast::<S>()).expect("it has this type");
        let (topology, deaths) = (
            report.monitor.topology(),
            report.monitor.deaths(report.place),
        );
        let peers = self
            .latest
            .entry(topology.service(report.place))
            .or_default();
        let host = topology.host(report.place);
        let restarted = peers.get(&host).is_some_and(|it| it.deaths != deaths);
        let before = peers
            .get(&host)
            .filter(|_| !(restarted && report.disks[host - 1].harms() > 0));
        let change = Change {
            host,
            now: &*state,
            before: before.map(|it| &*it.state),
            restarted,
            peers,
            report,
            has_compared: Cell::new(false),
        };
        let witness = |why| Witness::new(report.time, describe(&change, report, why));
        let finding = unless_it_panics(|| (self.judge)(&change).finding(&witness));
        if self.finding == Finding::Held || finding.is_violated() {
            self.finding = finding;
        }
        peers.insert(host, Latest { state, deaths });
    }

    fn finding(&self, _: Check) -> Finding {
        match self.latest.is_empty() {
            true => Finding::Unknown(format!(
                "no process reported a state of the type `{}`; call `env.instruments().state(…)`",
                type_name::<S>()
            )),
            false => self.finding.clone(),
        }
    }
}

/// The judge's own sentence, if it has one, and then the states that it saw.
fn describe<S: Debug>(change: &Change<'_, S>, report: &Report<'_>, why: Option<String>) -> String {
    let show = |state: &S| clip(&format!("{state:?}"), LONGEST_STATE);
    let topology = change.topology();
    let mut text = why.map_or(String::new(), |it| {
        format!("{}. ", it.trim_end_matches('.'))
    });
    let _ = write!(
        text,
        "At {:.3} s {} reported {}",
        seconds(report.time),
        topology.name(report.place),
        show(change.now)
    );
    let _ = match change.before.map(show) {
        Some(before) if change.restarted => {
            write!(text, ". Before a restart it had reported {before}.")
        }
        Some(before) => write!(text, " after {before}."),
        None => write!(text, "."),
    };
    if let Some(service) = topology
        .service(report.place)
        .filter(|_| change.has_compared.get())
    {
        for (host, state) in change.others().take(MOST_OTHERS) {
            let name = topology.name(topology.process(service, host));
            let _ = write!(text, " {name} was at {}.", show(state));
        }
    }
    text
}

/// All the invariants over states of one run. Cheap to clone.
#[derive(Clone)]
pub(crate) struct Watchers(Rc<RefCell<Inner>>);

struct Inner {
    watchers: Vec<(TypeId, Box<dyn Watcher>)>,
    /// Each check, and the number of the watcher that answers for it.
    checks: Vec<(Check, usize)>,
    disks: Vec<DiskView>,
    faults: Vec<Episode>,
    early_violation: Option<(Check, usize)>,
}

impl Watchers {
    /// Shows each of `invariants` that judges states all that `monitor` hears from now on.
    pub(crate) fn start(
        invariants: &[Invariant],
        monitor: &Rc<Monitor>,
        disks: Vec<DiskView>,
    ) -> Self {
        let (mut makers, mut checks) = (Vec::new(), Vec::new());
        for invariant in invariants {
            if let Judge::State(maker) = &invariant.judge {
                // The invariants of a panel have one maker.
                let known = makers.iter().position(|it| Arc::ptr_eq(it, maker));
                checks.push((invariant.check, known.unwrap_or(makers.len())));
                makers.extend(known.is_none().then(|| maker.clone()));
            }
        }
        let watchers = makers.iter().map(|make| make());
        let this = Self(Rc::new(RefCell::new(Inner {
            watchers: watchers.map(|it| (it.state_type(), it)).collect(),
            checks,
            disks,
            faults: Vec::new(),
            early_violation: None,
        })));
        if !this.0.borrow().watchers.is_empty() {
            // The monitor holds this closure, so the closure must not hold the monitor.
            let (watchers, weak) = (this.clone(), Rc::downgrade(monitor));
            monitor.watch_states(move |time, place, state| {
                if let Some(monitor) = weak.upgrade() {
                    watchers.see(&monitor, time, place, state);
                }
            });
        }
        this
    }

    fn see(&self, monitor: &Monitor, time: u64, place: Place, state: Rc<dyn State>) {
        let inner = &mut *self.0.borrow_mut();
        let report = Report {
            monitor,
            disks: &inner.disks,
            faults: &inner.faults,
            time,
            place,
            state,
        };
        let state_type = (*report.state).type_id();
        for (_, watcher) in inner.watchers.iter_mut().filter(|it| it.0 == state_type) {
            watcher.see(&report);
        }
        if time == 0 && monitor.has_detail() && inner.early_violation.is_none() {
            let mut checks = inner.checks.iter();
            let broken =
                checks.find(|(check, it)| inner.watchers[*it].1.finding(*check).is_violated());
            inner.early_violation = broken.map(|(check, _)| (*check, monitor.step_count()));
        }
    }

    /// Hears of a fault as it strikes, and as it heals.
    pub(crate) fn note_fault(&self, episode: &Episode) {
        let faults = &mut self.0.borrow_mut().faults;
        let mut episode = episode.clone();
        if episode.fault.kind().is_instant() {
            episode.end = episode.start;
        }
        match faults.iter_mut().rfind(|it| it.number == episode.number) {
            Some(known) => *known = episode,
            None => faults.push(episode),
        }
    }

    pub(crate) fn early_violation(&self) -> Option<(Check, usize)> {
        self.0.borrow().early_violation
    }

    pub(crate) fn findings(&self) -> Vec<(Check, Finding)> {
        let Inner {
            watchers, checks, ..
        } = &*self.0.borrow();
        let found = |&(check, number): &(Check, usize)| (check, watchers[number].1.finding(check));
        checks.iter().map(found).collect()
    }
}
