//! A scenario: a cluster, a load, faults and promises.

mod fault;
mod read;
mod setting;
mod source;
mod table;
mod waits;

use std::{fmt, path::Path, sync::Arc, time::Duration};

use caplab_faults::{Cluster, Fault, Kind, Topology, find_name, generate};
use caplab_history::Check;
use toml::Value;

use self::source::Source;
pub(crate) use self::{
    read::operations,
    waits::{USUAL_RECOVERY, Waits},
};
pub use self::{setting::Setting, source::ScenarioError, table::Table};
use crate::{Catalog, FORMAT, Workload};

const MOST_HOSTS: usize = 64;
const MOST_CLIENTS: usize = 1_000;
const MOST_OPERATIONS: u64 = 5_000_000;
const MOST_FAULTS: usize = 20_000;
const LONGEST_RUN: Duration = Duration::from_secs(24 * 3_600);

/// The name and the text of each file of `library/`.
const LIBRARY: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/library.rs"));

/// What draws latencies and the sizes of buffers and files.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Swarm {
    /// Nothing: they are usual.
    Off,
    /// The run's seed.
    On,
    /// This seed, whatever the run's is.
    Pinned(u64),
}

impl Swarm {
    pub(crate) fn seed(self, seed_of_run: u64) -> Option<u64> {
        match self {
            Self::Off => None,
            Self::On => Some(seed_of_run),
            Self::Pinned(seed) => Some(seed),
        }
    }
}

/// A scenario that has been read and checked. Changing one gives another.
#[derive(Clone)]
pub struct Scenario {
    pub(crate) name: String,
    pub(crate) description: String,
    pub(crate) seed: u64,
    pub(crate) duration: Duration,
    /// How long recovery may take once a majority is healthy, if the file says.
    recovery_time: Option<Duration>,
    pub(crate) hosts: usize,
    pub(crate) clients: usize,
    /// How many operations are scheduled.
    pub(crate) operations: u64,
    pub(crate) timeout: Duration,
    pub(crate) checks: Vec<Check>,
    pub(crate) promises: Vec<Check>,
    pub(crate) demonstrates: Vec<Check>,
    pub(crate) plants: Vec<String>,
    pub(crate) faults: Vec<Fault>,
    /// The kinds of fault that the seed adds.
    pub(crate) chaos: Option<Vec<Kind>>,
    /// What chaos draws for instead of this cluster, so that several scenarios get one plan.
    pub(crate) shared_cluster: Option<Cluster>,
    pub(crate) swarm: Swarm,
    pub(crate) workload: Arc<dyn Workload>,
    pub(crate) source: Arc<Source>,
    settings: Arc<[Setting]>,
    catalog: Catalog,
}

impl Scenario {
    /// The largest number that a TOML file can hold.
    pub const LARGEST_SEED: u64 = i64::MAX as u64;

