//! The coordinator's invariants, judged while it runs under any workload.
//!
//! Each server reports what enters and leaves it. From that, [`ensemble`] follows the roles,
//! [`lineage`] the logs and [`model`] the tree, while [`disks`] reads what a power loss would leave.
//! Each judge sees a report before the ensemble has taken it in. None calls the server's logic.

mod answers;
mod archive;
mod commits;
mod disks;
mod elections;
mod ensemble;
mod expiry;
mod lineage;
mod model;
mod nodes;
mod promises;
mod watches;

use std::time::Duration;

use caplab_coordinator::{
    Config,
    report::{Event, Report},
};
use caplab_core::{Change, Invariant};
use caplab_faults::Kind;

use self::{disks::Disks, ensemble::Server, lineage::Lineage, model::Model};
use crate::{recovery::LOSE_SYNCED, strikes};

/// `Err` completes a sentence whose subject is the server that reported.
type Verdict = Result<(), String>;

macro_rules! demand {
    ($holds:expr, $($otherwise:tt)+) => {
        if !$holds {
            return Err(format!($($otherwise)+));
        }
    };
}
use demand;

const CHECKS: [(&str, &str); 5] = [
    (
        "zab-promises",
        "A coordinator leads only on a majority's true and durable promises, and votes only with its data",
    ),
    (
        "zab-commits",
        "What a coordinator acknowledges is on its disk, and what it commits would survive any election",
    ),
    (
        "zab-elections",
        "A coordinator stands, steps down or leaves a peer when it has cause, and only then",
    ),
    (
        "session-expiry",
        "A session expires once it has been silent for its timeout, and no sooner",
    ),
    (
        "tree-follows-log",
        "A coordinator's answers, notifications and snapshots are what the committed log comes to",
    ),
];

pub(super) fn invariants(config: &Config) -> Vec<Invariant> {
    let settings = Settings {
        hosts: 0,
        tick_time: config.tick_time,
        init_timeout: config.tick_time * config.init_limit,
        sync_timeout: config.tick_time * config.sync_limit,
    };
    let mut audit = None;
    let judge = move |change: &Change<'_, Report>| {
        let hosts = change.topology().hosts();
        let audit = audit.get_or_insert_with(|| Audit::new(Settings { hosts, ..settings }));
        audit.see(change)
    };
    let panel = Invariant::panel(CHECKS.map(|it| it.0), judge).into_iter();
    Vec::from_iter(panel.zip(CHECKS).map(|(it, check)| it.demands(check.1)))
}

#[derive(Clone, Copy)]
struct Settings {
    hosts: usize,
    tick_time: Duration,
    init_timeout: Duration,
    sync_timeout: Duration,
}

impl Settings {
    /// How long a server without a leader waits for a peer.
    fn election_timeout(&self) -> Duration {
        self.tick_time.max(self.sync_timeout / 2)
    }

    fn is_majority(&self, servers: usize) -> bool {
        2 * servers > self.hosts
    }
}

/// One report, and what was known before it.
struct Scene<'a> {
    change: &'a Change<'a, Report>,
    report: &'a Report,
    settings: &'a Settings,
    /// The one that reported.
    server: &'a Server,
    lineage: &'a Lineage,
    /// It includes the entry that is being applied.
    model: &'a Model,
}

#[derive(Clone)]
struct Audit {
    settings: Settings,
    servers: Vec<Server>,
    lineage: Lineage,
    model: Model,
    disks: Disks,
    promises: promises::Judge,
    commits: commits::Judge,
    expiry: Vec<expiry::Judge>,
    answers: Vec<answers::Judge>,
    /// Whether so many disks are lost that the ensemble may begin anew, or be another.
    is_excused: bool,
}

impl Audit {
    fn new(settings: Settings) -> Self {
        let hosts = settings.hosts;
        Self {
            settings,
            servers: vec![Server::default(); hosts],
            lineage: Lineage::default(),
            model: Model::new(),
            disks: Disks::new(hosts),
            promises: promises::Judge::new(hosts),
            commits: commits::Judge::new(hosts),
            expiry: vec![expiry::Judge::default(); hosts],
            answers: vec![answers::Judge::default(); hosts],
            is_excused: false,
        }
    }

    fn see(&mut self, change: &Change<'_, Report>) -> [Verdict; 5] {
        let (report, number) = (change.now, change.host - 1);
        match report.event {
            Event::Started => self.is_excused |= half_are_lost(change),
            Event::Applied(zxid, _) => self.model.apply(zxid, &mut self.lineage),
            _ => {}
        }
        if self.is_excused {
            return [const { Ok(()) }; 5];
        }
        let (answers, applied) = (&self.answers[number], self.servers[number].applied);
        answers.recall(&report.event, applied, &mut self.model, &self.lineage);
        self.disks.see(change);
        let scene = &Scene {
            change,
            report,
            settings: &self.settings,
            server: &self.servers[number],
            lineage: &self.lineage,
            model: &self.model,
        };
        let mut verdicts = [
            self.promises.see(scene, &mut self.disks),
            self.commits.see(scene, &mut self.disks),
            elections::see(scene),
            self.expiry[number].see(scene),
            self.answers[number].see(scene),
        ];
        self.servers[number].see(report, &self.settings, &mut self.lineage);
        for verdict in &mut verdicts {
            if let Err(deed) = verdict {
                let name = change.topology().name(change.place());
                *deed = format!("At {:.4} s, {name} {deed}.", change.time().as_secs_f64());
            }
        }
        verdicts
    }
}

fn half_are_lost(change: &Change<'_, Report>) -> bool {
    let hosts = change.topology().hosts();
    let is_lost = |host: &usize| {
        strikes::on_host(change, *host, LOSE_SYNCED)
            + strikes::on_host(change, *host, &[Kind::ForeignDisk])
            > 0
    };
    2 * (1..=hosts).filter(is_lost).count() >= hosts
}
