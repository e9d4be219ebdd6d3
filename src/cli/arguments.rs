//! The arguments that several commands share.

use std::{num::NonZeroUsize, ops::Range, path::Path, thread, time::Duration};

use caplab_core::{Catalog, Scenario};
use clap::Args;

use super::Error;

/// Changes to a scenario.
#[derive(Args)]
pub(crate) struct Changes {
    /// Change a dotted key of the scenario, such as store.sync=local_mem
    #[arg(long, value_name = "KEY=VALUE", value_parser = assignment)]
    set: Vec<(String, String)>,
    /// Switch on a bug that `caplab bugs` lists
    #[arg(long, value_name = "BUG")]
    plant: Vec<String>,
}

impl Changes {
    pub(crate) fn load(&self, catalog: &Catalog, scenario: &Path) -> Result<Scenario, Error> {
        let mut scenario = catalog.load(scenario)?.set_all(self.set.iter().cloned())?;
        for bug in &self.plant {
            scenario = scenario.plant(bug)?;
        }
        Ok(scenario)
    }
}

#[derive(Args)]
pub(crate) struct Jobs {
    /// How many runs go on at once [default: one for each core]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    jobs: Option<u16>,
}

impl Jobs {
    pub(crate) fn count(&self) -> NonZeroUsize {
        let given = self.jobs.and_then(|it| NonZeroUsize::new(it.into()));
        given
            .or(thread::available_parallelism().ok())
            .unwrap_or(NonZeroUsize::MIN)
    }
}

pub(crate) fn assignment(text: &str) -> Result<(String, String), String> {
    match text.split_once('=') {
        Some((key, value)) if !key.trim().is_empty() => {
            Ok((key.trim().to_owned(), value.to_owned()))
        }
        _ => Err("write KEY=VALUE, such as store.sync=local_mem".to_owned()),
    }
}

pub(crate) fn duration(text: &str) -> Result<Duration, String> {
    // Lowered, since humantime would read `1M` as a month.
    let text = text.trim().to_lowercase();
    if text.parse::<f64>().is_ok_and(f64::is_finite) {
        return Err(format!("{text} has no unit; write {text}s or {text}ms"));
    }
    humantime::parse_duration(&text).map_err(|cause| format!("{cause}; write for example 30s"))
}

pub(crate) fn seed(text: &str) -> Result<u64, String> {
    let seed = text.trim().replace('_', "").parse().ok();
    seed.filter(|it| *it <= Scenario::LARGEST_SEED)
        .ok_or_else(|| {
            format!(
                "a seed is a whole number from 0 to {}",
                Scenario::LARGEST_SEED
            )
        })
}

pub(crate) fn seeds(text: &str) -> Result<Range<u64>, String> {
    let (first, end) = text
        .split_once("..")
        .ok_or("write A..B, which leaves out B, such as 0..1000")?;
    let seeds = seed(first)?..seed(end)?;
    if seeds.is_empty() {
        return Err("A..B leaves out B, so this range has no seed".to_owned());
    }
    Ok(seeds)
}
