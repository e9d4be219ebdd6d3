//! How soon a chaos sweep finds each planted bug, and how small `shrink` makes the find.
//!
//! It prints a Markdown table, and fails if a bug is missed, if its seed also fails
//! without it, or if a shrunk file does not fail.

use std::{error::Error, num::NonZeroUsize, process::ExitCode, time::Duration};

use caplab::{Catalog, Scenario, Sweep, Verdict};
use caplab_bench::cpu_time;

const STARTS: [u64; 5] = [0, 2_000, 4_000, 6_000, 8_000];
const MOST_SEEDS: u64 = 2_000;

pub(crate) fn measure(chosen: &[String]) -> ExitCode {
    let mut bugs = Catalog::new().bugs();
    bugs.retain(|bug| chosen.is_empty() || chosen.iter().any(|it| it == bug.name));
    println!("| Bug | Check | Seeds to find | CPU s | Faults before | After | Runs to shrink |");
    println!("|---|---|---|---|---|---|---|");
    let mut status = ExitCode::SUCCESS;
    for bug in bugs {
        match hunt(bug.scenario, bug.name) {
            Ok(cells) => println!("| `{}` | {cells} |", bug.name),
            Err(error) => {
                println!("| `{}` | {error} |", bug.name);
                status = ExitCode::FAILURE;
            }
        }
    }
    status
}

fn hunt(scenario: &str, bug: &str) -> Result<String, Box<dyn Error>> {
    let clean = Scenario::named(scenario)?;
    let planted = clean.plant(bug)?;
    let (mut counts, mut spent) = (Vec::new(), Duration::ZERO);
    for start in STARTS {
        let sweep = Sweep::new([planted.clone()], start..start + MOST_SEEDS)
            .jobs(NonZeroUsize::MIN)
            .fail_fast(true);
        let (result, time) = cpu_time(|| sweep.run(|_| {}));
        let find = result.failed.first();
        let seed = find.ok_or(format!("not found from seed {start}"))?.seed;
        if clean.run(seed).result().verdict != Verdict::Pass {
            return Err(format!("seed {seed} does not pass without it").into());
        }
        counts.push(seed - start + 1);
        spent += time;
    }
    let shrunk = planted.shrink(STARTS[0] + counts[0] - 1, |_, _| {});
    let shrunk = shrunk.ok_or("the find does not repeat")?;
    let small = Scenario::parse("shrunk", shrunk.file())?;
    if !small.run(small.seed()).result().violated(shrunk.check) {
        return Err("the shrunk file does not fail".into());
    }
    let counts: Vec<_> = counts.iter().map(u64::to_string).collect();
    Ok(format!(
        "`{}` | {} | {:.1} | {} | {} | {}",
        shrunk.check,
        counts.join(", "),
        spent.as_secs_f64() / STARTS.len() as f64,
        shrunk.faults_before,
        shrunk.faults_after,
        shrunk.runs,
    ))
}
