//! Works out each figure of a run again from its history, and compares it with the story, the tiles,
//! the terminal text and the JSON.
//!
//! The code follows `docs/figures.md` and uses no crate of caplab, so that a mistake there is not
//! repeated here. `CAPLAB_FIGURES_SEEDS=50` runs that many more seeds of each chaos scenario, and
//! `--nocapture` shows how many figures of each kind were compared.

mod audit;
mod availability;
mod cluster;
mod compare;
mod doctored;
mod expected;
mod failover;
mod figure;
mod history;
mod messages;
mod outputs;
mod staleness;
mod wording;

use std::sync::Mutex;
use std::thread;

use audit::Audit;
use expected::Expected;
use outputs::Shown;

fn run(arguments: &str) -> (Shown, Expected) {
    let (settings, history, shown) = outputs::run(arguments);
    let expected = Expected::new(settings, history, &shown);
    (shown, expected)
}

/// Audits each of `runs`, on all cores.
fn audit(runs: &[String]) -> Audit {
    let (waiting, total) = (Mutex::new(runs.iter()), Mutex::new(Audit::default()));
    let next = || waiting.lock().unwrap().next();
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(|| {
                while let Some(arguments) = next() {
                    let (shown, expected) = run(arguments);
                    let audit = compare::all(&shown, &expected);
                    total.lock().unwrap().absorb(arguments, audit);
                }
            });
        }
    });
    total.into_inner().unwrap()
}

#[test]
fn every_figure_follows_from_the_history() {
    let seeds = std::env::var("CAPLAB_FIGURES_SEEDS").map_or(2, |it| it.parse().unwrap());
    let mut runs = Vec::new();
    for name in outputs::built_in_scenarios() {
        if name.ends_with("-chaos") {
            // Seed 1 is the default.
            runs.extend((2..).take(seeds).map(|seed: u64| format!("{name} --seed {seed}")));
        }
        runs.push(name);
    }
    let audit = audit(&runs);
    println!("{} runs: {:#?}", runs.len(), audit.compared);
    assert!(audit.mismatches.is_empty(), "{}", audit.mismatches.join("\n"));
}
