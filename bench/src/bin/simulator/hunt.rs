//! How much CPU time `hunt` takes to find each planted bug, beside an earlier release's sweep.
//!
//! It prints a Markdown table, and fails if a target is missed.

use std::{
    error::Error,
    num::NonZeroUsize,
    process::{Command, ExitCode},
    time::Duration,
};

use caplab::{Catalog, Hunt, Scenario};
use caplab_bench::{cpu_time, cpu_time_of_children, geometric_mean};
use serde_json::Value;

const STARTS: u64 = 10;
/// So far apart that no two sweeps meet.
const STRIDE: u64 = 100_000;
const MOST_SHARE: f64 = 0.2;
const MOST_SECONDS: f64 = 5.0;

/// `baseline` is the path of the earlier `caplab`. The plants are those that it has.
pub(crate) fn measure(baseline: &str) -> Result<ExitCode, Box<dyn Error>> {
    let listing = Command::new(baseline).args(["bugs", "--json"]).output()?;
    let old_bugs: Vec<Value> = serde_json::from_slice(&listing.stdout)?;
    println!("| Bug | Sweep, CPU s | Hunt, CPU s | Hunt, runs | Share |\n|---|---|---|---|---|");
    let (mut shares, mut slowest) = (Vec::new(), 0f64);
    for old in &old_bugs {
        let [name, scenario] = ["name", "scenario"].map(|it| old[it].as_str().unwrap_or_default());
        let bug = (Catalog::new().bugs().into_iter()).find(|it| it.name == name);
        let planted = Scenario::named(bug.ok_or("a plant is gone")?.scenario)?.plant(name)?;
        let (mut swept, mut hunted, mut runs) = (Duration::ZERO, Duration::ZERO, 0);
        for start in (0..STARTS).map(|it| it * STRIDE) {
            swept += sweep(baseline, scenario, name, start)?;
            let hunt = Hunt::new(&planted).seed(start).runs(STRIDE);
            let (result, time) = cpu_time(|| hunt.jobs(NonZeroUsize::MIN).run(|_| {}));
            if !result.found {
                return Err(format!("the hunt from seed {start} missed {name}").into());
            }
            (hunted, runs) = (hunted + time, runs + result.runs);
        }
        let [swept, hunted] = [swept, hunted].map(|it| it.as_secs_f64() / STARTS as f64);
        let (runs, share) = (runs as f64 / STARTS as f64, hunted / swept);
        println!("| `{name}` | {swept:.2} | {hunted:.2} | {runs:.1} | {share:.3} |");
        shares.push(share);
        slowest = slowest.max(hunted);
    }
    let share = geometric_mean(&shares);
    println!("\nGeometric mean of the shares: {share:.3}. The target is {MOST_SHARE} at most.");
    println!("Slowest hunt: {slowest:.2} CPU s. The target is {MOST_SECONDS} at most.");
    Ok(ExitCode::from(u8::from(
        share > MOST_SHARE || slowest > MOST_SECONDS,
    )))
}

fn sweep(caplab: &str, scenario: &str, bug: &str, start: u64) -> Result<Duration, Box<dyn Error>> {
    let seeds = format!("{start}..{}", start + STRIDE);
    let mut command = Command::new(caplab);
    command.args(["sweep", scenario, "--plant", bug, "--seeds", &seeds]);
    let (output, time) =
        cpu_time_of_children(|| command.args(["--fail-fast", "--jobs", "1"]).output())?;
    match output?.status.code() {
        Some(1) => Ok(time),
        _ => Err(format!("the sweep from seed {start} missed {bug}").into()),
    }
}
