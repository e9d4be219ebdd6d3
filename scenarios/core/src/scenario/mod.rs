//! A scenario: a cluster, a load, faults and promises.

mod chaos;
mod fault;
mod files;
mod hardware;
mod network;
mod nodes;
mod read;
mod repeat;
mod replay;
mod shape;
mod swarm;
mod system;
mod table;
mod waits;

use std::{
    fmt,
    path::Path,
    sync::{Arc, OnceLock},
    time::Duration,
};

use caplab_faults::{Cluster, Fault, Kind, Topology};
use caplab_history::Check;
use caplab_settings::{Source, find_name};

use self::{chaos::Survey, swarm::Swarm};
pub(crate) use self::{
    replay::Origin,
    system::System,
    waits::{USUAL_RECOVERY, Waits},
};
pub use self::{swarm::Tunable, table::Table};
use crate::{Catalog, Invariant, ScenarioError, Setting};

const MILLISECOND: Duration = Duration::from_millis(1);
const LONGEST_RUN: Duration = Duration::from_secs(24 * 3_600);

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
    pub(crate) promises: Vec<Check>,
    /// Each check, and whether the settings promise it, whatever the file lists.
    standings: Arc<[(Check, bool)]>,
    pub(crate) demonstrates: Vec<Check>,
    /// The probes without which a run shows nothing.
    pub(crate) reaches: Vec<String>,
    /// Whether a seed has drawn its hosts, so that any other number would do too.
    pub(crate) has_drawn_hosts: bool,
    pub(crate) plants: Vec<String>,
    pub(crate) faults: Vec<Fault>,
    /// The kinds of fault that the seed adds.
    pub(crate) chaos: Option<Vec<Kind>>,
    /// The mean time for which each of those lasts, and then stays away, if they come by turns.
    pub(crate) chaos_interval: Option<Duration>,
    /// What chaos draws for instead of this cluster, so that several scenarios get one plan.
    pub(crate) shared_cluster: Option<Cluster>,
    /// Whether it asks for faults, so that a run without any shows nothing.
    pub(crate) is_about_faults: bool,
    survey: Arc<OnceLock<Survey>>,
    swarm: Swarm,
    pub(crate) system: Arc<System>,
    pub(crate) source: Arc<Source>,
    pub(crate) origin: Origin,
    /// The words of a command that makes this scenario from its options, if one did.
    maker: Option<Arc<[String]>>,
    settings: Arc<[Setting]>,
    workload_keys: Arc<[String]>,
    catalog: Catalog,
}

impl Scenario {
    /// The largest number that a TOML file can hold.
    pub const LARGEST_SEED: u64 = i64::MAX as u64;

