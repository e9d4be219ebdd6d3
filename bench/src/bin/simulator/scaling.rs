//! How fast each chaos scenario sweeps, and how the cost grows with jobs, duration, load and hosts.
//!
//! The figure for two jobs is wall time, and needs two idle cores.

use std::{error::Error, num::NonZeroUsize};

use caplab::{Scenario, Sweep, SweepResult};
use caplab_bench::cpu_time;

/// A sweep's result, and the CPU seconds that it took.
fn sweep(scenario: &Scenario, seeds: u64, jobs: usize) -> (SweepResult, f64) {
    let jobs = NonZeroUsize::new(jobs).expect("there is a job");
    let sweep = Sweep::new([scenario.clone()], 0..seeds).jobs(jobs);
    let (result, time) = cpu_time(|| sweep.run(|_| {}));
    for run in result.failed.iter().chain(&result.undecided) {
        eprintln!("did not pass: {}", run.replay);
    }
    (result, time.as_secs_f64())
}

pub(crate) fn measure(seeds: u64) -> Result<(), Box<dyn Error>> {
    let base = Scenario::named("activemq-chaos")?.with_usual_shape()?;
    let (one, usual) = sweep(&base, seeds, 1);
    let (two, _) = sweep(&base, seeds, 2);
    println!("two jobs: {:.2} times the speed", one.wall_s / two.wall_s);

    println!("\n| In a CPU-second | Seeds | Operations | Simulated seconds |\n|---|---|---|---|");
    for name in Scenario::built_in() {
        let scenario = Scenario::named(name)?;
        if scenario.is_chaos() {
            let (result, time) = sweep(&scenario, seeds, 1);
            println!(
                "| `{name}` | {:.1} | {:.0} | {:.0} |",
                seeds as f64 / time,
                result.ops.total() as f64 / time,
                result.simulated_s / time,
            );
        }
    }

    println!("\n| `activemq-chaos` with | Times the cost |\n|---|---|");
    let hosts = ["5", "7", "9", "11", "13", "15"].map(|count| ("hosts", count));
    let tenfold = [("duration", "600s"), ("workload.rate", "500")];
    for (key, value) in tenfold.into_iter().chain(hosts) {
        let (_, time) = sweep(&base.set(key, value)?, seeds, 1);
        println!("| `{key}={value}` | {:.1} |", time / usual);
    }
    Ok(())
}
