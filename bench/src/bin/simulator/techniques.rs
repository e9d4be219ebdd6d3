//! What each of the hunt's techniques gains over a plain sweep of the same version.
//!
//! The invariants find most plants within a few seeds, before a hunt has anything to go by. So
//! here only the built-in checks are promised, as in a system that reports nothing of its state,
//! and only the plants that a sweep is then slow to find are timed.

use std::{error::Error, num::NonZeroUsize, time::Duration};

use caplab::{Catalog, Check, Hunt, Scenario, Sweep, Techniques};
use caplab_bench::{cpu_time, geometric_mean};

const DEEP_BUGS: &[&str] = &[
    "early-leader-ack",
    "epoch-before-history",
    "position-before-entries",
    "uncommitted-snapshot",
    "ephemeral-after-close",
    "orphan-kept",
    "offset-without-epoch",
    "rejoin-at-stale-watermark",
];
const MOST_RUNS: u64 = 3_000;
const COLUMNS: &[(&str, Techniques)] = &[
    (
        "Continuing",
        Techniques {
            continuing: 0.6,
            mutating: 0.0,
        },
    ),
    (
        "Mutating",
        Techniques {
            continuing: 0.0,
            mutating: 0.6,
        },
    ),
    ("Both", Techniques::USUAL),
];

pub(crate) fn measure(starts: u64) -> Result<(), Box<dyn Error>> {
    let names = Vec::from_iter(COLUMNS.iter().map(|it| it.0)).join(" | ");
    println!(
        "| Bug | Sweep, CPU s | {names} |\n|---|---|{}",
        "---|".repeat(COLUMNS.len())
    );
    let mut shares = vec![Vec::new(); COLUMNS.len()];
    for bug in Catalog::new().bugs() {
        if !DEEP_BUGS.contains(&bug.name) {
            continue;
        }
        let scenario = without_invariants(&Scenario::named(bug.scenario)?.plant(bug.name)?)?;
        let mean = |find: &dyn Fn(u64)| {
            let each = (0..starts).map(|start| cpu_time(|| find(start * MOST_RUNS)).1);
            each.sum::<Duration>().as_secs_f64() / starts as f64
        };
        let swept = mean(&|start| {
            let sweep = Sweep::new([scenario.clone()], start..start + MOST_RUNS);
            sweep.jobs(NonZeroUsize::MIN).fail_fast(true).run(|_| {});
        });
        print!("| `{}` | {swept:.2} |", bug.name);
        for (&(_, techniques), shares) in COLUMNS.iter().zip(&mut shares) {
            let hunted = mean(&|start| {
                let hunt = Hunt::new(&scenario).seed(start).techniques(techniques);
                hunt.runs(MOST_RUNS).jobs(NonZeroUsize::MIN).run(|_| {});
            });
            print!(" {hunted:.2} |");
            shares.push(hunted / swept);
        }
        println!();
    }
    let means = shares.iter().map(|it| format!("{:.2}", geometric_mean(it)));
    println!(
        "| Share, geometric mean | 1 | {} |",
        Vec::from_iter(means).join(" | ")
    );
    Ok(())
}

fn without_invariants(scenario: &Scenario) -> Result<Scenario, Box<dyn Error>> {
    let promises = scenario.promises().iter();
    let built_in = promises
        .filter(|it| Check::ALL.contains(it))
        .map(|it| it.name());
    Ok(scenario.set("promises", Vec::from_iter(built_in).join(","))?)
}
