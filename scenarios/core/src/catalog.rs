//! The workloads that a scenario file can name, and the scenarios that have a name themselves.

use std::{borrow::Cow, collections::BTreeMap, path::Path, sync::Arc};

use caplab_env::Bug;
use caplab_settings::{Source, find_name};

use crate::{
    Scenario, ScenarioError, Service, Table, Workload,
    scenario::{Origin, System},
};

/// Makes a workload from the top table of a scenario file.
type ReadWorkload = dyn Fn(&Table) -> Result<Arc<dyn Workload>, ScenarioError> + Send + Sync;

/// The values of `workload.kind`, and the scenarios that commands take by name.
#[derive(Clone)]
pub struct Catalog {
    pub(crate) workloads: Vec<(&'static str, Arc<ReadWorkload>)>,
    /// The text of each scenario.
    scenarios: Arc<BTreeMap<&'static str, Cow<'static, str>>>,
    /// The command that knows all of this, if there is one.
    program: Option<Arc<str>>,
}

/// What a crate of systems adds to every [`Catalog::new`] of a program that links it, once it has
/// given this to `inventory::submit!`.
#[doc(hidden)]
pub struct Bundle(pub fn(Catalog) -> Catalog);

inventory::collect!(Bundle);

type Services = Vec<Arc<dyn Service>>;

/// What the crate that runs unmodified programs gives to `inventory::submit!`.
#[doc(hidden)]
pub struct Programs {
    /// Adds its workloads to every [`Catalog::new`].
    pub workloads: fn(Catalog) -> Catalog,
    /// Puts the programs of a file's `[server]` tables in the place of some of a workload's services.
    pub replace: fn(&Table, Services) -> Result<Services, ScenarioError>,
    /// Whether this machine can run programs. It is called outside a simulation.
    pub check: fn() -> Result<(), String>,
}

inventory::collect!(Programs);

impl Programs {
    /// The one that is linked into this program, if any is.
    pub fn linked() -> Option<&'static Self> {
        inventory::iter::<Self>.into_iter().next()
    }
}

impl Catalog {
    /// The bundled workloads and scenarios. With `default-features = false` there are none.
    pub fn new() -> Self {
        let bundles = inventory::iter::<Bundle>.into_iter();
        let additions = (bundles.map(|it| it.0)).chain(Programs::linked().map(|it| it.workloads));
        let catalog = additions.fold(Self::empty(), |catalog, add| add(catalog));
        catalog.run_by("caplab")
    }

    /// No workloads and no scenarios.
    pub fn empty() -> Self {
        Self {
            workloads: Vec::new(),
            scenarios: Arc::default(),
            program: None,
        }
    }

    /// Says which command takes these scenarios, so that replay lines can name it. Otherwise they
    /// are lines of Rust. `caplab::main` calls this.
    #[must_use]
    pub fn run_by(self, program: &str) -> Self {
        let program = Some(program.into());
        Self { program, ..self }
    }

    /// The command that takes these scenarios, if any does.
    pub fn program(&self) -> Option<&str> {
        self.program.as_deref()
    }

    /// Adds the scenario file `text` under `name`.
    #[must_use]
    pub fn with_scenario(mut self, name: &'static str, text: impl Into<Cow<'static, str>>) -> Self {
        Arc::make_mut(&mut self.scenarios).insert(name, text.into());
        self.program = None;
        self
    }

    /// The names of its scenarios, in alphabetical order.
    pub fn scenarios(&self) -> impl Iterator<Item = &'static str> + use<> {
        Vec::from_iter(self.scenarios.keys().copied()).into_iter()
    }

    /// Its scenario called `name`, never a file.
    pub fn named(&self, name: &str) -> Result<Scenario, ScenarioError> {
        let choices = self.scenarios.iter().map(|it| (*it.0, it));
        let (name, text) =
            find_name("scenario", name, choices).map_err(|error| ScenarioError::new("", error))?;
        Scenario::read(name, Source::parse(name, text)?, Origin::Argument, self)
    }

    /// One of its scenarios, or else a file that may name any of its workloads.
    pub fn load(&self, name_or_path: impl AsRef<Path>) -> Result<Scenario, ScenarioError> {
        let path = name_or_path.as_ref();
        let looks_like_a_file = path.extension().is_some() || path.components().count() > 1;
        match self.named(&path.to_string_lossy()) {
            Err(_) if looks_like_a_file || path.exists() => Scenario::load_with(path, self.clone()),
            Err(_) if path.with_extension("toml").is_file() => {
                let advice = format!("did you mean `{}.toml`?", path.display());
                Err(ScenarioError::new(
                    "",
                    format!("a file needs its whole name; {advice}"),
                ))
            }
            outcome => outcome,
        }
    }

    /// Adds a workload. `read` gets the file's top table; a key that it does not read is refused.
    #[must_use]
    pub fn with<W: Workload>(
        self,
        kind: &'static str,
        read: impl Fn(&Table) -> Result<W, ScenarioError> + Send + Sync + 'static,
    ) -> Self {
        self.with_any(kind, move |top| Ok(Arc::new(read(top)?)))
    }

    /// The same, where the file decides the workload's type.
    #[doc(hidden)]
    #[must_use]
    pub fn with_any(
        mut self,
        kind: &'static str,
        read: impl Fn(&Table) -> Result<Arc<dyn Workload>, ScenarioError> + Send + Sync + 'static,
    ) -> Self {
        self.program = None;
        self.workloads.retain(|(known, _)| *known != kind);
        self.workloads.push((kind, Arc::new(read)));
        self
    }

    /// The bugs that can be planted in the services of any workload, as it is by default or as
    /// one of its scenarios sets it up.
    pub fn bugs(&self) -> Vec<&'static Bug> {
        let defaults = self
            .workloads
            .iter()
            .filter_map(|(_, read)| read(&Table::top(Source::default())).ok());
        let services = defaults.flat_map(|workload| workload.services());
        let systems = self.scenarios.iter().filter_map(|(name, text)| {
            System::read(&Table::top(Source::parse(name, text).ok()?), self).ok()
        });
        let services = services.chain(systems.flat_map(|it| it.services));
        let mut bugs: Vec<_> = services.flat_map(|service| service.bugs()).collect();
        bugs.sort_unstable_by_key(|bug| (bug.scenario, bug.name));
        bugs.dedup_by_key(|bug| bug.name);
        bugs
    }
}

impl Default for Catalog {
    fn default() -> Self {
        Self::new()
    }
}
