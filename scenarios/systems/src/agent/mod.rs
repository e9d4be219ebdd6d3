//! The `events` workload: clients hand unique numbers to the agent beside them, as lines over TCP
//! or in a log file that it follows. Agents send them to collectors, which write rolling files.
//!
//! An event is delivered if it is in those files at the end. A copy with an identity that was
//! already seen is a `repeat` and no delivery, so `no-duplicates` demands that a resent event keeps
//! its identity, and `no-loss` that no two events share one.

mod application;
mod archive;
mod client;
mod custody;
mod evidence;
pub(crate) mod lines;
pub(crate) mod numbers;
mod operator;
pub(crate) mod service;
mod spooling;
mod spools;

use std::{io::Write, rc::Rc, sync::Arc, time::Duration};

use caplab_agent::{Reliability, SinkKind, reports::Report};
use caplab_core::{
    Change, Client, Evidence, Invariant, ScenarioError, Seat, Service, Site, Table, Timeout,
    Tolerance, Workload,
};
use caplab_faults::Kind;
use caplab_history::{Check, queue};

use self::{
    client::{EventClient, Shared},
    custody::Custody,
    spooling::Spooling,
    spools::Spools,
};
use crate::{
    agent::service::{Agents, COLLECTOR_PORT},
    coordinator::service::Coordinator,
};

/// What the history calls the one flow of events.
const KEY: &str = "events";
/// Asides are numbered from here.
const FIRST_ASIDE: u64 = 1 << 40;
const SCRAMBLER: u64 = 0x9e37_79b9_7f4a_7c15;

#[derive(Clone, Copy)]
struct Settings {
    agents: Agents,
    /// The share of events that go through a log file.
    logged: f64,
    /// The share of events beside which an aside is sent: a line that is stored only on failure,
    /// and is no part of the history.
    asides: f64,
    /// Whether an operator keeps changing the flows that follow those files.
    reconfigures: bool,
    /// Whether an operator keeps reading the table of logical nodes.
    watches: bool,
    /// The size at which the application rotates its log file.
    rotate_bytes: u64,
    /// Whether each agent tries the collector of the next host first, and not that of host 1.
    spreads: bool,
    /// The hosts that have a client to read their files.
    hosts: usize,
}

impl Settings {
    fn collectors(&self, site: &Site) -> SinkKind {
        let mut addresses = site.addresses(COLLECTOR_PORT);
        addresses.truncate(self.hosts);
        let first = if self.spreads { site.host() } else { 0 };
        addresses.rotate_left(first % self.hosts);
        SinkKind::Collector(addresses)
    }
}

pub(crate) struct Events {
    settings: Settings,
    coordinator: Coordinator,
    /// The load, and a few probes of each client.
    most_events: u64,
    /// Whether a failed sync can change lines of the application's log after they were read.
    has_lasting_cache: bool,
}

impl Events {
    pub(crate) fn read(top: &Table) -> Result<Self, ScenarioError> {
        let table = top.table("workload")?;
        let mut agents = Agents::read(top, true)?;
        let asides = table.number("asides", 0.0, 0.0..=1.0)?;
        agents.has_asides = asides > 0.0;
        let logged = table.number("logged", 0.0, 0.0..=1.0)?;
        let rotations = [300, 1 << 20];
        let settings = Settings {
            agents,
            logged,
            asides,
            rotate_bytes: (table.used_if(logged > 0.0)).vary(
                "rotate_bytes",
                2 << 10,
                &rotations,
            )?,
            spreads: table.vary("spread_collectors", false, &[false, true])?,
            reconfigures: table.flag("reconfigures", false)?,
            watches: table.flag("watches", false)?,
            hosts: top.hosts()?.min(top.clients()?),
        };
        Ok(Self {
            has_lasting_cache: top.table("hardware")?.flag("lasting_cache", false)?,
            settings,
            coordinator: Coordinator::read(top)?,
            most_events: top.operations()? + 4 * top.clients()? as u64,
        })
    }
}

impl Workload for Events {
    fn services(&self) -> Vec<Arc<dyn Service>> {
        let settings = self.settings;
        vec![
            Arc::new(self.coordinator.clone()),
            settings.agents.collectors(),
            settings
                .agents
                .service(move |site| settings.collectors(site)),
        ]
    }

    fn clients(&self, seats: Vec<Seat>) -> Vec<Rc<dyn Client>> {
        let shared = Rc::new(Shared::new(self.settings, &seats));
        let client = |seat| Rc::new(EventClient::new(seat, shared.clone())) as Rc<dyn Client>;
        seats.into_iter().map(client).collect()
    }

    fn invariants(&self, faults: &[Kind]) -> Vec<Invariant> {
        let Settings {
            agents,
            logged,
            reconfigures,
            ..
        } = self.settings;
        let keeps_disks = !faults.iter().any(|it| it.is_destructive());
        let is_exact = agents.reliability == Reliability::EndToEnd && keeps_disks;
        let keeps_log = !(self.has_lasting_cache && faults.contains(&Kind::DiskError));
        let mut invariants = vec![
            Invariant::of_history(Check::NoLoss, |it| queue::no_loss(it.history, it.finished))
                .promised(is_exact || (faults.is_empty() && !reconfigures)),
            Invariant::of_history(Check::NoPhantom, |it| {
                queue::no_phantom(it.history).and_then(|| evidence::no_remnant(it))
            }),
            // Only a file is ever read twice.
            Invariant::of_history(Check::NoDuplicates, |it| queue::no_duplicates(it.history))
                .promised((is_exact && keeps_log) || logged == 0.0 || faults.is_empty()),
        ];
        if agents.reliability != Reliability::BestEffort {
            invariants.extend(of_spools());
        }
        invariants
    }

