//! The arguments that several commands share.

use std::{env, num::NonZeroUsize, ops::Range, path::Path, thread, time::Duration};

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
    /// Run a program in a service's place, as in coordinator='COMMAND {config}'
    #[arg(long, value_name = "SERVICE=COMMAND", value_parser = server)]
    pub(crate) server: Vec<(String, String)>,
}

impl Changes {
    pub(crate) fn load(&self, catalog: &Catalog, scenario: &Path) -> Result<Scenario, Error> {
        let folder = env::current_dir().unwrap_or_default();
        let servers = (self.server.iter()).map(|(service, command)| {
            Scenario::server_setting(service, &anchored(command, &folder))
        });
        self.load_with(catalog, scenario, servers)
    }

    /// The same, with the settings `servers` in place of `--server`.
    pub(crate) fn load_with(
        &self,
        catalog: &Catalog,
        scenario: &Path,
        servers: impl IntoIterator<Item = (String, String)>,
    ) -> Result<Scenario, Error> {
        let changes = self.set.iter().cloned().chain(servers);
        let mut scenario = catalog.load(scenario)?.set_all(changes)?;
        for bug in &self.plant {
            scenario = scenario.plant(bug)?;
        }
        Ok(scenario)
    }
}

/// `command` with `folder` before the path of its program, if that is relative. A program inside
/// the simulation starts in a directory of its own.
fn anchored(command: &str, folder: &Path) -> String {
    let is_prelude = |word: &&str| ["", "exec", "env"].contains(&word.trim()) || word.contains('=');
    let words = command.split_inclusive(char::is_whitespace);
    let (prelude, rest) = command.split_at(words.take_while(is_prelude).map(str::len).sum());
    let program = rest.split_whitespace().next().unwrap_or_default();
    let is_plain = |it: char| it.is_alphanumeric() || matches!(it, '.' | '_');
    // A quote in the prelude may still be open.
    if !program.contains('/')
        || !program
            .trim_start_matches(['"', '\''])
            .starts_with(is_plain)
        || prelude.matches(['"', '\'']).count() % 2 == 1
    {
        return command.to_owned();
    }
    let folder = shell_escape::unix::escape(folder.to_string_lossy());
    format!("{prelude}{folder}/{rest}")
}

fn server(text: &str) -> Result<(String, String), String> {
    let is_whole =
        |(name, command): &(String, String)| !name.contains('.') && !command.trim().is_empty();
    let advice = "write SERVICE=COMMAND, such as coordinator='COMMAND {config}'";
    assignment(text)
        .ok()
        .filter(is_whole)
        .ok_or(advice.to_owned())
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

pub(crate) fn runs(text: &str) -> Result<u64, String> {
    let runs = text.trim().replace('_', "").parse().ok();
    (runs.filter(|it| *it > 0))
        .ok_or_else(|| "write a whole number from 1, such as 5000".to_owned())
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_relative_path_of_a_program_gets_the_folder() {
        let anchored = |command| anchored(command, "/my work".as_ref());
        assert_eq!(anchored("bin/kv a/b"), "'/my work'/bin/kv a/b");
        assert_eq!(anchored("A=b/c exec ./kv"), "A=b/c exec '/my work'/./kv");
        for command in [
            "java -cp a/b",
            "/bin/kv",
            "$CAPLAB_FILES/kv",
            "\"/a/kv\"",
            "A='b c/d' kv",
        ] {
            assert_eq!(anchored(command), command);
        }
    }
}
