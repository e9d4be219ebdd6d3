//! The tables of a scenario file, as workloads read them.

use std::{cell::RefCell, ops::Deref, path::Path, rc::Rc, time::Duration};

use caplab_settings::Source;

use super::{LONGEST_RUN, MILLISECOND, swarm::Knob};
use crate::ScenarioError;

const MOST_HOSTS: usize = 64;
const MOST_CLIENTS: usize = 1_000;
const MOST_OPERATIONS: u64 = 5_000_000;

pub(super) type Read<T> = Result<T, ScenarioError>;

/// One table of a scenario file, which may be absent. Each reader takes the key and its default,
/// and its error names the file and the line. Cheap to clone.
#[derive(Clone)]
pub struct Table {
    keys: caplab_settings::Table,
    pub(super) top: caplab_settings::Table,
    /// Where the file is. Empty for the current folder.
    pub(super) folder: Rc<Path>,
    /// The keys that swarm testing may draw, of all tables.
    pub(super) knobs: Rc<RefCell<Vec<Knob>>>,
    /// Whether the run goes by what is read here.
    pub(super) is_used: bool,
}

impl Deref for Table {
    type Target = caplab_settings::Table;

    fn deref(&self) -> &Self::Target {
        &self.keys
    }
}

impl Table {
    pub(crate) fn top(source: Source) -> Self {
        Self::around(caplab_settings::Table::top(source))
    }

    pub(super) fn around(top: caplab_settings::Table) -> Self {
        Self {
            keys: top.clone(),
            top,
            folder: Path::new("").into(),
            knobs: Rc::default(),
            is_used: true,
        }
    }

    /// The table under `key`.
    pub fn table(&self, key: &str) -> Read<Self> {
        Ok(Self {
            keys: self.keys.table(key)?,
            ..self.clone()
        })
    }

    /// The same table. Unless it `is_used`, what is read from it is checked and never
    /// [varied](Self::vary): this suits the settings of a mode that is switched off.
    #[must_use]
    pub fn used_if(&self, is_used: bool) -> Self {
        Self {
            is_used: is_used && self.is_used,
            ..self.clone()
        }
    }

    /// The scenario's number of hosts.
    pub fn hosts(&self) -> Read<usize> {
        self.top.integer("hosts", 3, 1..=MOST_HOSTS)
    }

    /// Its number of clients.
    pub fn clients(&self) -> Read<usize> {
        let load = self.top.table("workload")?;
        // A node that has no client is never asked anything.
        let usual = if self.has_nodes() {
            2 * self.hosts()?
        } else {
            6
        };
        load.integer("clients", usual, 1..=MOST_CLIENTS)
    }

    /// Whether it has a `[node]` table with a command. Asking this does not make the table valid.
    #[doc(hidden)]
    pub fn has_nodes(&self) -> bool {
        self.top.keys().any(|it| it == "node")
            && (self.top.apart().table("node")).is_ok_and(|it| it.has("command"))
    }

    /// How many operations it schedules.
    pub fn operations(&self) -> Read<u64> {
        self.operations_up_to(MOST_OPERATIONS)
    }

    /// The same with a lower limit, for a workload whose operations take much memory.
    pub fn operations_up_to(&self, limit: u64) -> Read<u64> {
        let load = self.top.table("workload")?;
        let rate = load.number("rate", 50.0, 0.001..=1e6)?;
        let operations = (rate * self.load_time()?.as_secs_f64()).round().max(1.0);
        if operations > limit as f64 {
            let excess =
                format!("`rate` times `duration` is {operations} operations; the limit is {limit}");
            return Err(if load.has("rate") {
                load.error("rate", excess)
            } else {
                self.top.error("duration", excess)
            });
        }
        Ok(operations as u64)
    }

    /// How long one of them may take.
    pub fn timeout(&self) -> Read<Duration> {
        let (usual, longest) = (Duration::from_secs(5), Duration::from_secs(3_600));
        (self.top.table("workload")?).duration("timeout", usual, MILLISECOND..=longest)
    }

    pub(super) fn load_time(&self) -> Read<Duration> {
        let usual = Duration::from_secs(60);
        (self.top).duration("duration", usual, MILLISECOND..=LONGEST_RUN)
    }
}
