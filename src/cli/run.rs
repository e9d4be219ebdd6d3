//! `caplab run`.

use std::{
    path::{Path, PathBuf},
    process::ExitCode,
};

use caplab_core::{Catalog, Run, Scenario};
use clap::Args;

use super::{
    Error,
    arguments::{self, Changes},
    output::{Output, exit_status, unless_refused},
};

/// What a shell reports after Ctrl-C.
const INTERRUPTED: u8 = 130;

const AFTER_HELP: &str = "\
Examples:
  caplab run activemq-failover
  caplab run zookeeper-chaos --seed 17 --set hosts=5 --out results
  caplab run zookeeper-failover --real
  RUST_LOG=info caplab run mine.toml";

#[derive(Args)]
#[command(after_help = AFTER_HELP)]
pub(crate) struct Arguments {
    /// A built-in name or a file
    scenario: PathBuf,
    /// The seed, instead of the scenario's own
    #[arg(long, value_name = "N", value_parser = arguments::seed)]
    seed: Option<u64>,
    /// Run on real caplabd processes on loopback, in real time
    #[arg(long)]
    real: bool,
    #[command(flatten)]
    changes: Changes,
    #[command(flatten)]
    output: Output,
}

impl Arguments {
    pub(crate) fn execute(&self, catalog: &Catalog) -> Result<ExitCode, Error> {
        let scenario = match self.real {
            false => self.changes.load(catalog, &self.scenario)?,
            true => self.changes.load_with(catalog, &self.scenario, [])?,
        };
        self.output.prepare()?;
        let seed = self.seed.unwrap_or(scenario.seed());
        let run = match self.real {
            false => scenario.run(seed),
            true => match self.run_real(&scenario, seed)? {
                Some(run) => run,
                None => return Ok(ExitCode::from(INTERRUPTED)),
            },
        };
        for (server, log) in run.server_logs() {
            self.output
                .save(&format!("{server}.log"), |file| file.write_all(log))?;
        }
        unless_refused(run.result().refusal.as_ref())?;
        self.output.deliver(run.result(), &run)?;
        self.output
            .save("history.jsonl", |file| run.write_history(file))?;
        self.output.save("scenario.toml", |file| {
            let folder = self.output.folder().unwrap_or(Path::new(""));
            file.write_all(scenario.file_for(&run.replay_file(), folder).as_bytes())
        })?;
        self.output.report(|| run.report())?;
        Ok(exit_status(run.result().verdict))
    }

    /// `None` if it was interrupted.
    #[cfg(feature = "real")]
    fn run_real(&self, scenario: &Scenario, seed: u64) -> Result<Option<Run>, Error> {
        use caplab_core::{RealError, RealServers};

        let mut servers = RealServers::new(std::env::current_exe()?.with_file_name("caplabd"));
        for (service, command) in &self.changes.server {
            servers = servers.replace(service, command);
        }
        match scenario.run_real(seed, &servers) {
            Err(RealError::Interrupted) => Ok(None),
            outcome => Ok(Some(outcome?)),
        }
    }

    #[cfg(not(feature = "real"))]
    fn run_real(&self, _: &Scenario, _: u64) -> Result<Option<Run>, Error> {
        Err("--real needs caplab's feature `real`; add it in Cargo.toml".into())
    }
}