    /// The names of the built-in scenarios.
    pub fn built_in() -> impl Iterator<Item = &'static str> {
        LIBRARY.iter().map(|(name, _)| *name)
    }

    /// The built-in scenario called `name`, never a file.
    pub fn named(name: &str) -> Result<Self, ScenarioError> {
        let (name, text) = find_name("scenario", name, LIBRARY.iter().map(|it| (it.0, *it)))
            .map_err(|error| ScenarioError::new("", error))?;
        Self::parse(name, text)
    }

    /// A built-in scenario, or else a file.
    pub fn load(name_or_path: impl AsRef<Path>) -> Result<Self, ScenarioError> {
        let path = name_or_path.as_ref();
        let looks_like_a_file = path.extension().is_some() || path.components().count() > 1;
        match Self::named(&path.to_string_lossy()) {
            Err(_) if looks_like_a_file || path.exists() => Self::load_with(path, Catalog::new()),
            outcome => outcome,
        }
    }

    /// A file that may name any workload of `catalog`.
    pub fn load_with(path: impl AsRef<Path>, catalog: Catalog) -> Result<Self, ScenarioError> {
        let name = path
            .as_ref()
            .file_stem()
            .unwrap_or_default()
            .to_string_lossy();
        read::scenario(name.into_owned(), Source::read(path.as_ref())?, catalog)
    }

    /// Reads the text of a scenario file. `name` is for results and errors.
    pub fn parse(name: &str, text: &str) -> Result<Self, ScenarioError> {
        Self::parse_with(name, text, Catalog::new())
    }

    /// Reads a text that may name any workload of `catalog`.
    pub fn parse_with(name: &str, text: &str, catalog: Catalog) -> Result<Self, ScenarioError> {
        read::scenario(name.to_owned(), Source::parse(name, text)?, catalog)
    }

    /// This scenario with one dotted key changed, as by `--set KEY=VALUE`.
    pub fn set(&self, key: &str, value: impl fmt::Display) -> Result<Self, ScenarioError> {
        self.set_all([(key, value.to_string())])
    }

    /// This scenario with several keys changed, which need to fit together only at the end.
    pub fn set_all(
        &self,
        changes: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>,
    ) -> Result<Self, ScenarioError> {
        let mut source = (*self.source).clone();
        for (key, value) in changes {
            source.set(key.as_ref(), value.as_ref())?;
        }
        read::scenario(self.name.clone(), source, self.catalog.clone())
    }

    /// This scenario with one more bug switched on, as by `--plant`.
    pub fn plant(&self, bug: &str) -> Result<Self, ScenarioError> {
        let plants: Vec<_> = self
            .plants
            .iter()
            .map(String::as_str)
            .chain([bug])
            .collect();
        self.set("plant", plants.join(","))
    }

    /// This scenario with exactly these faults, and none drawn from the seed.
    pub fn with_faults(&self, faults: &[Fault]) -> Result<Self, ScenarioError> {
        self.reread(&self.to_toml(self.seed, faults, false))
    }

    /// Reads `text` under this scenario's name and catalog.
    pub(crate) fn reread(&self, text: &str) -> Result<Self, ScenarioError> {
        Self::parse_with(&self.name, text, self.catalog.clone())
    }

    /// The built-in name, or the file's name without its ending.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// What it is about.
    pub fn description(&self) -> &str {
        &self.description
    }

    /// The file as it was read, with its comments and without later changes.
    pub fn text(&self) -> &str {
        &self.source.text
    }

    /// The seed that it runs with unless told otherwise.
    pub fn seed(&self) -> u64 {
        self.seed
    }

    /// The checks whose violation fails a run.
    pub fn promises(&self) -> &[Check] {
        &self.promises
    }

    /// The checks that must be violated when it runs unchanged.
    pub fn demonstrates(&self) -> &[Check] {
        &self.demonstrates
    }

    /// Whether the seed adds faults.
    pub fn is_chaos(&self) -> bool {
        self.chaos.is_some()
    }

    /// What fault plans for this scenario are drawn for.
    pub fn cluster(&self) -> Cluster {
        if let Some(cluster) = &self.shared_cluster {
            return cluster.clone();
        }
        let services = self.workload.services();
        let names: Vec<_> = services.iter().map(|it| it.name()).collect();
        let led = services
            .iter()
            .filter(|it| it.checks().contains(&Check::SingleLeader));
        let tolerance = self.workload.tolerance(self.hosts);
        let mut cluster = Cluster::new(self.hosts, &names, self.duration);
        cluster.led_services = led.map(|it| it.name().to_owned()).collect();
        cluster.kinds = self.chaos.clone().unwrap_or(tolerance.kinds);
        cluster.spare_hosts = tolerance.spare_hosts;
        cluster.expendable_hosts = tolerance.expendable_hosts;
        cluster
    }

    /// The faults of the run with `seed`: those of the file, and then those that chaos adds.
    pub fn plan(&self, seed: u64) -> Vec<Fault> {
        let drawn = self
            .chaos
            .iter()
            .flat_map(|_| generate(seed, &self.cluster()));
        self.faults.iter().cloned().chain(drawn).collect()
    }

    pub(crate) fn topology(&self) -> Topology {
        let names: Vec<_> = self
            .workload
            .services()
            .iter()
            .map(|it| it.name())
            .collect();
        Topology::new(self.hosts, &names)
    }

    pub(crate) fn is_unchanged(&self, seed: u64) -> bool {
        seed == self.seed && self.source.changes.is_empty()
    }

    /// A file that runs `seed` under exactly `faults`, with the promises that this one makes.
    pub(crate) fn to_toml(&self, seed: u64, faults: &[Fault], demonstrates: bool) -> String {
        let mut document = self.source.document.clone();
        document.remove("chaos");
        document.remove("fault");
        if !demonstrates {
            document.remove("demonstrates");
        }
        let names =
            |checks: &[Check]| Value::from(checks.iter().map(|it| it.name()).collect::<Vec<_>>());
        document.insert("format".into(), FORMAT.into());
        document.insert("seed".into(), (seed as i64).into());
        document.insert("promises".into(), names(&self.promises));
        if self.swarm == Swarm::On {
            document.insert("swarm".into(), true.into());
        }
        if !self.plants.is_empty() {
            document.insert("plant".into(), self.plants.clone().into());
        }
        let mut text = document.to_string();
        for fault in faults {
            text += "\n[[fault]]\n";
            text += &toml::to_string(fault).expect("a fault is a plain table");
        }
        text
    }

    /// The `caplab` command line that gives `seed` of this scenario to `subcommand`.
    pub fn command(&self, subcommand: &str, seed: u64) -> String {
        let mut words = vec![
            "caplab".to_owned(),
            subcommand.to_owned(),
            self.source.origin.clone(),
        ];
        words.extend(["--seed".to_owned(), seed.to_string()]);
        for (key, value) in &self.source.changes {
            match key.as_str() {
                "seed" => {}
                "plant" if !self.plants.is_empty() => {
                    words.extend(
                        self.plants
                            .iter()
                            .flat_map(|it| ["--plant".to_owned(), it.clone()]),
                    );
                }
                _ => words.extend(["--set".to_owned(), format!("{key}={value}")]),
            }
        }
        words
            .iter()
            .map(|word| shell_escape::unix::escape(word.into()))
            .collect::<Vec<_>>()
            .join(" ")
    }
}

impl fmt::Debug for Scenario {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.to_toml(self.seed, &self.plan(self.seed), false))
    }
}
