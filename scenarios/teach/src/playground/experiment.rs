//! One run that the page asks for: a scenario, with its settings and faults changed.

use std::{collections::BTreeMap, slice, time::Duration};

use caplab_core::{Catalog, Scenario};
use caplab_settings::Source;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{faults, programs};
use crate::Error;

const MOST_HOSTS: usize = 9;
const MOST_OPERATIONS: u64 = 100_000;
const MOST_FAULTS: usize = 1_000;
const LONGEST_LOAD: Duration = Duration::from_secs(600);

/// The body of a request.
#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Experiment {
    /// The name of one of the scenarios on offer, or what to call `file`. It is never a path.
    scenario: String,
    /// The text of a file that was opened in the page.
    file: Option<String>,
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
    /// The text that it starts from, and the folder of that text's programs. Refuses a request
    /// that names a program itself.
    pub(super) fn base(&self, offered: &[Scenario]) -> Result<(String, Option<String>), Error> {
        let (text, files, trusted) = match &self.file {
            Some(text) => {
                let source = Source::parse(&self.scenario, text)?;
                programs::refuse_file(&source.document, offered)?;
                (source.text, None, offered)
            }
            None => {
                let named = offered.iter().find(|it| it.name() == self.scenario);
                let named = named.ok_or(
                    "the playground has no scenario of that name. If it is a file that runs \
                     programs, start `caplab play FILE`",
                )?;
                let files = named.files().map(str::to_owned);
                (named.text().to_owned(), files, slice::from_ref(named))
            }
        };
        (self.set.keys()).try_for_each(|key| programs::refuse_key(key, trusted))?;
        Ok((text, files))
    }

    /// Runs it on the scenario file `text`, whose programs have the folder `files`, and gives all
    /// that the page shows.
    pub(super) fn run(
        &self,
        text: &str,
        files: Option<String>,
        catalog: Catalog,
    ) -> Result<Value, Error> {
        let scenario = match &files {
            None => self.scenario(text, &catalog)?,
            Some(files) => {
                let mut document: toml::Table = text.parse()?;
                document.insert("files".into(), files.as_str().into());
                self.scenario(&document.to_string(), &catalog)?
            }
        };
        // A table given as the value of a workload's own setting would pass the check of keys.
        if scenario.files() != files.as_deref() && scenario.files().is_some() {
            return Err(programs::refusal("this scenario's programs"));
        }
        check_limits(&scenario)?;
        let run = scenario.run(scenario.seed());
        if let Some(refusal) = &run.result().refusal {
            return Err(refusal.clone().into());
        }
        let shape = BTreeMap::from_iter(scenario.shape_of(scenario.seed()));
        Ok(json!({
            "run": run.report().into_data(),
            "settings": scenario.set_all(&shape)?.settings(),
            "shape": shape,
            "faults": faults::entries(&scenario, &catalog)?,
            "file": self.download(&scenario)?,
        }))
    }

    /// The file with the user's changes and nothing else. What follows from those, such as the
    /// promises or the faults that chaos draws, must follow again when it is opened and changed.
    fn download(&self, scenario: &Scenario) -> Result<String, Error> {
        let mut document: toml::Table = scenario.file().parse()?;
        if !self.set.is_empty() {
            document.remove("demonstrates");
        }
        Ok(document.to_string())
    }

    fn scenario(&self, text: &str, catalog: &Catalog) -> Result<Scenario, Error> {
        let read = |text: &str| {
            Scenario::parse_with(&self.scenario, text, catalog.clone())?.set_all(&self.set)
        };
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
