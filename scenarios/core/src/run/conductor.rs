//! The phases of a run, the same in simulation and on real processes.
//!
//! 1. The cluster starts, with no faults, and the clients prepare. Then comes time 0.
//! 2. The load runs, under the plan.
//! 3. Everything heals but the faults `at = "recovery"`. Clients beside the other hosts must be
//!    served again within the recovery time.
//! 4. Those heal too. Every client must be served, and every server must take up a role.
//! 5. The clients drain or read the final state, and the replicas must come to rest in one state.

use std::{
    cell::{Cell, RefCell},
    future::poll_fn,
    pin::pin,
    rc::Rc,
    sync::Arc,
    time::Duration,
};

use caplab_env::{Env, Role};
use caplab_faults::{Place, Start};
use caplab_history::{Check, Witness};
use caplab_report::Record;
use caplab_sim::{Episode, Monitor, Nemesis, Post, Stage};
use futures::{
    FutureExt,
    future::{join_all, select},
};

use super::load::{self, GRACE};
use crate::{
    Client, Console, Operation, Outcome, Recorder, Scenario, Seat, Service, Site,
    invariant::Watchers,
    scenario::{USUAL_RECOVERY, Waits},
};

/// How often the conductor looks at the servers while it waits for them.
const GLANCE: Duration = Duration::from_millis(50);
/// How long a probe may take before another is sent, which may find another server.
const PROBE_TIMEOUT: Duration = Duration::from_secs(5);
/// So many probes fit into a short recovery time.
const FEWEST_PROBES: u32 = 8;
const PROBE_PAUSE: Duration = Duration::from_millis(250);
/// More clients than this could keep a slow system busy with probes that they have given up.
const CROWD: usize = 10;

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
    let watchers = Watchers::start(&scenario.invariants(), &monitor);
    let (pen, states, topology) = (recorder.clone(), watchers.clone(), scenario.topology());
    let note_fault = move |episode: &Episode| {
        pen.note_fault(episode);
        states.note_fault(episode, &topology);
        if let (Some(post), Some(strike)) = (&post, &episode.strike) {
            post.switch(episode.fault.effect, strike, episode.end.is_none());
        }
    };
    let (plan, waits) = (scenario.faults.clone(), scenario.waits());
    let mut nemesis = Nemesis::new(&env, monitor.clone(), stage, plan, note_fault);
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
    select(pin!(halted), pin!(conductor.phases(&mut nemesis))).await;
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
        ..conductor.record.take()
    }
}

