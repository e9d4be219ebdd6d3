//! How fast Maelstrom's nodes run, beside the clock that Maelstrom runs them on.

use std::{error::Error, time::Instant};

use caplab::{Scenario, Verdict};

use crate::guests::busy_seconds;

const SECONDS: u64 = 60;
const SEEDS: u64 = 3;

/// Each of `nodes` is `WORKLOAD=COMMAND`.
pub(crate) fn measure(nodes: &[String]) -> Result<(), Box<dyn Error>> {
    println!("three nodes, {SECONDS} s at 10 operations a second, start included, {SEEDS} seeds");
    for node in nodes {
        let (workload, command) = node.split_once('=').ok_or(crate::USAGE)?;
        let text = format!(
            "duration = '{SECONDS}s'\nnode.command = 'true'\nworkload = {{ kind = 'echo', rate = 10 }}"
        );
        let scenario = Scenario::parse("node", &text)?
            .set_all([("workload.kind", workload), ("node.command", command)])?;
        let (started, before) = (Instant::now(), busy_seconds()?);
        for seed in 0..SEEDS {
            let run = scenario.run(seed);
            if run.result().verdict != Verdict::Pass {
                return Err(run.to_string().into());
            }
        }
        let [wall, cpu] = [started.elapsed().as_secs_f64(), busy_seconds()? - before];
        let [wall, cpu] = [wall, cpu].map(|it| it / SEEDS as f64);
        let speed = SECONDS as f64 / wall;
        println!("{node}: {wall:.2} s and {cpu:.2} CPU-seconds a run, {speed:.1} times real time");
    }
    Ok(())
}
