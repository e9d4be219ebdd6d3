//! What going on from rare moments gains over a plain sweep of the same version.
//!
//! The invariants find most plants within a few seeds, before a hunt has anything to go by. So
//! the subjects here are deeper: a made-up server, and plants with only the built-in checks
//! promised, as in a system that reports nothing of its state.

mod nested;

use std::{error::Error, num::NonZeroUsize, time::Duration};

use caplab::{Catalog, Check, Hunt, Scenario, Sweep};
use caplab_bench::{cpu_time, geometric_mean};

const DEPTHS: [u64; 2] = [2, 3];
const DEEP_BUGS: &[&str] = &[
    "position-before-entries",
    "uncommitted-snapshot",
    "acknowledge-before-sync",
    "damage-as-torn-tail",
];
/// A search gives up here, and the table says how many did.
const MOST_RUNS: u64 = 5_000;

pub(crate) fn measure(starts: u64) -> Result<(), Box<dyn Error>> {
    println!("| Mistake | Sweep, CPU s | Hunt, CPU s | Share |\n|---|---|---|---|");
    for depth in DEPTHS {
        row(&format!("{depth} deep"), &nested::scenario(depth)?, starts);
    }
    let mut shares = Vec::new();
    for bug in Catalog::new().bugs() {
        if DEEP_BUGS.contains(&bug.name) {
            let planted = without_invariants(&Scenario::named(bug.scenario)?.plant(bug.name)?)?;
            shares.push(row(&format!("`{}`", bug.name), &planted, starts));
        }
    }
    let share = geometric_mean(&shares);
    println!("\nGeometric mean of the plants' shares: {share:.2}.");
    Ok(())
}

/// Prints the mean times, and returns the hunt's as a share of the sweep's.
fn row(title: &str, scenario: &Scenario, starts: u64) -> f64 {
    let cell = |finds: &dyn Fn(u64) -> bool| {
        let each = Vec::from_iter((0..starts).map(|it| cpu_time(|| finds(it * MOST_RUNS))));
        let seconds = each.iter().map(|it| it.1).sum::<Duration>().as_secs_f64() / starts as f64;
        match each.iter().filter(|it| !it.0).count() {
            0 => print!(" {seconds:.2} |"),
            missed => print!(" over {seconds:.2} ({missed} gave up) |"),
        }
        seconds
    };
    print!("| {title} |");
    let swept = cell(&|start| {
        let sweep = Sweep::new([scenario.clone()], start..start + MOST_RUNS);
        let result = sweep.jobs(NonZeroUsize::MIN).fail_fast(true).run(|_| {});
        !result.failed.is_empty()
    });
    let hunted = cell(&|start| {
        let hunt = Hunt::new(scenario).seed(start).runs(MOST_RUNS);
        hunt.jobs(NonZeroUsize::MIN).run(|_| {}).found
    });
    println!(" {:.2} |", hunted / swept);
    hunted / swept
}

fn without_invariants(scenario: &Scenario) -> Result<Scenario, Box<dyn Error>> {
    let promises = scenario.promises().iter();
    let built_in = promises
        .filter(|it| Check::ALL.contains(it))
        .map(|it| it.name());
    Ok(scenario.set("promises", Vec::from_iter(built_in).join(","))?)
}
