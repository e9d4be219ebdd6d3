//! A scenario's faults as the page edits them: one entry for each `[[fault]]` table, however often
//! it repeats.

use caplab_core::{Catalog, Scenario};
use serde::Serialize;
use toml::{Table, Value};

use crate::Error;

const REPETITION_KEYS: [&str; 3] = ["every", "times", "rolling"];

#[derive(Serialize)]
pub(super) struct Entry {
    /// With the usual spelling of each name and time, whatever the file has.
    table: Table,
    /// How many faults of the plan, in a row, come from this table.
    count: usize,
}

/// The faults of the file, and then those that its seed draws.
pub(super) fn entries(scenario: &Scenario, catalog: &Catalog) -> Result<Vec<Entry>, Error> {
    let mut rest: Table = scenario.file().parse()?;
    let written: Vec<Table> = rest
        .remove("fault")
        .map_or(Ok(Vec::new()), Value::try_into)?;
    // With one fault alone, these would add faults or name checks that the run lacks.
    rest.retain(|key, _| !matches!(key, "chaos" | "promises" | "demonstrates"));
    let count = |table: &Table| -> Result<usize, Error> {
        let mut alone = rest.clone();
        alone.insert("fault".into(), vec![table.clone()].into());
        let alone = Scenario::parse_with(scenario.name(), &alone.to_string(), catalog.clone())?;
        Ok(alone.plan(alone.seed()).len())
    };

    let (plan, mut written) = (scenario.plan(scenario.seed()), written.into_iter());
    let (mut entries, mut position) = (Vec::new(), 0);
    while let Some(first) = plan.get(position) {
        let (mut table, own) = (Table::try_from(first)?, written.next().unwrap_or_default());
        let repeats = REPETITION_KEYS.iter().any(|it| own.contains_key(*it));
        let count = if repeats { count(&own)? } else { 1 };
        if repeats {
            // The first turn of a rolling fault has only one of its targets.
            let is_kept = |key: &str| key == "targets" || REPETITION_KEYS.contains(&key);
            table.extend(own.into_iter().filter(|(key, _)| is_kept(key)));
        }
        entries.push(Entry { table, count });
        position += count;
    }
    Ok(entries)
}
