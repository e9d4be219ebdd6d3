//! `caplab list`, `show` and `bugs`.

use std::process::ExitCode;

use caplab_core::Catalog;
use clap::Args;
use serde_json::{Value, json};

use super::{Error, output::print};

#[derive(Args)]
pub(crate) struct Listing {
    /// Print the list as JSON
    #[arg(long)]
    json: bool,
}

impl Listing {
    pub(crate) fn scenarios(&self, catalog: &Catalog) -> Result<ExitCode, Error> {
        let describe = |name| {
            let scenario = catalog.named(name)?;
            Ok(json!({
                "name": name,
                "description": scenario.description(),
                "promises": scenario.promises(),
                "demonstrates": scenario.demonstrates(),
                "chaos": scenario.is_chaos(),
            }))
        };
        let rows = catalog
            .scenarios()
            .map(describe)
            .collect::<Result<Vec<_>, Error>>()?;
        self.print(&rows, &["name", "description"])
    }

    pub(crate) fn bugs(&self, catalog: &Catalog) -> Result<ExitCode, Error> {
        let describe = |bug: &crate::env::Bug| json!({"name": bug.name, "source": bug.source, "scenario": bug.scenario, "check": bug.check, "description": bug.description});
        let rows: Vec<_> = catalog.bugs().into_iter().map(describe).collect();
        self.print(
            &rows,
            &["name", "scenario", "check", "source", "description"],
        )
    }

    fn print(&self, rows: &[Value], columns: &[&str]) -> Result<ExitCode, Error> {
        if self.json {
            print(format_args!("{}\n", serde_json::to_string(rows)?))?;
            return Ok(ExitCode::SUCCESS);
        }
        if rows.is_empty() {
            eprintln!("There are none.");
        }
        let cell = |row: &Value, column: &str| row[column].as_str().unwrap_or_default().to_owned();
        let width = |column| {
            rows.iter()
                .map(|row| cell(row, column).len())
                .max()
                .unwrap_or(0)
        };
        for row in rows {
            let cells = columns
                .iter()
                .map(|it| format!("{:1$}", cell(row, it), width(it)));
            print(format_args!(
                "{}\n",
                cells.collect::<Vec<_>>().join("  ").trim_end()
            ))?;
        }
        Ok(ExitCode::SUCCESS)
    }
}

#[derive(Args)]
#[command(after_help = "Example:\n  caplab show activemq-failover > mine.toml")]
pub(crate) struct Show {
    /// A name that `caplab list` prints
    name: String,
}

impl Show {
    pub(crate) fn execute(&self, catalog: &Catalog) -> Result<ExitCode, Error> {
        print(catalog.named(&self.name)?.text())?;
        Ok(ExitCode::SUCCESS)
    }
}
