//! `caplab play`.

use std::{
    env,
    path::PathBuf,
    process::{Command, ExitCode},
};

use caplab_core::Catalog;
use caplab_teach::Playground;
use clap::Args;

use super::{Error, output::print};

const AFTER_HELP: &str = "\
Examples:
  caplab play
  caplab play mine.toml --port 8080";

#[derive(Args)]
#[command(after_help = AFTER_HELP)]
pub(crate) struct Arguments {
    /// The built-in name or the file to begin with [default: cap-partition, or else the first]
    scenario: Option<PathBuf>,
    /// The port on loopback [default: 7227, or any free one if that is in use]
    #[arg(long, value_name = "P")]
    port: Option<u16>,
    /// Do one run for the playground that started this process
    #[arg(long, hide = true)]
    worker: bool,
}

impl Arguments {
    pub(crate) fn execute(&self, catalog: &Catalog) -> Result<ExitCode, Error> {
        if self.worker {
            Playground::work(catalog.clone()).map_err(|it| it as Error)?;
            return Ok(ExitCode::SUCCESS);
        }
        let usual = catalog.scenarios().min_by_key(|it| *it != "cap-partition");
        let first = self.scenario.clone().or(usual.map(PathBuf::from));
        let first = catalog.load(first.ok_or("name a scenario file to begin with")?)?;
        let playground = Playground::bind(catalog, first, self.port);
        let (playground, program) = (playground.map_err(|it| it as Error)?, env::current_exe()?);
        print(format_args!(
            "The playground is at {}\nCtrl-C ends it.\n",
            playground.url()
        ))?;
        playground.serve(|| {
            let mut command = Command::new(&program);
            command.args(["play", "--worker"]);
            command
        });
        Ok(ExitCode::SUCCESS)
    }
}
