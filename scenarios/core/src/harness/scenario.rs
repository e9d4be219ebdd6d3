//! A [`Test`] as a workload and a scenario, and the calls that run it.

use std::{ops::Range, rc::Rc, sync::Arc, time::Duration};

use caplab_faults::Kind;
use caplab_history::Check;
use caplab_settings::Source;

use super::{Test, client};
use crate::{
    Catalog, Client, Evidence, HuntResult, Invariant, Run, Scenario, ScenarioError, Seat, Service,
    Shrunk, SweepResult, Tolerance, Workload, scenario::Origin,
};

impl<C: 'static> Test<C> {
    /// Runs each of `seeds`, on all cores. Panics if the test is incomplete or a setting is out of
    /// range, as do [`run`](Self::run) and [`shrink`](Self::shrink).
    #[track_caller]
    pub fn sweep(&self, seeds: Range<u64>) -> SweepResult {
        self.checked().sweep(seeds)
    }

    /// Searches for a failure in at most so many `runs`, as a [`Hunt`](crate::Hunt) does.
    #[track_caller]
    pub fn hunt(&self, runs: u64) -> HuntResult {
        self.checked().hunt(runs)
    }

    /// Runs one seed, and keeps all that a report needs.
    #[track_caller]
    pub fn run(&self, seed: u64) -> Run {
        self.checked().run(seed)
    }

    /// Cuts the failure of `seed` down, as [`Scenario::shrink`] does. `None` if it does not fail.
    #[track_caller]
    pub fn shrink(&self, seed: u64, progress: impl FnMut(u64, usize)) -> Option<Shrunk> {
        self.checked().shrink(seed, progress)
    }

    /// The test as a scenario, for whatever else can be done with one.
    pub fn scenario(&self) -> Result<Scenario, ScenarioError> {
        self.parse(&self.file())
    }

    /// The text of a scenario file for these servers and clients, such as [`Shrunk::file`].
    pub fn parse(&self, text: &str) -> Result<Scenario, ScenarioError> {
        Scenario::parse_with(self.parts.name, text, self.clone().into())
    }

    #[track_caller]
    fn checked(&self) -> Scenario {
        match self.scenario() {
            Ok(mut scenario) => {
                scenario.origin = Origin::Value("test");
                scenario
            }
            Err(error) => panic!("{error}"),
        }
    }

    fn file(&self) -> String {
        let mut source = Source::default();
        source.insert("workload.kind", self.parts.name.into());
        if !self.parts.is_varied {
            source.insert("hosts", 3.into());
            source.insert("duration", "20s".into());
            source.insert("workload.clients", 6.into());
            source.insert("workload.rate", 20.0.into());
            source.insert("workload.timeout", "5s".into());
        }
        for (key, value) in &self.parts.settings {
            source.insert(key, value.clone());
        }
        match self.parts.kinds.as_deref() {
            Some([]) => source.insert("swarm", true.into()),
            _ => source.insert("chaos", toml::Table::new().into()),
        }
        source.document.to_string()
    }

    /// What keeps it from running, if anything.
    fn flaw(&self) -> Option<String> {
        let parts = &self.parts;
        let mut known = Vec::from_iter(self.invariants(&[]).iter().map(|it| it.check));
        known.extend(parts.servers.iter().flat_map(|it| &it.checks));
        known.push(Check::Recovers);
        let stray = parts.promises.iter().find(|it| !known.contains(&it.0));
        Some(if parts.servers.is_empty() {
            "the test has no `server`".to_owned()
        } else if parts.ready.is_none() && parts.customs.is_empty() {
            "the test's clients have nothing to do; add a `register`, `set`, `queue` or `operation`"
                .to_owned()
        } else if parts.keys == 0 {
            "the test needs one key at least".to_owned()
        } else {
            let known = Vec::from_iter(known.iter().map(|it| it.name())).join(", ");
            format!("`promise` names `{}`, and takes one of: {known}", stray?.0)
        })
    }
}

impl<C: 'static> Workload for Test<C> {
    fn services(&self) -> Vec<Arc<dyn Service>> {
        let servers = self.parts.servers.iter();
        servers.map(|it| Arc::new(it.clone()) as _).collect()
    }

    fn clients(&self, seats: Vec<Seat>) -> Vec<Rc<dyn Client>> {
        client::all(&self.parts, seats)
    }

    fn invariants(&self, _: &[Kind]) -> Vec<Invariant> {
        let ready = self.parts.ready.iter().flat_map(|it| it.invariants());
        let overruled =
            |it: Invariant| match self.parts.promises.iter().rfind(|own| own.0 == it.check) {
                Some(&(_, is_promised)) => it.promised(is_promised),
                None => it,
            };
        ready
            .chain(self.parts.invariants.clone())
            .map(overruled)
            .collect()
    }

    fn promises(&self, check: Check, _: &[Kind]) -> bool {
        let own = self.parts.promises.iter().rfind(|it| it.0 == check);
        own.is_none_or(|it| it.1)
    }

    fn tolerance(&self, hosts: usize) -> Tolerance {
        let mut tolerance = Tolerance::majority(hosts);
        tolerance.kinds.retain(|it| !it.is_destructive());
        tolerance.kinds = self.parts.kinds.clone().unwrap_or(tolerance.kinds);
        tolerance.spare_hosts = self.parts.spare_hosts.min(hosts - 1);
        // Whoever names a kind that destroys data wants it to strike.
        tolerance.expendable_hosts = tolerance.spare_hosts.max(1);
        tolerance
    }

    /// A check of an operation that never succeeds holds for nothing, so each kind is counted.
    fn measures(&self, evidence: &Evidence<'_>) -> Vec<(&'static str, serde_json::Value)> {
        let mut counts = serde_json::Map::new();
        for operation in evidence.history.operations() {
            let count = counts.entry(operation.f()).or_insert(0.into());
            *count = (count.as_u64().unwrap_or(0) + u64::from(operation.is_ok())).into();
        }
        vec![("succeeded", counts.into())]
    }

    fn settling_time(&self) -> Duration {
        client::SETTLING
    }
}

impl Catalog {
    /// Adds `test` as a workload and as a scenario, both under its name.
    #[must_use]
    pub fn with_test<C: 'static>(self, test: Test<C>) -> Self {
        let (name, file) = (test.parts.name, test.file());
        let read = move |_: &_| match test.flaw() {
            None => Ok(test.clone()),
            Some(flaw) => Err(ScenarioError::new(name, flaw)),
        };
        self.with(name, read).with_scenario(name, file)
    }
}

/// A catalog of this test alone.
impl<C: 'static> From<Test<C>> for Catalog {
    fn from(test: Test<C>) -> Self {
        Self::empty().with_test(test)
    }
}
