//! How a user gets a run again: a file that holds all of it, and a line that starts it.

use caplab_faults::Fault;
use caplab_history::Check;
use caplab_report::{FORMAT, Rerun};
use toml::Value;

use super::{Scenario, Swarm, nodes};

/// How a user came by a scenario.
#[derive(Clone, Copy)]
pub(crate) enum Origin {
    /// By a name or a path, which a command takes too.
    Argument,
    /// As a Rust value, which a replay line calls so.
    Value(&'static str),
}

impl Scenario {
    /// A file that runs `seed` under exactly `faults`, with the promises that this one makes.
    pub(crate) fn to_toml(&self, seed: u64, faults: &[Fault], demonstrates: bool) -> String {
        let mut document = self.source.document.clone();
        document.remove("chaos");
        document.remove("fault");
        if !demonstrates {
            document.remove("demonstrates");
        }
        document.insert("format".into(), FORMAT.into());
        document.insert("seed".into(), (seed as i64).into());
        if document.contains_key("promises") || !self.promises_follow_from(faults) {
            document.insert("promises".into(), names(&self.promises));
        }
        match self.swarm {
            Swarm::Off => drop(document.remove("swarm")),
            Swarm::On => drop(document.insert("swarm".into(), true.into())),
            Swarm::Pinned(_) => {}
        }
        if !self.plants.is_empty() {
            document.insert("plant".into(), self.plants.clone().into());
        }
        let (mut text, topology) = (document.to_string(), self.topology());
        for fault in faults {
            text += "\n[[fault]]\n";
            text += &nodes::written(fault, &topology);
        }
        text
    }

    /// Whether a file with `faults` and no `promises` makes the promises that this scenario does.
    /// Such a file is better without the list, which would not fit once a setting changes.
    fn promises_follow_from(&self, faults: &[Fault]) -> bool {
        let standings = self.system.standings(self.hosts, faults, &[]);
        standings.into_iter().all(|(check, is_promised)| {
            (is_promised || check == Check::NoPanic) == self.promises.contains(&check)
        })
    }

    /// A file that holds this scenario with all its changes, and draws from the seed as it does.
    pub fn file(&self) -> String {
        self.source.document.to_string()
    }

    /// Says that the command of these `words` makes this scenario. Replay lines then add `--seed`,
    /// `--seeds` or `--shrink` to that.
    #[doc(hidden)]
    #[must_use]
    pub fn made_by(self, words: Vec<String>) -> Self {
        let maker = Some(words.into());
        Self { maker, ..self }
    }

    /// The command line that gives `seed` of this scenario to `subcommand`. If no command knows
    /// the scenario, it is a line of Rust instead, such as `scenario.run(17)`.
    pub fn command(&self, subcommand: &str, seed: u64) -> String {
        let (option, seeds) = match subcommand {
            "sweep" => ("--seeds", format!("{seed}..{}", seed + 1)),
            _ => ("--seed", seed.to_string()),
        };
        if let Some(maker) = &self.maker {
            let shrinking = ["--shrink", "shrunk.toml"].into_iter();
            let added = [option, &seeds].into_iter();
            let added = added.chain(shrinking.filter(|_| subcommand == "shrink"));
            // What follows `--` is the program's.
            let words = maker.iter().map(String::as_str);
            let (own, rest) = (words.clone().take_while(|it| *it != "--"), words);
            return shell_line(own.chain(added).chain(rest.skip_while(|it| *it != "--")));
        }
        let (Origin::Argument, Some(program)) = (self.origin, self.catalog.program()) else {
            let value = match self.origin {
                Origin::Value(name) => name,
                Origin::Argument => "scenario",
            };
            return match subcommand {
                "shrink" => format!("{value}.shrink({seed}, |_, _| {{}})"),
                "sweep" => format!("{value}.sweep({seed}..{})", seed + 1),
                _ => format!("{value}.{subcommand}({seed})"),
            };
        };
        let mut words = Vec::from(
            [program, subcommand, &self.source.origin, option, &seeds].map(str::to_owned),
        );
        for (key, value) in &self.source.changes {
            match key.as_str() {
                "seed" => {}
                "plant" if !self.plants.is_empty() => {
                    let plants = self.plants.iter();
                    words.extend(plants.flat_map(|it| ["--plant".to_owned(), it.clone()]));
                }
                _ => words.extend(match server(key, value) {
                    Some(server) => ["--server".to_owned(), server],
                    None => ["--set".to_owned(), format!("{key}={value}")],
                }),
            }
        }
        if subcommand == "shrink" {
            words.extend(["-o", "shrunk.toml"].map(str::to_owned));
        }
        shell_line(words.iter().map(String::as_str))
    }

    /// Unless the seed `repeats`, it takes two runs to show what is wrong with it.
    pub(crate) fn rerun(&self, seed: u64, repeats: bool) -> Rerun {
        let is_command = self.maker.is_some()
            || matches!(self.origin, Origin::Argument) && self.catalog.program().is_some();
        Rerun {
            replay: match repeats || !is_command {
                true => self.command("run", seed),
                false => self.command("sweep", seed) + " --check-determinism",
            },
            shrink: self.command("shrink", seed),
        }
    }
}

fn shell_line<'a>(words: impl Iterator<Item = &'a str>) -> String {
    Vec::from_iter(words.map(|it| shell_escape::unix::escape(it.into()))).join(" ")
}

/// The argument of the `--server` that makes this change, if one does.
fn server(key: &str, value: &str) -> Option<String> {
    let service = key.strip_prefix("server.")?.strip_suffix(".command")?;
    Some(format!(
        "{service}={}",
        value.parse::<Value>().ok()?.as_str()?
    ))
}

/// As a file lists them.
fn names(checks: &[Check]) -> Value {
    Vec::from_iter(checks.iter().map(|it| it.name())).into()
}