impl Conductor<'_> {
    async fn phases(&self, nemesis: &mut Nemesis) {
        if !self.await_roles("the start, with no fault").await {
            return self.refuse_unstarted();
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
        let served = self.await_service(&[], "every fault healed").await;
        loads.await;
        if self.env.now() < all_arrived {
            self.env.sleep(all_arrived - self.env.now()).await;
        }
        let settled = self.await_roles("every fault healed").await;

        let final_phase = self.recorder.write(|history, _| history.events().len());
        self.record.borrow_mut().final_phase = final_phase;
        let finishing = join_all(self.clients.iter().map(|it| it.finish()));
        let finished = self.env.timeout(self.waits.finish, finishing).await.is_ok();
        self.record.borrow_mut().finished = finished;
        if !finished {
            self.stall_after(
                self.waits.finish,
                "every fault healed",
                "the clients could not drain or read the final state",
            );
        } else if served && settled {
            let difference = self.await_none(|| self.difference()).await;
            self.record.borrow_mut().divergence =
                difference.map(|it| Witness::new(self.monitor.now(), it));
        }
    }

    /// A program that never starts was most likely started wrongly, so nothing is judged.
    fn refuse_unstarted(&self) {
        let topology = self.monitor.topology();
        let unsettled = (0..self.services.len()).find(|it| !self.is_settled(*it));
        let Some(number) = unsettled.filter(|it| self.services[*it].is_program()) else {
            return;
        };
        let places = topology.processes(number);
        let serves = |place: &Place| {
            let role = self.monitor.role(*place);
            let console = &self.consoles[place.index()];
            let has_role = matches!(role, Role::Leader | Role::Follower | Role::Peer);
            console.is_started() || (console.has_reported() && has_role)
        };
        let place = places.clone().find(|it| !serves(it));
        let ports = self.services[number].client_ports();
        let ports = Vec::from_iter(ports.iter().map(u16::to_string)).join(", ");
        let or_roles = match self.services[number]
            .checks()
            .contains(&Check::SingleLeader)
        {
            true => format!(", or found no leader ({})", self.roles(places)),
            false => String::new(),
        };
        self.consoles[place.unwrap_or(topology.process(number, 1)).index()].refuse(format!(
            "had not started after {}, with no fault: it did not listen on its ports ({ports}){or_roles}",
            rounded(self.waits.recovery),
        ));
    }

    async fn prepare_clients(&self) -> bool {
        let unready = RefCell::new(Vec::from_iter(0..self.clients.len()));
        let prepare = async |number: usize| {
            self.clients[number].prepare().await;
            unready.borrow_mut().retain(|it| *it != number);
        };
        if (self.in_time(join_all((0..self.clients.len()).map(prepare)))).await {
            return true;
        }
        self.stall("the start, with no fault", "the clients were not ready");
        if let Some(&number) = unready.borrow().first()
            && self.scenario.system.has_programs()
        {
            let limit = rounded(self.waits.recovery);
            let console = &self.seats[number].console;
            console.refuse(format!("had not been served after {limit}, with no fault"));
        }
        false
    }

    /// Starts a client's load as a task of its own, and gives a future of its end.
    fn start_load(&self, number: usize) -> impl Future<Output = ()> + use<> {
        let (seat, client) = (self.seats[number].clone(), self.clients[number].clone());
        let schedule = load::schedule(self.scenario, &seat);
        let env = seat.env.clone();
        let origin = env.now();
        let (done, end) = futures::channel::oneshot::channel::<()>();
        env.spawn(async move {
            load::apply(&seat, &*client, origin, schedule).await;
            drop(done);
        });
        end.map(drop)
    }

    async fn in_time(&self, work: impl Future) -> bool {
        self.env.timeout(self.waits.recovery, work).await.is_ok()
    }

    fn stall(&self, since: &str, what: &str) {
        self.stall_after(self.waits.recovery, since, what);
    }

    fn stall_after(&self, limit: Duration, since: &str, what: &str) {
        let summary = format!("More than {} after {since}, {what}.", rounded(limit));
        let stall = &mut self.record.borrow_mut().stall;
        stall.get_or_insert(Witness::new(self.monitor.now(), summary));
    }

    /// Waits until a write succeeds for each client that is not beside a `broken` host.
    async fn await_service(&self, broken: &[usize], since: &str) -> bool {
        let healthy = self
            .seats
            .iter()
            .filter(|it| !broken.contains(&it.site.host()));
        let unserved = RefCell::new(Vec::from_iter(healthy.clone().map(|it| it.number)));
        let probe = async |seat: &Seat| {
            self.await_write(seat, || unserved.borrow().len()).await;
            unserved.borrow_mut().retain(|it| *it != seat.number);
        };
        let served = self.in_time(join_all(healthy.map(probe))).await;
        if let Some(client) = unserved.borrow().first() {
            let roles = self.roles(self.monitor.topology().places());
            let what = format!("client {client} had not been served ({roles})");
            self.stall(
                since,
                &(what + &self.last_error(*client).unwrap_or_default()),
            );
        }
        served
    }

    /// A sentence, without its end, on the last of a client's operations that ended in an error.
    fn last_error(&self, client: usize) -> Option<String> {
        self.recorder.write(|history, _| {
            let own = history
                .events()
                .iter()
                .filter(|it| it.client == Some(client as u32));
            let (f, error) = own.rev().find_map(|it| Some((&it.f, it.error.as_ref()?)))?;
            Some(format!(
                ". Its last `{f}` ended: {}",
                error.trim_end_matches('.')
            ))
        })?
    }

    /// A probe that waits for a dead server must be given up, and one that a slow system is working
    /// on must not. Nothing tells the two apart, so brief probes are soon joined by a patient one.
    async fn await_write(&self, seat: &Seat, unserved: impl Fn() -> usize) {
        let share = self.waits.recovery / FEWEST_PROBES;
        let timeout = PROBE_TIMEOUT.min(share);
        // Through a long outage, probes at the usual pace would pile up.
        let start = self.env.now();
        let rest = |pause: Duration| {
            let overtime = (self.env.now() - start).saturating_sub(USUAL_RECOVERY);
            self.env.sleep(pause + overtime / FEWEST_PROBES)
        };
        let brief = async {
            while self.probe(seat, timeout).await != Outcome::Ok {
                let pause = if unserved() > CROWD {
                    share
                } else {
                    PROBE_PAUSE.min(share)
                };
                rest(pause).await;
            }
        };
        let patient = async {
            self.env.sleep(timeout).await;
            while self.probe(seat, self.waits.recovery).await != Outcome::Ok {
                rest(PROBE_PAUSE).await;
            }
        };
        select(pin!(brief), pin!(patient)).await;
    }

    async fn probe(&self, seat: &Seat, timeout: Duration) -> Outcome {
        self.last_number.update(|it| it + 1);
        let operation = self.clients[seat.number].operation(Operation {
            number: self.last_number.get(),
            deadline: seat.env.now() + timeout,
            is_probe: true,
        });
        self.env
            .timeout(timeout + GRACE, operation)
            .await
            .unwrap_or(Outcome::Unknown)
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

    /// Waits until every server serves, and each service that has a leader has exactly one.
    async fn await_roles(&self, since: &str) -> bool {
        let unsettled = || {
            let number = (0..self.services.len()).find(|it| !self.is_settled(*it))?;
            Some(self.roles(self.monitor.topology().processes(number)))
        };
        let roles = self.await_none(unsettled).await;
        roles
            .inspect(|it| self.stall(since, &format!("the servers had not settled ({it})")))
            .is_none()
    }

    fn is_settled(&self, number: usize) -> bool {
        let (service, hosts) = (&self.services[number], self.scenario.hosts);
        let places = self.monitor.topology().processes(number);
        if service.is_program() {
            let started = (places.clone()).filter(|it| self.consoles[it.index()].is_started());
            let needed = if service.listens_only_as_leader() {
                1
            } else {
                hosts
            };
            if started.count() >= needed {
                let has_check = service.checks().contains(&Check::SingleLeader);
                self.record.borrow_mut().lacks_epochs |= has_check;
                return true;
            }
            // A guessed role says nothing of whether it listens.
            if !(places.clone()).all(|it| self.consoles[it.index()].has_reported()) {
                return false;
            }
        }
        let count = |role| (places.clone().filter(|it| self.monitor.role(*it) == role)).count();
        match service.has_leader() {
            true => count(Role::Leader) == 1 && count(Role::Follower) == hosts - 1,
            false => count(Role::Peer) == hosts,
        }
    }

    fn roles(&self, places: impl Iterator<Item = Place>) -> String {
        let topology = self.monitor.topology();
        let servers = places.filter(|it| topology.service(*it).is_some());
        let describe = |place| format!("{} {}", topology.name(place), self.monitor.role(place));
        servers.map(describe).collect::<Vec<_>>().join(", ")
    }

    /// How some replica differs from the first of its service.
    fn difference(&self) -> Option<String> {
        let topology = self.monitor.topology();
        let mut services = self.services.iter().enumerate();
        services.find_map(|(number, service)| {
            (service.checks().contains(&Check::ReplicasAgree) && !service.is_program())
                .then_some(())?;
            let applied = |place| self.monitor.applied(place);
            let first = topology.process(number, 1);
            let other = topology
                .processes(number)
                .find(|it| applied(*it) != applied(first))?;
            let [one, another] = [first, other].map(|it| applied(it).map_or(0, |(index, _)| index));
            let [first, other] = [first, other].map(|it| topology.name(it));
            Some(match one == another {
                true => format!(
                    "At the end {first} and {other} held different states at log index {one}."
                ),
                false => format!(
                    "At the end {first} stayed at log index {one}, and {other} at {another}."
                ),
            })
        })
    }
}

fn rounded(limit: Duration) -> humantime::FormattedDuration {
    humantime::format_duration(Duration::from_millis(limit.as_millis() as u64))
}
