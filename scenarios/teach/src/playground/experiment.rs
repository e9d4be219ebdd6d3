//! One run that the page asks for: a scenario, with its settings and faults changed.

use std::{collections::BTreeMap, time::Duration};

use caplab_core::{Catalog, Scenario};
use caplab_faults::{Fault, Start};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::Error;

const MOST_HOSTS: usize = 9;
const MOST_OPERATIONS: u64 = 100_000;
const MOST_FAULTS: usize = 1_000;
const LONGEST_LOAD: Duration = Duration::from_secs(600);
/// The top-level keys that say which programs run.
const PROGRAM_KEYS: [&str; 4] = ["server", "client", "node", "files"];

/// The body of a request.
#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Experiment {
    /// The name of one of the scenarios on offer, and never a path.
    pub(super) scenario: String,
    /// Dotted keys, as for `--set`.
    #[serde(default)]
    set: BTreeMap<String, String>,
    /// `[[fault]]` tables, in place of those of the file and the seed.
    faults: Option<Vec<toml::Table>>,
}

pub(super) fn check_limits(scenario: &Scenario) -> Result<(), Error> {
    let cluster = scenario.cluster();
    let excess = if cluster.hosts > MOST_HOSTS {
        format!("{MOST_HOSTS} hosts")
    } else if cluster.duration > LONGEST_LOAD {
        format!("{} minutes of load", LONGEST_LOAD.as_secs() / 60)
    } else if scenario.operations() > MOST_OPERATIONS {
        format!("{MOST_OPERATIONS} operations")
    } else if scenario.plan(scenario.seed()).len() > MOST_FAULTS {
        format!("{MOST_FAULTS} faults")
    } else {
        return Ok(());
    };
    Err(format!("the playground runs {excess} at most; `caplab run` takes more").into())
}

impl Experiment {
    /// Refuses a change to the programs that `scenario` runs. A setting is never a command, so a
    /// workload that has its own under such a key keeps them.
    pub(super) fn check_keys(&self, scenario: &Scenario) -> Result<(), Error> {
        let is_of_programs = |key: &&str| {
            PROGRAM_KEYS.contains(&key.split('.').next().unwrap_or(key))
                && scenario.settings().iter().all(|it| it.key != *key)
        };
        match self.set.keys().map(|it| it.trim()).find(is_of_programs) {
            Some(key) => Err(format!(
                "the playground runs no command that comes in a request; put `{key}` in a file"
            )
            .into()),
            None => Ok(()),
        }
    }

    /// Runs it on the scenario file `text`, whose programs have the folder `files`, and gives all
    /// that the page shows.
    pub(super) fn run(
        &self,
        text: &str,
        files: Option<String>,
        catalog: Catalog,
    ) -> Result<Value, Error> {
        let scenario = match files {
            None => self.scenario(text, catalog)?,
            Some(files) => {
                let mut document: toml::Table = text.parse()?;
                document.insert("files".into(), files.into());
                self.scenario(&document.to_string(), catalog)?
            }
        };
        check_limits(&scenario)?;
        let run = scenario.run(scenario.seed());
        if let Some(refusal) = &run.result().refusal {
            return Err(refusal.clone().into());
        }
        let planned = |fault: &Fault| {
            let at = match fault.at {
                Start::At(time) => Some(time.as_secs_f64()),
                _ => None,
            };
            let length = fault.length.map(|it| it.as_secs_f64());
            json!({"table": fault, "at": at, "length": length, "isInstant": fault.kind().is_instant()})
        };
        let shape = BTreeMap::from_iter(scenario.shape_of(scenario.seed()));
        Ok(json!({
            "run": run.report().into_data(),
            "settings": scenario.set_all(&shape)?.settings(),
            "shape": shape,
            "faults": scenario.plan(scenario.seed()).iter().map(planned).collect::<Vec<_>>(),
            "file": run.replay_file(),
        }))
    }

    fn scenario(&self, text: &str, catalog: Catalog) -> Result<Scenario, Error> {
        let read =
            |text: &str| Scenario::parse_with(&self.scenario, text, catalog)?.set_all(&self.set);
        let Some(faults) = &self.faults else {
            return Ok(read(text)?);
        };
        // The file is rewritten, so that its promises follow from the new kinds of fault.
        let mut document: toml::Table = text.parse()?;
        if document.remove("chaos").is_some() {
            document.entry("swarm").or_insert(true.into());
        }
        document.remove("demonstrates");
        document.remove("fault");
        // The faults come last, since they may name a host that a setting adds.
        let faults = toml::Value::from(faults.clone()).to_string();
        let scenario = read(&document.to_string())?.set("fault", faults);
        Ok(scenario.map_err(|error| error.into_parts().2)?)
    }
}
