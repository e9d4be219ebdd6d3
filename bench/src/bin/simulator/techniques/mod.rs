//! What each of the hunt's techniques gains over a plain sweep of the same version.
//!
//! The invariants find most plants within a few seeds, before a hunt has anything to go by. So
//! the subjects here are deeper: a made-up server, and plants with only the built-in checks
//! promised, as in a system that reports nothing of its state.

mod nested;

use std::{error::Error, num::NonZeroUsize, time::Duration};

use caplab::{Catalog, Check, Hunt, Scenario, Sweep, Techniques};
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
const COLUMNS: &[(&str, Techniques)] = &[
    ("Continuing", only(0.6, 0.0)),
    ("Mutating", only(0.0, 0.6)),
    ("Both", Techniques::USUAL),
];

const fn only(continuing: f64, mutating: f64) -> Techniques {
    Techniques {
        continuing,
        mutating,
    }
}

pub(crate) fn measure(starts: u64) -> Result<(), Box<dyn Error>> {
    let names = Vec::from_iter(COLUMNS.iter().map(|it| it.0)).join(" | ");
    let rule = "---|".repeat(COLUMNS.len());
    println!("| Mistake | Sweep, CPU s | {names} |\n|---|---|{rule}");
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
    print!("| The plants' share, geometric mean | 1 |");
    for column in 0..COLUMNS.len() {
        let shares = Vec::from_iter(shares.iter().map(|it| it[column]));
        print!(" {:.2} |", geometric_mean(&shares));
    }
    println!();
    Ok(())
}

/// Prints the mean times, and returns each column's as a share of the sweep's.
fn row(title: &str, scenario: &Scenario, starts: u64) -> Vec<f64> {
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
    let shares = Vec::from_iter(COLUMNS.iter().map(|&(_, techniques)| {
        let hunted = cell(&|start| {
            let hunt = Hunt::new(scenario).seed(start).techniques(techniques);
            let hunt = hunt.runs(MOST_RUNS).jobs(NonZeroUsize::MIN);
            hunt.run(|_| {}).found
        });
        hunted / swept
    }));
    println!();
    shares
}

fn without_invariants(scenario: &Scenario) -> Result<Scenario, Box<dyn Error>> {
    let promises = scenario.promises().iter();
    let built_in = promises
        .filter(|it| Check::ALL.contains(it))
        .map(|it| it.name());
    Ok(scenario.set("promises", Vec::from_iter(built_in).join(","))?)
}
