//! The phases of a run, the same in simulation and on real processes.
//!
//! 1. The cluster starts, with no faults. Leaders move to their preferred hosts, and the clients
//!    prepare. Then comes time 0.
//! 2. The load runs, under the plan.
//! 3. Everything heals but the faults `at = "recovery"`. Clients beside the other hosts must be
//!    served again within the recovery time.
//! 4. Those heal too. Every client must be served, and every server must take up a role.
//! 5. The clients drain or read the final state, and the replicas must come to rest in one state.

mod leaders;
mod probes;
mod servers;

use std::{
    cell::{Cell, RefCell},
    future::poll_fn,
    pin::pin,
    rc::Rc,
    sync::Arc,
    time::Duration,
};

use caplab_env::{DiskView, Env};
use caplab_faults::Start;
use caplab_history::Witness;
use caplab_report::Record;
use caplab_sim::{Episode, Monitor, Nemesis, Post, Stage};
use futures::{
    FutureExt,
    future::{join_all, select},
};

pub(crate) use self::probes::PROBES;
use super::load;
use crate::{
    Client, Console, Recorder, Scenario, Seat, Service, Site, invariant::Watchers, scenario::Waits,
};

/// How often the conductor looks at the servers while it waits for them.
const GLANCE: Duration = Duration::from_millis(50);
/// What the first waits count from.
const BEFORE_THE_LOAD: &str = "the start, with no fault";

/// What a run runs on.
pub(crate) struct Venue {
    /// The conductor's own.
    pub(crate) env: Env,
    pub(crate) monitor: Rc<Monitor>,
    pub(crate) stage: Rc<dyn Stage>,
    /// What carries the messages of nodes, if the scenario has such.
    pub(crate) post: Option<Rc<Post>>,
    /// One for each place, unless the servers are real.
    pub(crate) consoles: Vec<Console>,
    /// One for each host, unless the servers are real.
    pub(crate) disks: Vec<DiskView>,
    /// The world of each client, and where it sits.
    pub(crate) clients: Vec<(Env, Site)>,
}

struct Conductor<'a> {
    scenario: &'a Scenario,
    waits: Waits,
    services: &'a [Arc<dyn Service>],
    consoles: Vec<Console>,
    env: Env,
    monitor: Rc<Monitor>,
    recorder: Recorder,
    seats: Vec<Seat>,
    clients: Vec<Rc<dyn Client>>,
    last_number: Cell<u64>,
    record: RefCell<Record>,
}

/// Runs a scenario that has been [drawn](Scenario::drawn) to its end, or until the monitor halts it.
pub(crate) async fn conduct(scenario: &Scenario, venue: Venue) -> Record {
    let Venue {
        env,
        monitor,
        stage,
        post,
        consoles,
        disks,
        clients,
    } = venue;
    let recorder = Recorder::new(monitor.clone());
    let seat = |(number, (env, site))| Seat {
        env,
        site,
        number,
        recorder: recorder.of_client(number),
        timeout: scenario.timeout,
        duration: scenario.duration,
        console: Console::new(
            &monitor,
            post.as_ref(),
            monitor.topology().client(number),
            format!("client-{number}"),
        ),
    };
    let seats: Vec<_> = clients.into_iter().enumerate().map(seat).collect();
    let watchers = Watchers::start(&scenario.invariants(), &monitor, disks);
    let (pen, states) = (recorder.clone(), watchers.clone());
    let note_fault = move |episode: &Episode| {
        pen.note_fault(episode);
        states.note_fault(episode);
        if let (Some(post), Some(strike)) = (&post, &episode.strike) {
            post.switch(episode.fault.effect, strike, episode.end.is_none());
        }
    };
    let (plan, waits) = (scenario.faults.clone(), scenario.waits());
    let mut nemesis = Nemesis::new(&env, monitor.clone(), stage.clone(), plan, note_fault);
    let conductor = Conductor {
        scenario,
        waits,
        services: &scenario.system.services,
        clients: scenario.system.workload.clients(seats.clone()),
        last_number: Cell::new(scenario.operations),
        record: RefCell::default(),
        env,
        monitor,
        recorder,
        consoles,
        seats,
    };
    let halted = poll_fn(|context| conductor.monitor.poll_halted(context));
    select(pin!(halted), pin!(conductor.phases(&mut nemesis, &*stage))).await;
    let notes = conductor.recorder.take();
    let consoles = (conductor.consoles.iter()).chain(conductor.seats.iter().map(|it| &it.console));
    let output = Vec::from_iter(consoles.map(Console::log).filter(|it| !it.is_empty()));
    let files = output
        .iter()
        .map(|it| (it.name.clone(), it.to_string().into()));
    Record {
        logs: files.collect(),
        output,
        history: notes.history,
        samples: notes.samples,
        causes: notes.causes,
        episodes: nemesis.episodes().to_vec(),
        state_findings: watchers.findings(),
        early_violation: watchers.early_violation(),
        ..conductor.record.take()
    }
}