    fn tolerance(&self, hosts: usize) -> Tolerance {
        Agents::tolerance(hosts)
    }

    fn timeouts(&self) -> Vec<Timeout> {
        let Settings { agents, hosts, .. } = self.settings;
        // An agent may try every collector.
        let timeout = agents.timeout().waits(hosts as u32);
        let timeout = match agents.reliability {
            Reliability::BestEffort => timeout,
            // A collector answers only once it has written.
            _ => (timeout.spans(2)).outlasts("`agent.collector_linger`", agents.collector_linger),
        };
        vec![timeout, agents.lingering(self.most_events)]
    }

    fn settling_time(&self) -> Duration {
        client::QUIET
    }

    fn measures(&self, evidence: &Evidence<'_>) -> Vec<(&'static str, serde_json::Value)> {
        let health = self
            .settings
            .watches
            .then(|| ("health", evidence::health(evidence)));
        [("deliveries", evidence::deliveries(evidence))]
            .into_iter()
            .chain(health)
            .collect()
    }
}

fn of_spools() -> [Invariant; 2] {
    let (mut spools, mut spooling) = (Spools::default(), Spooling::default());
    let mut custody = Custody::default();
    let names = ["spooled-first", "kept-until-stored"];
    let [first, kept] = Invariant::panel(names, move |it: &Change<Report>| {
        // An event has one copy, so nothing is promised once a disk has lost what it had synced.
        if (1..=it.topology().hosts()).any(|host| it.disk(host).harms() > 0) {
            return [Ok(()), Ok(())];
        }
        match it.now {
            Report::Node(directory, step) => {
                let (node, news) = spools.see(it, directory, step);
                [
                    spooling.see(it, node, step, &news),
                    custody.see(it, node, step, &news),
                ]
            }
            Report::Acknowledged(number) => {
                [spooling.judge_acknowledgement(it.host, *number), Ok(())]
            }
            Report::Logged(number) => {
                spooling.note_logged(*number);
                [Ok(()), Ok(())]
            }
        }
    });
    [
        first.demands("An event is safe before it is acknowledged, or its source moves on"),
        kept.demands("A node lets go of an event only once the next hop answers for it"),
    ]
}

/// An event's line: its number, and a check by which a torn line is told from a whole one.
fn line_of(number: u64) -> Vec<u8> {
    let mut line = Vec::with_capacity(40);
    write!(line, "{number} ").expect("a vector takes any bytes");
    line.extend(check_of(number));
    line
}

/// Sixteen hexadecimal digits.
fn check_of(number: u64) -> [u8; 16] {
    let check = number.wrapping_mul(SCRAMBLER);
    std::array::from_fn(|place| b"0123456789abcdef"[(check >> (60 - 4 * place)) as usize & 15])
}

fn number_in(line: &[u8]) -> Option<u64> {
    let (rest, check) = line.split_last_chunk()?;
    let digits = rest.strip_suffix(b" ").filter(|it| !it.is_empty())?;
    let number = digits.iter().try_fold(0_u64, |number, digit| {
        number
            .checked_mul(10)?
            .checked_add(char::from(*digit).to_digit(10)?.into())
    })?;
    (*check == check_of(number)).then_some(number)
}

#[cfg(test)]
mod tests {
    use caplab_agent::{Batch, EventId, LineSplitter, reports::Step};

    use super::*;

    fn violations(report: fn() -> Report) -> Vec<String> {
        let server = async move |env: caplab_env::Env, _| env.instruments().state(report);
        crate::staged::violations("agent", of_spools(), server)
    }

    #[test]
    fn only_a_whole_line_has_a_number() {
        assert_eq!(line_of(1), b"1 9e3779b97f4a7c15");
        let line = line_of(FIRST_ASIDE + 7);
        assert_eq!(number_in(&line), Some(FIRST_ASIDE + 7));
        assert_eq!(number_in(&line[1..]), None);
        assert!((0..line.len()).all(|end| number_in(&line[..end]).is_none()));
    }

    #[test]
    fn an_acknowledgement_needs_a_spool() {
        let report = || Report::Acknowledged(7);
        assert_eq!(violations(report), ["spooled-first"]);
    }

    #[test]
    fn a_write_is_done_only_once_a_file_has_it() {
        let report = || {
            let lines = LineSplitter::new(100).feed(b"line\n");
            let batch = Batch::new(EventId::new(1, 0), Reliability::EndToEnd, lines);
            Report::Node(
                std::path::Path::new("/agent/nodes/lines").into(),
                Step::Sent(vec![batch].into()),
            )
        };
        assert_eq!(violations(report), ["kept-until-stored"]);
    }
}