    /// The names of the built-in scenarios.
    pub fn built_in() -> impl Iterator<Item = &'static str> {
        Catalog::new().scenarios()
    }

    /// The built-in scenario called `name`, never a file.
    pub fn named(name: &str) -> Result<Self, ScenarioError> {
        Catalog::new().named(name)
    }

    /// A built-in scenario, or else a file.
    pub fn load(name_or_path: impl AsRef<Path>) -> Result<Self, ScenarioError> {
        Catalog::new().load(name_or_path)
    }

    /// A file that may name any workload of `catalog`.
    pub fn load_with(path: impl AsRef<Path>, catalog: Catalog) -> Result<Self, ScenarioError> {
        let name = path
            .as_ref()
            .file_stem()
            .unwrap_or_default()
            .to_string_lossy();
        Self::read(
            &name,
            Source::read(path.as_ref())?,
            Origin::Argument,
            &catalog,
        )
    }

    /// Reads the text of a scenario file. `name` is for results and errors.
    pub fn parse(name: &str, text: &str) -> Result<Self, ScenarioError> {
        Self::parse_with(name, text, Catalog::new())
    }

    /// Reads a text that may name any workload of `catalog`.
    pub fn parse_with(name: &str, text: &str, catalog: Catalog) -> Result<Self, ScenarioError> {
        let origin = Origin::Value("scenario");
        Self::read(name, Source::parse(name, text)?, origin, &catalog)
    }

    pub(crate) fn read(
        name: &str,
        source: Source,
        origin: Origin,
        catalog: &Catalog,
    ) -> Result<Self, ScenarioError> {
        read::scenario(name, source, origin, catalog)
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
            let key = network::key_in(&source, key.as_ref(), &self.system.regions);
            source.set(&key, value.as_ref())?;
        }
        Self::read(&self.name, source, self.origin, &self.catalog)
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

    /// The dotted key and the value with which [`set`](Self::set) makes `command` the program of
    /// `service`, as `--server` does.
    pub fn server_setting(service: &str, command: &str) -> (String, String) {
        let quoted = toml::Value::from(command).to_string();
        (format!("server.{service}.command"), quoted)
    }

    /// This scenario with exactly these faults, and none drawn from the seed.
    ///
    /// It is meant for one plan of many, as from proptest. So, as in a sweep, a run that none of
    /// them strikes is not undecided for that. [`RunResult::faults`](crate::RunResult::faults) tells.
    pub fn with_faults(&self, faults: &[Fault]) -> Result<Self, ScenarioError> {
        Ok(Self {
            is_about_faults: false,
            ..self.reread(&self.to_toml(self.seed, faults, false))?
        })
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

    /// Its check that `name` spells, promised or not.
    pub fn check(&self, name: &str) -> Result<Check, ScenarioError> {
        let checks = self
            .invariants()
            .into_iter()
            .map(|it| (it.check.name(), it.check));
        find_name("check", name, checks).map_err(|error| ScenarioError::new("", error))
    }

    /// The checks that must be violated when it runs unchanged.
    pub fn demonstrates(&self) -> &[Check] {
        &self.demonstrates
    }

    /// The probes that a run must reach, or else be undecided.
    pub fn reaches(&self) -> &[String] {
        &self.reaches
    }

    /// Whether the seed adds faults.
    pub fn is_chaos(&self) -> bool {
        self.chaos.is_some()
    }

    /// Its settings, in the order in which they are read. Lists, faults, and the speeds and sizes
    /// that only swarm testing cares for are not among them.
    pub fn settings(&self) -> &[Setting] {
        &self.settings
    }

    /// The keys that its `[workload]` may have.
    #[doc(hidden)]
    pub fn workload_keys(&self) -> &[String] {
        &self.workload_keys
    }

    /// How many operations a run schedules, unless its seed draws the load.
    pub fn operations(&self) -> u64 {
        self.operations
    }

    pub(crate) fn topology(&self) -> Topology {
        self.system.topology(self.hosts)
    }

    /// Every check of its runs. Whether each is promised is for [`Self::promises`] to say.
    pub(crate) fn invariants(&self) -> Vec<Invariant> {
        let kinds = Vec::from_iter(self.faults.iter().map(Fault::kind));
        self.system.invariants(&kinds)
    }

    pub(crate) fn is_unchanged(&self, seed: u64) -> bool {
        seed == self.seed && self.source.changes.is_empty()
    }

    /// This scenario with nothing left to draw: the shape, faults, speeds and sizes are `seed`'s.
    pub(crate) fn drawn(&self, seed: u64) -> Self {
        let shaped = self.with_shape_of(seed);
        Self {
            faults: shaped.plan_for_its_shape(seed),
            chaos: None,
            ..shaped.with_sizes_of(seed)
        }
    }

    /// This scenario with the dotted `keys` taken out of its file.
    pub(crate) fn without(&self, keys: &[String]) -> Result<Self, ScenarioError> {
        let mut source = (*self.source).clone();
        keys.iter().for_each(|key| source.remove(key));
        Self::read(&self.name, source, self.origin, &self.catalog)
    }
}

impl fmt::Debug for Scenario {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shaped = self.with_shape_of(self.seed);
        out.write_str(&shaped.to_toml(self.seed, &self.plan(self.seed), false))
    }
}