impl Conductor<'_> {
    async fn phases(&self, nemesis: &mut Nemesis, stage: &dyn Stage) {
        if !self.await_roles(BEFORE_THE_LOAD).await {
            return self.refuse_unstarted();
        }
        if !self.place_leaders(stage).await {
            return;
        }
        self.env.sleep(GLANCE).await;
        if !self.prepare_clients().await {
            return;
        }

        self.monitor.begin();
        let loads = join_all((0..self.clients.len()).map(|it| self.start_load(it)));
        nemesis.run(self.scenario.duration).await;

        nemesis.begin_recovery();
        let lasting = nemesis
            .episodes()
            .iter()
            .filter(|it| it.fault.at == Start::Recovery);
        let broken = lasting.flat_map(|it| &it.strike).flat_map(|it| &it.places);
        let broken: Vec<_> = broken.map(|it| self.monitor.topology().host(*it)).collect();
        if !broken.is_empty() {
            self.await_service(&broken, "the other faults healed").await;
            nemesis.heal_all();
        }
        let all_arrived = self.env.now() + self.waits.stragglers;
        let served = !self.scenario.system.workload.is_probed()
            || self.await_service(&[], self.calm()).await;
        loads.await;
        if self.env.now() < all_arrived {
            self.env.sleep(all_arrived - self.env.now()).await;
        }
        let settled = self.await_roles(self.calm()).await;

        let final_phase = self.recorder.write(|history, _| history.events().len());
        self.record.borrow_mut().final_phase = final_phase;
        let finished = self.finish_clients().await;
        self.record.borrow_mut().finished = finished;
        if finished && served && settled {
            let difference = self.await_none(|| self.difference()).await;
            self.record.borrow_mut().divergence =
                difference.map(|it| Witness::new(self.monitor.now(), it));
        }
    }

    /// Has every client do `work`, and gives the first that has not done it within `limit`.
    async fn laggard(&self, limit: Duration, work: impl AsyncFn(&dyn Client)) -> Option<usize> {
        let left = RefCell::new(Vec::from_iter(0..self.clients.len()));
        let each = async |number: usize| {
            work(&*self.clients[number]).await;
            left.borrow_mut().retain(|it| *it != number);
        };
        let all = join_all((0..self.clients.len()).map(each));
        self.env.timeout(limit, all).await.err()?;
        left.borrow().first().copied()
    }

    async fn prepare_clients(&self) -> bool {
        let limit = self.waits.recovery;
        let Some(number) = self.laggard(limit, async |it| it.prepare().await).await else {
            return true;
        };
        self.stall(BEFORE_THE_LOAD, "the clients were not ready");
        if self.scenario.system.has_programs() {
            let (limit, console) = (rounded(limit), &self.seats[number].console);
            console.refuse(format!("had not been served after {limit}, with no fault"));
        }
        false
    }

    async fn finish_clients(&self) -> bool {
        let limit = self.waits.finish;
        let Some(number) = self.laggard(limit, async |it| it.finish().await).await else {
            return true;
        };
        let error = self.last_error(number).unwrap_or_default();
        let what = format!("client {number} could not drain or read the final state{error}");
        self.stall_after(limit, self.calm(), &what);
        false
    }

    /// Starts a client's load as a task of its own, and gives a future of its end.
    fn start_load(&self, number: usize) -> impl Future<Output = ()> + use<> {
        let (seat, client) = (self.seats[number].clone(), self.clients[number].clone());
        let schedule = load::schedule(self.scenario, &seat);
        let (env, monitor) = (seat.env.clone(), self.monitor.clone());
        let origin = env.now();
        let (done, end) = futures::channel::oneshot::channel::<()>();
        env.spawn(async move {
            load::apply(&seat, &*client, &monitor, origin, schedule).await;
            drop(done);
        });
        end.map(drop)
    }

    /// What the last waits count from.
    fn calm(&self) -> &'static str {
        match self.scenario.faults.is_empty() {
            true => "the load ended",
            false => "every fault healed",
        }
    }

    fn stall(&self, since: &str, what: &str) {
        self.stall_after(self.waits.recovery, since, what);
    }

    fn stall_after(&self, limit: Duration, since: &str, what: &str) {
        let summary = format!("More than {} after {since}, {what}.", rounded(limit));
        let stall = &mut self.record.borrow_mut().stall;
        stall.get_or_insert(Witness::new(self.monitor.now(), summary));
    }

    /// Waits until `complaint` has none, or gives the one that it has at the recovery time.
    async fn await_none(&self, complaint: impl Fn() -> Option<String>) -> Option<String> {
        let deadline = self.env.now() + self.waits.recovery;
        loop {
            match complaint() {
                Some(_) if self.env.now() < deadline => self.env.sleep(GLANCE).await,
                last => return last,
            }
        }
    }
}

fn rounded(limit: Duration) -> humantime::FormattedDuration {
    humantime::format_duration(Duration::from_millis(limit.as_millis() as u64))
}
