//! What chaos draws a scenario's faults for.
//!
//! A fault that waits for an event that never comes does nothing, and so does one on a disk that
//! nobody uses. A service may say which events it has. Otherwise a survey finds out: a few
//! runs, once for each scenario, that are as much a function of it as any other run.

use std::time::Duration;

use caplab_faults::{Cluster, Cue, Fault, Happening, Kind, Rank, Start, Target, generate};

use super::{Scenario, nodes};
use crate::run::{Keep, simulate};

/// About how many operations come before the first storm.
const CALM_OPERATIONS: f64 = 8.0;
const SURVEY_RUNS: u64 = 3;
const LONGEST_SURVEY: Duration = Duration::from_secs(30);

/// What a scenario's services were seen to do.
pub(super) struct Survey {
    cues: Vec<Cue>,
    uses_disks: bool,
}

impl Scenario {
    /// What fault plans for this scenario are drawn for, unless a seed draws another shape.
    pub fn cluster(&self) -> Cluster {
        if let Some(cluster) = &self.shared_cluster {
            return cluster.clone();
        }
        let services = &self.system.services;
        let tolerance = self.system.workload.tolerance(self.hosts);
        let names: Vec<_> = services.iter().map(|it| it.name()).collect();
        let mut cluster = Cluster::new(self.hosts, &names, self.duration);
        cluster.led_services = self.led_services();
        cluster.may_hide_a_leader = self.topology().has_nodes() && cluster.led_services.is_empty();
        cluster.kinds = self.chaos.clone().unwrap_or(tolerance.kinds);
        let share = (CALM_OPERATIONS / self.operations as f64).min(0.25);
        cluster.calm = cluster.calm.max(self.duration.mul_f64(share));
        cluster.interval = self.chaos_interval;
        cluster.spare_hosts = tolerance.spare_hosts;
        cluster.expendable_hosts = tolerance.expendable_hosts;
        cluster.cues.retain(|cue| {
            if cue.happening == Happening::Operation {
                return true;
            }
            let service = services.iter().find(|it| it.name() == cue.service);
            match service.and_then(|it| it.happenings()) {
                Some(declared) => declared.contains(&cue.happening),
                None => self.survey().cues.contains(cue),
            }
        });
        if self.is_surveyed() && !self.survey().uses_disks {
            cluster.kinds.retain(|it| !it.acts_on_disks_alone());
        }
        cluster
    }

    /// The faults of the run with `seed`: those of the file, and then those that chaos adds.
    pub fn plan(&self, seed: u64) -> Vec<Fault> {
        self.with_shape_of(seed).plan_for_its_shape(seed)
    }

    pub(crate) fn plan_for_its_shape(&self, seed: u64) -> Vec<Fault> {
        let drawn = (self.chaos.iter()).flat_map(|_| generate(seed, &self.cluster()));
        self.faults_with(drawn)
    }

    /// This scenario with `drawn` in the place of chaos.
    pub(crate) fn with_drawn(&self, drawn: &[Fault]) -> Self {
        Self {
            faults: self.faults_with(drawn.iter().cloned()),
            chaos: None,
            ..self.clone()
        }
    }

    fn faults_with(&self, drawn: impl Iterator<Item = Fault>) -> Vec<Fault> {
        let plan = self.faults.iter().cloned().chain(drawn);
        match self.topology().has_nodes() {
            true => plan.map(nodes::on_hosts).collect(),
            false => plan.collect(),
        }
    }

    pub(crate) fn led_services(&self) -> Vec<String> {
        let services = self.system.services.iter();
        let led = services.filter(|it| it.has_leader());
        led.map(|it| it.name().to_owned()).collect()
    }

    /// Take it before a shape is drawn: all seeds share it, so it must not depend on the first.
    pub(super) fn survey(&self) -> &Survey {
        self.survey.get_or_init(|| self.take_survey())
    }

    pub(super) fn is_surveyed(&self) -> bool {
        (self.system.services.iter()).any(|it| it.happenings().is_none())
    }

    fn take_survey(&self) -> Survey {
        let mut brief = self.clone();
        brief.duration = self.duration.min(LONGEST_SURVEY);
        let share = brief.duration.div_duration_f64(self.duration);
        brief.operations = (self.operations as f64 * share).ceil() as u64;
        (brief.chaos, brief.faults) = (None, self.survey_faults(brief.duration));
        let (topology, mut cues, mut uses_disks) = (self.topology(), Vec::new(), false);
        for seed in 0..SURVEY_RUNS {
            let (_, trace) = simulate(&brief.drawn(seed), Keep::Verdict);
            for (&(service, happening), &last) in &trace.happenings {
                uses_disks |= happening.is_of_files();
                // No fault can wait for what comes only before the load.
                cues.extend((last > 0).then(|| Cue::new(&topology.services()[service], happening)));
            }
        }
        Survey { cues, uses_disks }
    }

    /// Brings about elections, catching up and recovery.
    fn survey_faults(&self, duration: Duration) -> Vec<Fault> {
        let tenth = duration / 10;
        let leaders = self.led_services().into_iter();
        let mut first = Vec::from_iter(leaders.map(|it| Target::Ranked(it, Rank::Leader)));
        if first.is_empty() {
            first.push(Target::Host(1));
        }
        let fault = |kind, at, targets| Fault::new(kind, Start::At(at * tenth), targets);
        vec![
            fault(Kind::Partition, 1, first.clone()).lasting(3 * tenth),
            fault(Kind::Crash, 5, first).lasting(2 * tenth),
            fault(Kind::PowerLoss, 8, vec![Target::All]).lasting(tenth),
        ]
    }
}
