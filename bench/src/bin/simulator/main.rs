//! The simulator's benchmarks. They share a program, since each would link the whole testbed.

mod cost;
mod guests;
mod guidance;
mod hunt;
mod memory;
mod nodes;
mod plants;
mod scaling;

use std::{error::Error, process::ExitCode};

const USAGE: &str = "usage: simulator cost [SEEDS] | scaling [SEEDS] | plants [BUG...] | guests [SEEDS] \
    | nodes WORKLOAD=COMMAND... | hunt OLD_CAPLAB | guidance [STARTS] | memory [OPERATIONS [WORKLOAD...]]";

fn main() -> Result<ExitCode, Box<dyn Error>> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let (part, rest) = arguments.split_first().ok_or(USAGE)?;
    let seeds = |usual| rest.first().map_or(Ok(usual), |it| it.parse());
    match part.as_str() {
        "cost" => cost::measure(seeds(10_000)?)?,
        "scaling" => scaling::measure(seeds(20)?)?,
        "memory" => return memory::measure(rest),
        "guests" => guests::measure(seeds(3)?)?,
        "nodes" => nodes::measure(rest)?,
        "hunt" => return hunt::measure(rest.first().ok_or(USAGE)?),
        "guidance" => guidance::measure(seeds(10)?)?,
        "plants" => return Ok(plants::measure(rest)),
        _ => return Err(USAGE.into()),
    }
    Ok(ExitCode::SUCCESS)
}
