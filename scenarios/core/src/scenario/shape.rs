//! The shape of a chaos run: its hosts, clients, load, length and timeout.
//!
//! Each seed draws those that the file leaves out. Some mistakes show only with an even number of
//! hosts, or with one. And most need many faults but few operations, so most loads are light.

use std::{sync::Arc, time::Duration};

use caplab_faults::{Random, stream};
use caplab_settings::Source;
use rand::seq::IndexedRandom;
use toml::Value;

use super::{Scenario, System, Table, read, swarm::Tunable};
use crate::ScenarioError;

// Each value is listed as often as its weight.
const HOSTS: &[usize] = &[1, 2, 3, 3, 3, 3, 3, 3, 3, 3, 3, 3, 4, 4, 5, 5, 5, 6, 7];
const RATES: &[u32] = &[4, 4, 4, 4, 6, 6, 6, 10, 10, 10, 20, 20, 50];
const SECONDS: &[u64] = &[12, 15, 20, 20, 30, 30, 45, 60];
const TIMEOUT_MILLIS: &[u64] = &[1_000, 1_000, 2_000, 2_000, 5_000, 10_000];

/// How often a seed draws before it settles for the usual shape.
const ATTEMPTS: u32 = 8;

impl Scenario {
    /// This scenario with the shape that `seed` draws, as keys of its file.
    pub(crate) fn with_shape_of(&self, seed: u64) -> Self {
        let swarm = self.swarm.seed(seed).filter(|_| self.chaos.is_some());
        let drawn = swarm.and_then(|swarm| {
            if self.is_surveyed() {
                self.survey();
            }
            let random = &mut stream(swarm, "shape");
            (0..ATTEMPTS).find_map(|_| {
                let mut source = (*self.source).clone();
                for (key, value) in self.draw_shape(random) {
                    source.insert(key, value);
                }
                self.redrawn(source).ok()?
            })
        });
        drawn.map_or_else(
            || self.clone(),
            |it| Self {
                has_drawn_hosts: self.is_open("hosts"),
                ..it
            },
        )
    }

    /// This scenario with the usual hosts, clients, load, length and timeout on every seed.
    pub fn with_usual_shape(&self) -> Result<Self, ScenarioError> {
        self.set_all(self.left_out(self))
    }

    /// The shape of the run of `seed`: the dotted keys that a chaos file leaves out, with values
    /// for [`Scenario::set_all`].
    pub fn shape_of(&self, seed: u64) -> Vec<(&'static str, String)> {
        self.left_out(&self.with_shape_of(seed))
    }

    /// The keys of the shape that a chaos file leaves out, with the values that `shaped` has.
    fn left_out(&self, shaped: &Self) -> Vec<(&'static str, String)> {
        let rate = shaped.operations as f64 / shaped.duration.as_secs_f64();
        let time = |it| humantime::format_duration(it).to_string();
        let mut shape = vec![
            ("hosts", shaped.hosts.to_string()),
            ("duration", time(shaped.duration)),
            ("workload.clients", shaped.clients.to_string()),
            ("workload.rate", rate.to_string()),
            ("workload.timeout", time(shaped.timeout)),
        ];
        shape.retain(|it| self.chaos.is_some() && !self.gives(it.0));
        shape
    }

    fn draw_shape(&self, random: &mut Random) -> Vec<(&'static str, Value)> {
        let drawn = pick(random, HOSTS);
        let hosts = if self.is_open("hosts") {
            drawn
        } else {
            self.hosts
        };
        let clients = match self.topology().has_nodes() {
            // A node that has no client is never asked anything.
            true => pick(random, &[hosts, 2 * hosts]),
            false => pick(random, &[2, 3, 4, 6, hosts, hosts, 2 * hosts]),
        };
        let duration = Duration::from_secs(pick(random, SECONDS));
        let timeout = Duration::from_millis(pick(random, TIMEOUT_MILLIS));
        let mut shape = vec![
            ("hosts", hosts.written()),
            ("duration", duration.written()),
            ("workload.clients", clients.written()),
            ("workload.rate", pick(random, RATES).written()),
            ("workload.timeout", timeout.written()),
        ];
        shape.retain(|it| self.is_open(it.0));
        shape
    }

    fn is_open(&self, key: &str) -> bool {
        // The file's own faults were written for the usual hosts and length, and so were its regions.
        let is_scripted = !self.faults.is_empty() && matches!(key, "hosts" | "duration");
        let is_placed = key == "hosts" && !self.system.regions.all.is_empty();
        !self.gives(key) && !is_scripted && !is_placed
    }

    /// Whether its settings promise all that those of `other` do.
    pub(crate) fn promises_as_much_as(&self, other: &Self) -> bool {
        other.standings.iter().all(|&(check, is_promised)| {
            (self.standings.iter()).any(|it| it.0 == check && (it.1 || !is_promised))
        })
    }

    /// Whether the file has the dotted `key`.
    fn gives(&self, key: &str) -> bool {
        let document = &self.source.document;
        match key.split_once('.') {
            Some((table, key)) => document.get(table).is_some_and(|it| it.get(key).is_some()),
            None => document.contains_key(key),
        }
    }

    /// This scenario as `source` has it, which differs by keys that were drawn. `None` if those
    /// do not suit the rest: a draw never takes a promise away, or makes a timeout too short.
    pub(super) fn redrawn(&self, source: Source) -> Result<Option<Self>, ScenarioError> {
        let top = Table::top(source.clone());
        let (hosts, duration) = (top.hosts()?, top.load_time()?);
        let system = System::read(&top, &self.catalog)?;
        let mut scenario = Self {
            hosts,
            duration,
            clients: top.clients()?,
            operations: top.operations()?,
            timeout: top.timeout()?,
            chaos: read::chaos_kinds(&top, &system, hosts)?,
            chaos_interval: read::chaos_interval(&top, duration)?,
            system: Arc::new(system),
            source: Arc::new(source),
            ..self.clone()
        };
        let chaos = scenario.chaos.as_deref().unwrap_or_default();
        let standings = (scenario.system).standings(hosts, &self.faults, chaos);
        scenario.standings = standings.into();
        let fits = scenario.promises_as_much_as(self) && scenario.check_timeouts(&top).is_ok();
        Ok(fits.then_some(scenario))
    }
}

fn pick<T: Copy>(random: &mut Random, choices: &[T]) -> T {
    *choices.choose(random).expect("there are choices")
}
